"""Which nodes `verify` names, on simulated fabrics."""

import random

import pytest

from control.fabric import GIB, H100, Fabric, named, names
from ndforge import catalogue
from ndforge.control.fabric import neighbours, stages
from ndforge.control.fabric.baselines import Baseline, Figure, Key
from ndforge.control.fabric.isolation import Trial
from ndforge.control.fabric.stages import Stage
from ndforge_node.checks.outcomes import failed
from ndforge_node.findings import Action, Status, worst

GB200 = catalogue.lookup("ND128isr_NDR_GB200_v6")
NOISE = 0.03
A, B, C, D, *_ = names(8)


def baseline(**figures):
    """Each stage with its nodes and its speed."""
    stored = {stage: Figure(nodes, {16 * GIB: gbs}) for stage, (nodes, gbs) in figures.items()}
    return Baseline(Key(H100.name, "1", "580", "test"), "lab", "2026-01-01T00:00:00Z", stored)


def problems(findings):
    return [each for each in findings if each.status is not Status.PASS]


def on_tcp(*nodes):
    def mishap(stage, round_, group):
        own = (node for node in group if node in nodes)
        return {"notes": [failed("nccl-network", n, "TCP", Action.IGNORE, "check") for n in own]}

    return mishap


def test_every_slow_node_is_named_and_no_good_one_at_any_size():
    for count in range(2, 301):
        chance, nodes = random.Random(count), names(count)
        slow = chance.sample(nodes, chance.choice([count // 4, chance.randint(0, count // 4)]))
        shares = {node: chance.uniform(0.3, 0.8) for node in slow}
        in_nvlink = {node: shares.pop(node) for node in slow[3::4]}
        fabric = Fabric(shares, in_nvlink, noise=NOISE, chance=chance)
        assert named(fabric.findings(nodes)) == set(slow), f"of {count} nodes"


@pytest.mark.parametrize("count", [3, 4, 5, 7, 8, 9, 299, 300])
@pytest.mark.parametrize("places", [slice(0, None, 2), slice(None), slice(None, None, -1)])
def test_three_rounds_do_wherever_the_slow_nodes_are(count, places):
    nodes = names(count)
    slow = nodes[places][: max(1, count // 4)]
    fabric = Fabric(dict.fromkeys(slow, 0.8))
    assert max(run.round for each in fabric.trial(nodes) for run in each.runs) <= 3
    assert named(fabric.findings(nodes)) == set(slow)


def test_a_healthy_cluster_takes_one_round_a_stage():
    stage_results = Fabric().trial(names(8))
    assert [(each.stage, len(each.runs)) for each in stage_results] == [
        (Stage.ALONE, 8),
        (Stage.PAIRS, 4),
        (Stage.TOGETHER, 1),
    ]


def test_with_too_many_slow_nodes_none_is_cleared_and_no_good_one_is_named():
    for seed in range(40):
        chance = random.Random(seed)
        nodes = names(chance.randint(3, 40))
        slow = set(chance.sample(nodes, chance.randint(len(nodes) // 3, len(nodes))))
        fabric = Fabric(dict.fromkeys(slow, 0.5), noise=NOISE, chance=chance)
        findings = fabric.findings(nodes)
        assert named(findings) <= slow
        assert worst(findings) is Status.FAIL
        assert not slow & set(fabric.trial(nodes)[1].good)


def test_of_two_nodes_it_cannot_tell():
    [finding] = problems(Fabric({A: 0.5}).findings([A, B]))
    assert (finding.status, finding.subject) == (Status.FAIL, "pairs")
    assert "cannot tell" in finding.message
    assert "third node" in finding.fix


@pytest.mark.parametrize("count", [2, 3, 16, 75, 300])
@pytest.mark.parametrize("where", ["network", "alone"])
@pytest.mark.parametrize("share", [0.4, 0.74])
def test_nodes_that_are_all_slow_alike_get_no_verdict_of_their_own(count, where, share):
    nodes = names(count)
    findings = Fabric(**{where: dict.fromkeys(nodes, share)}, noise=NOISE).findings(nodes)
    assert any("cannot tell" in each.message for each in problems(findings))
    assert not named(findings)
    assert {each.action for each in findings} == {Action.IGNORE}


def test_a_slow_nodes_fix_names_the_commands():
    [finding] = problems(Fabric({C: 0.5}).findings(names(4)))
    assert "185 GB/s with good nodes" in finding.message
    assert all(f"`ndforge node {verb} {C}`" in finding.fix for verb in ("drain", "replace"))


@pytest.mark.parametrize(
    ("gbs", "status"),
    [(370, Status.PASS), (330, Status.WARN), (300, Status.WARN), (200, Status.FAIL)],
)
def test_a_fabric_is_held_against_the_line_rate(gbs, status):
    assert worst(Fabric(healthy={Stage.ALONE: 479, Stage.PAIRS: gbs}).findings([A, B])) is status


@pytest.mark.parametrize(("stored", "status"), [(405, Status.PASS), (415, Status.FAIL)])
def test_under_nine_tenths_of_the_baseline_fails(stored, status):
    assert worst(Fabric().findings(names(4), baseline=baseline(pairs=(2, stored)))) is status


def test_a_baseline_of_a_smaller_ring_is_no_mark_for_a_larger():
    stored = baseline(together=(4, 450))
    assert worst(Fabric().findings(names(4), baseline=stored)) is Status.FAIL
    assert worst(Fabric().findings(names(5), baseline=stored)) is Status.PASS


@pytest.mark.parametrize(("gbs", "status"), [(455, Status.WARN), (440, Status.FAIL)])
def test_a_node_under_the_floor_fails_unless_noise_could_explain_it(gbs, status):
    assert named(Fabric(alone={B: gbs / 479}).findings(names(4)), status) == {B}


def test_one_node_is_held_against_the_floor():
    assert named(Fabric(alone={A: 0.95}).findings([A])) == {A}


def test_slow_switches_are_not_blamed_on_a_node():
    [finding] = problems(Fabric(healthy={Stage.ALONE: 479, Stage.TOGETHER: 200}).findings(names(6)))
    assert (finding.status, finding.subject) == (Status.FAIL, "all together")
    assert "the pairs are fine" in finding.fix


def test_one_bad_run_of_two_good_nodes_only_warns():
    def mishap(stage, round_, group):
        return {"curve": {16 * GIB: 200}} if group == (A, B) else {}

    [finding] = problems(Fabric(mishap=mishap).findings(names(4)))
    assert (finding.status, finding.subject) == (Status.WARN, "pairs")


@pytest.mark.parametrize("broken", [[B], names(5)])
@pytest.mark.parametrize("where", [Stage.ALONE, Stage.PAIRS])
def test_a_test_that_breaks_is_no_verdict_on_the_hardware(broken, where):
    def mishap(stage, round_, group):
        return {"error": "no row"} if stage is where and set(group) & set(broken) else {}

    [finding] = problems(Fabric(mishap=mishap).findings(names(5)))
    assert (finding.id, finding.status) == ("nccl-error", Status.UNKNOWN)
    assert finding.subject == (B if len(broken) == 1 else where.label)
    assert finding.action is Action.IGNORE


def test_tcp_fails_at_any_speed_and_names_the_node_even_of_two():
    [finding] = problems(Fabric(mishap=on_tcp(B)).findings([A, B]))
    assert (finding.id, finding.status, finding.subject) == ("nccl-network", Status.FAIL, B)


def test_tcp_on_every_node_fails_the_cluster_and_no_node():
    [finding] = problems(Fabric(mishap=on_tcp(*names(4))).findings(names(4)))
    assert (finding.status, finding.action) == (Status.FAIL, Action.IGNORE)
    assert "all 4 nodes" in finding.message


def test_wrong_sums_fail_even_if_they_do_not_come_again():
    def once(where):
        return lambda stage, round_, group: {"wrong": (stage, round_) == (where, 1) and A in group}

    assert named(Fabric(mishap=once(Stage.ALONE)).findings(names(4))) == {A}
    [finding] = problems(Fabric(mishap=once(Stage.PAIRS)).findings(names(4)))
    assert (finding.id, finding.status, finding.subject) == ("nccl-wrong", Status.FAIL, "pairs")


def test_a_size_without_infiniband_is_only_tested_alone():
    stage_results = Fabric().trial(names(4), catalogue.lookup("ND96is_MI300X_v5"))
    assert [each.stage for each in stage_results] == [Stage.ALONE]


def test_a_size_without_a_floor_is_unknown_but_a_laggard_is_still_named():
    findings = Fabric(alone={B: 0.5}).findings(names(4), catalogue.lookup("NC48ads_A100_v4"))
    assert [(each.id, each.subject) for each in problems(findings)] == [
        ("nccl-bandwidth", B),
        ("nccl-mark", "each node alone"),
    ]


def test_one_gpu_has_no_link_to_time():
    fabric = Fabric(healthy={Stage.ALONE: 0})
    assert worst(fabric.findings(names(2), catalogue.lookup("NC24ads_A100_v4"))) is Status.PASS


def test_a_rack_whose_nvlink_carries_nothing_fails():
    nodes = names(36)
    racks = {node: "ab"[number // 18] for number, node in enumerate(nodes)}

    def mishap(stage, round_, group):
        return {"curve": {16 * GIB: 185}} if stage is Stage.RACKS and A in group else {}

    fabric = Fabric(healthy=dict.fromkeys(Stage, 185) | {Stage.RACKS: 680}, mishap=mishap)
    [finding] = problems(fabric.findings(nodes, GB200, baseline(alone=(1, 185)), racks))
    assert (finding.status, finding.subject) == (Status.FAIL, "each rack")
    assert A in finding.message
    assert "MNNVL_ENABLE=0" in stages.script(GB200, Stage.PAIRS)


class TestAgainstNeighbours:
    def verdict(self, fabric, line_up, subjects=(A,), stored=None):
        stage_results = Trial(H100, fabric.measure, stored).up_to_pairs(line_up, subjects)
        judged = neighbours.judge(A, stage_results, subjects, True, is_upgrade=bool(stored))
        findings = list(judged)
        assert {each.subject for each in findings} == {A}
        return worst(findings)

    @pytest.mark.parametrize("count", [3, 4])
    def test_a_slow_node_fails_and_a_good_one_is_not_blamed_for_its_neighbour(self, count):
        assert self.verdict(Fabric({A: 0.5}), names(count)) is Status.FAIL
        assert self.verdict(Fabric({B: 0.5}), names(count)) is Status.PASS

    def test_with_one_neighbour_a_slow_pair_is_unknown(self):
        assert self.verdict(Fabric(), [A, B]) is Status.PASS
        assert self.verdict(Fabric({B: 0.5}), [A, B]) is Status.UNKNOWN

    def test_with_no_good_neighbour_it_is_unknown(self):
        assert self.verdict(Fabric(), [A]) is Status.UNKNOWN
        assert self.verdict(Fabric(alone={B: 0.5}), [A, B]) is Status.UNKNOWN

    def test_canaries_that_are_slow_together_fail_by_the_old_baseline(self):
        fabric, stored = Fabric({A: 0.85, B: 0.85}), baseline(pairs=(2, 370))
        assert self.verdict(fabric, [A, B], [A, B], stored) is Status.FAIL
        assert self.verdict(fabric, [A, B, C, D], [A, B], stored) is Status.FAIL
