"""The repair loop's policy, on views that are made by hand."""

import contextlib
from dataclasses import replace

import pytest

from ndforge.control.autorepair import board
from ndforge.control.autorepair.bookkeeping import Outcome
from ndforge.control.autorepair.history import CLUSTER, History
from ndforge.control.autorepair.limits import DAY, HOUR, MINUTE
from ndforge.control.autorepair.loop import Loop
from ndforge.control.autorepair.view import Condition, Orders, Seen, View
from ndforge.rehearsal import faults
from support.builders import ndforge

IDLE, WORKING, FAULTY, FAILED, SILENT, OFF, UNTESTED, MID_STEP, LENT, NOT_OURS = Condition
PORT, ECC, WORN, OFF_THE_BUS = (
    each.finding
    for each in (faults.LINK_DOWN, faults.BAD_MEMORY, faults.WORN_MEMORY, faults.OFF_THE_BUS)
)


class Table:
    """A world in which no step changes anything. The history goes through its stored form."""

    def __init__(self, nodes=4, mode="replace"):
        seen = [Seen(f"n{n}", f"vm{n}", WORKING, f"host{n}") for n in range(nodes)]
        self.view, self.outcome = View(0, mode, seen), Outcome()
        self.stored, self.told = board.encoded(History()), []
        self.run()

    def set(self, numbers, condition, *findings, **more):
        numbers = [numbers] if isinstance(numbers, int) else numbers
        nodes = [
            replace(node, condition=condition, faults=findings, **more) if n in numbers else node
            for n, node in enumerate(self.view.nodes)
        ]
        self.change(nodes=nodes)

    def change(self, **fields):
        self.view = replace(self.view, **fields)

    def run(self, turns=1, every=3 * MINUTE):
        """Each turn is by a new process. Returns the steps taken."""
        self.taken = []
        for _ in range(turns):
            self.change(time=self.view.time + every)
            self.loop = Loop(self, board.decoded(self.stored, History))
            self.loop.turn()
        return self.taken

    @property
    def waits(self):
        return self.loop.history.said

    def time(self):
        return self.view.time

    def look(self, history):
        return self.view

    def locked(self, words):
        return contextlib.nullcontext()

    def take(self, decision):
        self.taken.append(" ".join([decision.step, *(node.name for node in decision.nodes)]))
        return self.outcome

    def save(self, history):
        self.stored = board.encoded(history)

    def tell(self, entry):
        self.told.append(f"{entry.subject}: {entry.message}")


@pytest.mark.parametrize(
    ("mode", "finding", "steps"),
    [
        ("replace", PORT, ["test", "reboot", "redeploy", "replace"]),
        ("replace", ECC, ["reboot", "redeploy", "replace"]),
        ("replace", WORN, ["redeploy", "replace"]),
        ("replace", OFF_THE_BUS, ["redeploy", "replace"]),
        ("reboot", PORT, ["test", "reboot", "hand-over"]),
        ("reboot", OFF_THE_BUS, ["reboot", "hand-over"]),
        ("reboot", WORN, ["hand-over"]),
    ],
)
def test_it_climbs_the_ladder_past_the_steps_that_the_fault_rules_out(mode, finding, steps):
    table = Table(mode=mode)
    table.set(1, FAULTY, finding)
    assert table.run(len(steps) + 1) == [f"{step} n1" for step in steps]
    if mode == "reboot":
        assert (table.run(5), table.loop.for_a_person) == ([], ["n1"])


def test_a_host_is_recognised_under_another_vm_and_starts_higher_each_time():
    table, first = Table(), []
    for number in (0, 1, 2):
        table.set(number, FAULTY, PORT, host="lemon")
        first += table.run(2)
        table.set(number, WORKING, host=f"fresh{number}")
        table.run(every=5 * DAY)
    assert first == ["test n0", "reboot n1", "redeploy n2"]
    assert sum("lemon, which has had 2 faults" in line for line in table.told) == 1
    table.run(every=28 * DAY)
    table.set(3, FAULTY, PORT, host="lemon")
    assert table.run(2) == ["test n3"]


def test_it_waits_for_a_node_to_be_empty_and_says_so_once():
    table = Table()
    table.set(1, FAULTY, ECC, occupied="only it has the save step-9")
    assert table.run(20) == []
    assert table.told.count("n1: it is not empty: only it has the save step-9") == 1
    table.set(1, FAULTY, ECC, occupied="")
    assert table.run() == ["reboot n1"]


def test_a_silent_node_is_given_time_and_its_scratch_is_never_wiped_unseen():
    table = Table()
    table.set(1, SILENT)
    assert table.run(4) == []
    assert table.run(9) == ["reboot n1", "hand-over n1"]
    assert "unsent save" in table.waits["n1"]


def test_a_node_that_was_seen_empty_goes_on_up_the_ladder_if_it_does_not_come_back():
    table = Table()
    table.set(1, FAULTY, ECC)
    assert table.run(2) == ["reboot n1"]
    table.set(1, SILENT)
    assert table.run(5) == ["redeploy n1"]


def test_a_node_that_a_person_takes_over_is_left_alone():
    table = Table()
    table.set(1, FAULTY, ECC)
    table.run()
    table.set(1, NOT_OURS, ECC, reason="drained by ada: looking")
    assert (table.run(5), table.waits) == ([], {"n1": "it is left alone: drained by ada: looking"})


