"""A planned fabric is held to the marks that `diagnose` and `verify` apply."""

import pytest

from diagnose.pastes import GIB, H100, all_reduce, perfquery, problems, verdict
from ndforge import catalogue
from ndforge.control.fabric.stages import Stage
from ndforge.control.fabric.thresholds import thresholds_for
from ndforge.plan.fabrics import fabric

BUS = fabric(nodes=2).bus_bandwidth


def test_the_plan_states_the_marks_of_verify():
    marks = thresholds_for(catalogue.lookup(H100), Stage.PAIRS, 2, None)
    assert (BUS.ceiling_gbs, BUS.expected_gbs) == (400, 360)
    assert (BUS.healthy_gbs, BUS.faulty_gbs) == (marks.healthy, marks.faulty) == (340, 280)


def test_the_ceiling_is_the_rails_line_rate_and_one_node_has_none():
    assert fabric(nodes=2, rails=2, switch="quantum-x800").bus_bandwidth.ceiling_gbs == 200
    assert fabric(nodes=1).bus_bandwidth is None


@pytest.mark.parametrize(
    ("share", "gbs", "status"),
    [
        (0.925, 370, "pass"),
        (0.85, 340, "pass"),
        (0.825, 330, "warn"),
        (0.75, 300, "warn"),
        (0.7, 280, "warn"),
        (0.6975, 279, "fail"),
        (0.5, 200, "fail"),
    ],
)
def test_a_run_is_judged_by_its_share_of_the_ceiling(share, gbs, status):
    assert gbs / BUS.ceiling_gbs == share
    assert verdict(all_reduce(gbs), H100, 2) == status


def test_bus_bandwidth_is_size_over_time_times_2_n_less_1_over_n():
    # 8 GiB in 43.53 ms is 197.33 GB/s, and 2 x 15/16 of that is 370.
    table = all_reduce(370, ranks=16)
    assert f"{8 * GIB / 43.53e-3 / 1e9:.2f}  370.00" in table
    assert [verdict(table, H100, nodes) for nodes in (2, 4)] == ["pass", "unknown"]


@pytest.mark.parametrize("counter", ["PortXmitDiscards", "SymbolErrorCounter", "PortRcvErrors"])
def test_a_rising_error_counter_warns(counter):
    later = perfquery().replace(f"{counter}:......0", f"{counter}:......5000")
    assert problems(perfquery() + later) == {("ib-errors", "warn")}
    assert problems(later + later) == set()
