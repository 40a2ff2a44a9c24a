"""The judges, on synthetic replies unless a test says otherwise."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ndforge.preflight.facts import RegionFacts, offers_in, quotas_in
from ndforge.preflight.judge import judge
from ndforge.preflight.plan import HEAD, NODES, CapacityPlan, VmGroup, Vms
from ndforge.preflight.scan import assess
from ndforge_node.findings import Status, worst
from support.builders import H100, H100_FAMILY, HEAD_SIZE, head_sku, restriction, sku, usages
from support.outside import sample


def plan(nodes=2, held=0, size=H100, head=False, spot=False, **details):
    gpu_nodes = VmGroup(NODES, Vms(size, nodes, spot), **details)
    return CapacityPlan(gpu_nodes, VmGroup(HEAD, Vms(HEAD_SIZE)) if head else None).holding(held)


def facts(quota=None, skus=None, region="eastus"):
    offers = offers_in([sku(), head_sku()] if skus is None else skus, region)
    return RegionFacts(region, offers, quotas_in(usages(quota)))


def problems(*arguments):
    return [finding for finding in judge(*arguments) if finding.status is not Status.PASS]


def test_a_shortfall_names_the_sizes_own_family_and_the_limit_to_request():
    [short] = problems(plan(), facts({"standardNDSFamily": 960, H100_FAMILY: 0}))
    assert (short.id, short.status) == ("quota-family", Status.FAIL)
    assert H100_FAMILY in short.subject
    assert "192 vCPUs short" in short.message
    assert f"--resource-name {H100_FAMILY}" in short.fix
    assert "value=192" in short.fix


def test_a_family_matches_its_row_whatever_the_case_and_spaces():
    rows = {H100_FAMILY: None, "Standard NDSH100V5 Family": 96}
    [short] = problems(plan(), facts(rows))
    assert "96 vCPUs short" in short.message
    assert "'Standard NDSH100V5 Family'" in short.fix


def test_spot_draws_on_its_own_pool_alone():
    rows = {H100_FAMILY: 0, "cores": 0}
    assert problems(plan(spot=True), facts(rows | {"lowPriorityCores": 192})) == []
    [short] = problems(plan(spot=True), facts(rows | {"lowPriorityCores": 191}))
    assert short.id == "quota-spot"


def test_the_head_node_counts_in_its_own_family_and_the_regional_total():
    [family] = problems(plan(head=True), facts({"standardDSv5Family": 0}))
    assert (family.status, "head node" in family.subject) == (Status.FAIL, True)
    [total] = problems(plan(head=True), facts({"cores": 192}))
    assert (total.id, "4 vCPUs short" in total.message) == ("quota-regional", True)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ({"virtualMachines": (9, 10)}, "quota-vms"),
        ({"virtualMachineScaleSets": 0}, "quota-scale-sets"),
    ],
)
def test_vms_and_scale_sets_are_counted(rows, expected):
    assert [finding.id for finding in problems(plan(), facts(rows))] == [expected]


def test_a_cluster_over_its_quota_may_stay_or_shrink_but_not_grow_or_rebuild():
    over = facts({H100_FAMILY: (768, 192)})
    assert worst(judge(plan(8, held=8), over)) is Status.WARN
    assert worst(judge(plan(2, held=8), over)) is Status.WARN
    assert worst(judge(plan(9, held=8), over)) is Status.FAIL
    assert worst(judge(plan(8, held=8, rebuilds=True), over)) is Status.FAIL


def test_nodes_of_another_family_free_only_the_regional_total():
    a100 = Vms("Standard_ND96amsr_A100_v4", 2)
    swap = CapacityPlan(VmGroup(NODES, Vms(H100, 2), a100, rebuilds=True))
    [short] = problems(swap, facts({"cores": (192, 192), H100_FAMILY: 0}))
    assert short.id == "quota-family"


def test_a_restricted_zone_offers_the_others():
    [closed] = problems(plan(zone="2"), facts(skus=[sku(restrictions=[restriction("2")])]))
    assert (closed.id, closed.status) == ("zone-restricted", Status.FAIL)
    assert "zone 1 or 3" in closed.fix


@pytest.mark.parametrize(
    ("wanted", "offer", "expected"),
    [
        (plan(), sku(region="westus"), ("size-not-offered", "fail")),
        (plan(), sku() | {"resourceType": "hostGroups/hosts"}, ("size-not-offered", "fail")),
        (plan(), sku(restrictions=[restriction()]), ("size-restricted", "fail")),
        (
            plan(image_architecture="Arm64"),
            sku(CpuArchitectureType=None),
            ("wrong-architecture", "fail"),
        ),
        (plan(), sku(zones="2", restrictions=[restriction("123")]), ("zone-restricted", "warn")),
        (plan(zone="1"), sku(zones=""), ("zone-not-offered", "fail")),
        (plan(), sku(RdmaEnabled=False), ("no-rdma", "fail")),
        (plan(spot=True), sku(LowPriorityCapable=False), ("no-spot", "fail")),
        (plan(spot=True), sku(LowPriorityCapable=None), ("no-spot", "unknown")),
        (plan(image_architecture="Arm64"), sku(), ("wrong-architecture", "fail")),
        (plan(), sku(family="aNewFamily"), ("no-quota-row", "unknown")),
    ],
)
def test_each_obstacle_has_its_own_finding(wanted, offer, expected):
    [finding] = problems(wanted, facts(skus=[offer]))
    assert (finding.id, finding.status.value) == expected
    assert finding.fix


def test_when_only_the_head_does_not_fit_the_nearest_size_that_does_is_named():
    others = [
        head_sku("Standard_D8as_v5", "open", vCPUs=8),
        head_sku("Standard_D4as_v5", "open", restrictions=[restriction()]),
        head_sku("Standard_D4s_v6", "open", DiskControllerTypes="NVMe"),
        head_sku("Standard_D4ds_v5", "closed"),
    ]
    rows = {"standardDSv5Family": 0, "open": 100, "closed": 0}
    [short] = problems(plan(head=True), facts(rows, [sku(), head_sku(), *others]))
    assert short.fix.startswith("use Standard_D8as_v5 ")
    both = problems(plan(head=True), facts(rows | {H100_FAMILY: 0}, [sku(), head_sku(), *others]))
    assert all(finding.fix.startswith("request") for finding in both)


def test_held_nodes_of_a_size_that_is_now_restricted_may_stay():
    in_use = {H100_FAMILY: (192, 192), "cores": (192, 192), "virtualMachines": (2, 9)}
    region = facts(
        in_use | {"virtualMachineScaleSets": (1, 9)}, [sku(restrictions=[restriction()])]
    )
    [finding] = problems(plan(held=2), region)
    assert (finding.status, assess(plan(held=2), region).max_nodes) == (Status.WARN, 2)


def test_held_nodes_that_azure_does_not_show_are_doubted():
    assert "Azure shows 0 in use" in problems(plan(held=2), facts())[0].message


@pytest.mark.parametrize("skus", [[sku()], []])
def test_an_empty_usage_list_is_unknown_and_says_to_register(skus):
    [finding] = problems(plan(), RegionFacts("eastus", facts(skus=skus).offers, {}))
    assert (finding.id, finding.status) == ("provider-not-registered", Status.UNKNOWN)
    assert "az provider register" in finding.fix


ROWS = st.fixed_dictionaries(
    dict.fromkeys(
        [H100_FAMILY, "standardDSv5Family", "cores", "lowPriorityCores", "virtualMachines"],
        st.tuples(st.integers(0, 500), st.integers(0, 2000)),
    )
)


def with_own_usage(rows, held, spot):
    own = {"lowPriorityCores" if spot else H100_FAMILY: 96 * held, "standardDSv5Family": 4}
    own |= {"cores": 4 + (0 if spot else 96 * held), "virtualMachines": held + 1}
    return {
        row: (used + bool(held) * own.get(row, 0), limit) for row, (used, limit) in rows.items()
    }


@given(ROWS, st.integers(1, 12), st.integers(0, 12), st.booleans())
def test_the_sum_fails_exactly_when_adding_vms_one_by_one_would(others, nodes, held, spot):
    rows = with_own_usage(others, held, spot)
    node = {"lowPriorityCores": 96} if spot else {H100_FAMILY: 96, "cores": 96}
    new_vms = [node] * (nodes - held) + [{"standardDSv5Family": 4, "cores": 4}] * (not held)
    used, refused = {row: rows[row][0] for row in rows}, False
    for vm in new_vms:
        for row, amount in (vm | {"virtualMachines": 1}).items():
            used[row] += amount
            refused |= used[row] > rows[row][1]
    verdict = worst(judge(plan(nodes, held, spot=spot, head=True), facts(rows)))
    assert (verdict is Status.FAIL) == refused


@given(ROWS, st.integers(1, 12), st.booleans())
def test_the_requested_limits_are_just_enough(rows, nodes, spot):
    wanted = plan(nodes, spot=spot, head=True)
    granted = {
        short.subject.split()[0]: int(re.search(r"a limit of (\d+)", short.fix)[1])
        for short in problems(wanted, facts(rows))
    }
    raised = rows | {row: (rows[row][0], limit) for row, limit in granted.items()}
    assert problems(wanted, facts(raised)) == []
    for row, limit in granted.items():
        assert len(problems(wanted, facts(raised | {row: (rows[row][0], limit - 1)}))) == 1


@given(ROWS, st.integers(1, 12), st.integers(0, 12), st.booleans())
def test_the_most_nodes_fit_and_one_more_does_not(others, nodes, held, spot):
    region = facts(with_own_usage(others, held, spot))

    def fits(count):
        return assess(plan(count, held, spot=spot, head=True), region).fits

    report = assess(plan(nodes, held, spot=spot, head=True), region)
    assert not fits(report.max_nodes + 1)
    assert not report.max_nodes or fits(report.max_nodes)


def test_real_replies_give_the_right_findings():
    """The two files are from different subscriptions and regions: the pairing is synthetic."""
    skus = json.loads(sample("arm/cli-list-skus-gpu-swedencentral-2025-07.json").read_text())
    usage = json.loads(sample("arm/arm-usages-westus-2025-03.json").read_text())["value"]
    real = RegionFacts("swedencentral", offers_in(skus, "swedencentral"), quotas_in(usage))

    def failed(wanted):
        return {finding.id: finding for finding in problems(wanted, real)}

    assert failed(plan()).keys() == {"size-restricted", "quota-family", "quota-regional"}
    a100 = failed(plan(1, size="Standard_ND96amsr_A100_v4", zone="1"))
    assert a100.keys() == {"quota-family", "quota-regional"}
    assert "10 vCPUs short" in a100["quota-regional"].message
    assert "size-not-offered" in failed(plan(size="Standard_ND96isr_H200_v5"))
