"""The fabric planner's figures, findings and command."""

import csv
import json
import re
from xml.etree import ElementTree

import pytest

from ndforge.errors import InputError
from ndforge.plan.fabrics import fabric, fabric_links, fabric_svg
from ndforge.plan.fabrics.cables import Link
from support.builders import ndforge
from support.outside import ROOT

SVG = "{http://www.w3.org/2000/svg}"


def switches(plan):
    return plan.leaves, plan.spines, plan.cores


def problems(plan):
    return {each.id: each for each in plan.findings if each.status != "pass"}


def command(*arguments):
    return ndforge("plan", "fabric", *arguments)


@pytest.mark.parametrize(
    ("nodes", "options", "expected"),
    [
        (8, {}, (1, 0, 0, 64, 0)),
        (8, {"force_rails": True, "trim": True}, (8, 1, 0, 64, 64)),
        (16, {"trim": True}, (8, 2, 0, 128, 128)),
        (16, {}, (8, 4, 0, 128, 256)),
        (31, {"ufm": True}, (8, 4, 0, 252, 256)),
        (63, {"ufm": True}, (16, 8, 0, 508, 512)),
        (95, {"ufm": True}, (24, 16, 0, 764, 768)),
        (127, {"ufm": True}, (32, 16, 0, 1020, 1024)),
        (128, {}, (32, 16, 0, 1024, 1024)),
        (256, {}, (64, 32, 0, 2048, 2048)),
        (512, {}, (128, 128, 64, 4096, 4096)),
        (2048, {}, (512, 512, 256, 16384, 16384)),
        (96, {"oversubscription": "3:1"}, (16, 4, 0, 768, 256)),
        (32, {"switch": "quantum-x800", "trim": True}, (8, 2, 0, 256, 256)),
    ],
)
def test_switches_and_links_of_the_reference_designs(nodes, options, expected):
    plan = fabric(nodes=nodes, **options)
    assert (*switches(plan), plan.host_links, plan.leaf_spine_links) == expected


class TestFiguresThatAreOftenWrong:
    def test_one_switch_holds_8_nodes_and_not_16(self):
        assert [fabric(nodes=n).tiers for n in (8, 9, 16)] == [1, 2, 2]
        assert fabric(nodes=8).injection_gbps == 25_600

    def test_64_gpus_take_1_or_9_switches_and_bisect_at_12_8_tbps(self):
        plans = [fabric(nodes=8), fabric(nodes=8, force_rails=True, trim=True)]
        assert [(sum(switches(p)), p.bisection_gbps) for p in plans] == [(1, 12_800), (9, 12_800)]

    def test_16_down_and_8_up_is_oversubscribed(self):
        plan = fabric(nodes=16, trim=True, oversubscription="16:8")
        assert (plan.topology.leaf_uplinks, plan.oversubscription) == (8, 2)
        assert "fabric-oversubscribed" in problems(plan)

    def test_two_tiers_reach_2048_gpus(self):
        plan = fabric(nodes=128)
        assert sum(switches(plan)) == 48
        assert (plan.injection_gbps, plan.bisection_gbps) == (409_600, 204_800)
        assert [fabric(nodes=n).tiers for n in (128, 256, 257)] == [2, 2, 3]

    @pytest.mark.parametrize(("trim", "total"), [(True, 10), (False, 12)])
    def test_256_xdr_gpus_take_a_dozen_switches_at_most(self, trim, total):
        plan = fabric(nodes=32, switch="quantum-x800", trim=trim)
        assert sum(switches(plan)) == total
        assert (plan.injection_gbps, plan.bisection_gbps) == (204_800, 102_400)

    @pytest.mark.parametrize(("nodes", "each"), [(32, 128), (64, 256)])
    def test_there_are_as_many_trunks_as_breakouts(self, nodes, each):
        plan = fabric(nodes=nodes)
        assert (plan.breakouts, plan.trunks, plan.fibres) == (each, each, 0)


def test_an_odd_node_takes_a_whole_breakout_on_each_rail():
    assert fabric(nodes=33).breakouts == 8 * 17


def test_a_single_link_to_each_spine_cannot_be_a_twin_cable():
    parts = {order.kind: order.count for order in fabric(nodes=256).cables}
    assert parts == {"breakout": 1024, "fibre": 2048, "transceiver": 2048}


def test_trimming_keeps_an_uplink_that_saves_spines():
    assert switches(fabric(nodes=31, trim=True)) == (8, 4, 0)


def test_cores_are_rounded_up_so_that_every_spine_spreads_evenly():
    assert switches(fabric(nodes=384)) == (96, 96, 64)


@pytest.mark.parametrize(
    ("nodes", "media"), [(4, ["DAC"]), (5, ["AOC"]), (32, ["AOC", "DAC"]), (64, ["AOC", "AOC"])]
)
def test_copper_is_for_a_tier_within_one_rack(nodes, media):
    assert [order.medium for order in fabric(nodes=nodes).cables] == media


def test_a_breakout_ends_in_the_adapters_cage():
    assert fabric(nodes=8, adapter="QSFP112").cables[0].ends.endswith("2 x QSFP112")


@pytest.mark.parametrize(("nodes", "ports", "expected"), [(8, 8, (1, 0)), (128, 16, (5, 3))])
def test_the_storage_rail_has_switches_of_its_own(nodes, ports, expected):
    plan = fabric(nodes=nodes, storage_ports=ports)
    assert (plan.storage.leaves, plan.storage.spines) == expected
    assert switches(plan) == switches(fabric(nodes=nodes))