def test_a_twentieth_is_repaired_at_once_and_a_fifth_in_a_day():
    table, repaired = Table(100), []
    for first in range(0, 27, 9):
        table.set(range(first, first + 9), FAULTY, ECC)
        table.run()
        for _ in range(2):
            for names in (each.split()[1:] for each in table.run(every=20 * MINUTE)):
                repaired.append(len(names))
                table.set([int(name[1:]) for name in names], WORKING)
    assert repaired == [5, 4, 5, 4, 2]
    assert table.waits["n26"] == "the cluster has had its 20 repairs of a day"
    assert table.run(every=DAY) == ["reboot n20 n21 n22 n23 n24"]


def test_a_node_has_four_repairs_a_day():
    table, steps = Table(), []
    for number in range(6):
        table.set(1, FAULTY, ECC, host=f"other{number}")
        steps += table.run(2, HOUR)
        waits = table.waits
        table.set(1, WORKING)
        table.run()
    assert (steps, waits) == (["reboot n1"] * 4, {"n1": "it has had its 4 repairs of a day"})


@pytest.mark.parametrize(("nodes", "too_many"), [(2, 2), (8, 3), (100, 10)])
def test_the_breaker_counts_failing_gates_and_only_a_person_resets_it(nodes, too_many):
    table = Table(nodes)
    table.set(0, FAULTY, ECC)
    table.set(range(1, too_many), WORKING, ECC)  # the cap on drains leaves these in service
    assert table.run(5, DAY / 10) == []
    assert table.loop.for_a_person == [CLUSTER]
    table.change(orders=Orders(by="ada", reset="1"))
    assert table.run() == ["reboot n0"]


def test_two_bad_new_nodes_in_a_row_trip_the_breaker():
    table = Table()
    table.set(1, FAULTY, WORN)
    table.run(2)
    table.outcome = Outcome("it did not pass", bad_new_nodes=1)
    assert table.run(9, HOUR) == ["replace n1"] * 2
    assert "2 new nodes in a row were bad" in table.waits[CLUSTER]


def test_with_no_hardware_it_asks_less_and_less_often_and_never_gives_up():
    table = Table()
    table.set(1, FAULTY, WORN)
    table.run(2)
    table.outcome = Outcome("no hardware", was_refused=True)
    assert len(table.run(60, MINUTE)) == 4
    assert table.run(24, HOUR) == ["replace n1"] * 24


def test_all_evicted_nodes_are_started_and_that_trips_nothing():
    table = Table()
    table.set(range(4), OFF)
    assert table.run() == ["start n0 n1 n2 n3"]


def test_a_full_queue_lends_a_neighbour_and_a_lone_job_does_not():
    table = Table()
    table.set(1, UNTESTED)
    assert (table.run(3), "idle neighbour" in table.waits["n1"]) == ([], True)
    table.change(jobs_wait=True)
    assert table.run() == ["borrow n0"]
    table.set(0, LENT, occupied="job 7")
    assert table.run(3) == []
    table.set(0, LENT, occupied="")
    assert table.run() == ["pair n1 n0"]
    table.set(1, NOT_OURS)
    assert table.run() == ["give-back n0"]


def test_tests_that_decide_nothing_end_with_a_person():
    table = Table()
    table.set(0, IDLE)
    table.set(1, UNTESTED)
    table.outcome = Outcome("nccl-tests is missing")
    assert (table.run(9, HOUR), table.loop.for_a_person) == (["pair n1"] * 3, ["n1"])


def test_idle_nodes_are_tested_once_a_day_and_never_while_a_job_waits():
    table = Table()
    table.set([1, 2], IDLE)
    assert table.run(49, HOUR) == ["check n1 n2"] * 2
    table.change(jobs_wait=True)
    assert table.run(30, HOUR) == []


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"orders": Orders("paused", "ada")}, "cluster: ada has paused the loop"),
        ({"orders": Orders("dry-run", "ada")}, "dry run: it would reboot n1"),
        ({"taken": "the cluster is paused"}, "cluster: the cluster is paused"),
    ],
)
def test_it_can_be_held_back(change, said):
    table = Table()
    table.change(**change)
    table.set(1, FAULTY, ECC)
    assert (table.run(9), table.told.count(said)) == ([], 1)
    table.change(orders=Orders(), taken="")
    assert table.run() == ["reboot n1"]


def test_a_history_of_format_1_opens():
    stored = b"""{"format": 1, "content": {"breaker": "3 nodes failed", "repairs": [[7.0, "vm1"]],
      "cases": {"vm1": {"name": "n1", "since": 5.0, "rung": 2}}, "faults": {"HOST": [5.0]},
      "replacing": ["vm1", "n1"], "log": [{"time": 5.0, "subject": "n1", "message": "bad"}]}}"""
    history = board.decoded(stored, History)
    assert (history.cases["vm1"].rung, history.repairs) == (2, [(7, "vm1")])
    assert (history.breaker, history.faults) == ("3 nodes failed", {"HOST": [5]})


def test_the_rehearsed_night_shows_the_whole_ladder_and_the_breaker():
    done = ndforge("rehearse", "--night")
    told = iter(done.out.splitlines())
    for words in (
        "reboot gpu-002",
        "redeploy gpu-002",
        "no hardware",
        "002: it is gone",
        "breaker",
    ):
        assert any(words in line for line in told), words
    assert (done.code, ndforge("rehearse").code) == (0, 2)