def test_a_storage_rail_that_is_too_large_says_what_fits():
    assert "2,232 nodes" in problems(fabric(nodes=2233, storage_ports=32))["fabric-storage"].fix
    assert fabric(nodes=2232, storage_ports=32).status == "pass"


def test_past_three_tiers_each_way_out_fits():
    plan = fabric(nodes=8193)
    fix = problems(plan)["fabric-size"].fix
    assert (plan.status, switches(plan)) == ("fail", (0, 0, 0))
    for words, change in {
        "8,192 nodes": {"nodes": 8192},
        "quantum-x800": {"switch": "quantum-x800"},
        "4 rails": {"rails": 4},
        "oversubscription 2": {"oversubscription": 2},
    }.items():
        assert words in fix
        assert fabric(**{"nodes": 8193} | change).tiers == 3
    with pytest.raises(InputError, match="no design"):
        fabric_links(plan)


def test_ufm_in_a_full_fabric_is_offered_a_nodes_place():
    assert "31 nodes and UFM fit 12" in problems(fabric(nodes=32, ufm=True))["fabric-ufm"].fix
    assert not problems(fabric(nodes=31, ufm=True))


def test_a_lone_spine_warns():
    assert list(problems(fabric(nodes=8, force_rails=True, trim=True))) == ["fabric-one-spine"]


def test_oversubscription_is_that_of_the_ports_in_use():
    assert not problems(fabric(nodes=16, oversubscription=3))
    plan = fabric(nodes=96, oversubscription=3)
    assert (plan.oversubscription, plan.bisection_gbps) == (3, 51_200)
    assert (plan.bus_bandwidth.expected_gbs, plan.bus_bandwidth.scattered_gbs) == (360, 120)


@pytest.mark.parametrize("nodes", [1, 8, 32, 128, 512, 2048, 8192])
def test_the_drawing_stays_small_and_shows_the_last_of_each_tier(nodes):
    plan = fabric(nodes=nodes)
    drawing = ElementTree.fromstring(fabric_svg(plan))
    words = {each.text for each in drawing.iter(f"{SVG}text")}
    assert {str(last) for last in (nodes, *switches(plan)) if last} <= words
    assert 8 <= len(drawing.findall(f"{SVG}path")) < 700


class TestCommand:
    def test_json_has_the_switch_counts_at_the_top(self):
        done = command("--nodes", "2,048", "--json")
        answer = json.loads(done.out)
        assert [done.code, *map(answer.get, ("leaves", "spines", "cores"))] == [0, 512, 512, 256]

    def test_the_manuals_example_is_real(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        page = (ROOT / "docs/planning-hardware.md").read_text()
        line, shown = re.search(r"\$ ndforge plan fabric (.*?)\n(.*?)```", page, re.DOTALL).groups()
        out = command(*line.split()).out
        assert out.startswith(shown)
        assert max(map(len, out.splitlines())) <= 100
        assert (
            re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1]
            in (tmp_path / "cables.csv").read_text()
        )

    def test_the_files_hold_the_design(self, tmp_path):
        cables, drawing = tmp_path / "c.csv", tmp_path / "d.svg"
        assert not command(
            "--nodes", 9, "--storage-ports", 2, "--csv", cables, "--svg", drawing
        ).code
        plan = fabric(nodes=9, storage_ports=2)
        rows = [["" if cell is None else str(cell) for cell in link] for link in fabric_links(plan)]
        assert list(csv.reader(cables.read_text().splitlines())) == [list(Link._fields), *rows]
        assert drawing.read_text() == fabric_svg(plan)

    def test_a_write_that_fails_leaves_the_old_file(self, tmp_path, monkeypatch):
        def full_disk(_):
            raise OSError(28, "No space left on device")

        monkeypatch.setattr("os.fsync", full_disk)
        (tmp_path / "c.csv").write_text("old")
        done = command("--nodes", 8, "--csv", tmp_path / "c.csv")
        assert (done.code, "No space left" in done.err) == (2, True)
        assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]

    def test_a_design_that_does_not_fit_writes_nothing(self, tmp_path):
        done = command("--nodes", 9000, "--csv", tmp_path / "c.csv")
        assert (done.code, list(tmp_path.iterdir())) == (1, [])
        assert "Three tiers hold 8,192" in done.out

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ("--nodes 0", "--nodes is 0"),
            ("--nodes 1M", "limit of 100,000"),
            ("--rails 3", "2, 4 or 8"),
            ("--radix 40", "multiple of 16"),
            ("--switch spectrum", "quantum-2 or quantum-x800"),
            ("--switch quantum-x800 --adapter qsfp112", "carries 400"),
            ("--oversubscription 1:3", "from 1:1 to 15:1"),
            ("--oversubscription 3:0", "--oversubscription is 3:0"),
            ("--csv missing/c.csv", "cannot write missing/c.csv"),
            ("--svg .", "not a file"),
            ("--svg a --csv ./a", "same file"),
        ],
    )
    def test_bad_input_is_explained(self, arguments, message, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        done = command("--nodes", 8, *arguments.split())
        assert (done.code, done.out) == (2, "")
        assert message in done.err
