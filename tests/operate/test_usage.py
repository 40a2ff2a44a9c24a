"""The report's arithmetic and its formats."""

import csv
import io
import random
from html.parser import HTMLParser

import pytest

from ndforge.errors import InputError
from ndforge.operate.usage import ledger, page, panels, report
from ndforge.operate.usage.runs import Part
from ndforge.operate.usage.sources import Query, Records, Run
from ndforge_node.jobs import attempts
from ndforge_node.jobs.attempts import Attempt
from operate import history
from operate.fakes import pretend

START = 1_767_225_600
END = START + history.HOURS * 3600


def made(records=None, censuses=None, start=START):
    records = history.records(START) if records is None else records
    censuses = history.censuses(START) if censuses is None else censuses
    return report.Report(
        "lab", "H100", 10, "a rate", ledger.account(start, END, censuses, records, 16)
    )


def run_with(*noted, end=3600, state="COMPLETED"):
    shifted = [
        it._replace(
            **{
                k: START + v
                for k, v in it._asdict().items()
                if v and k in ("began", "trains", "saved", "ended")
            }
        )
        for it in noted
    ]
    comment = attempts.MARK + attempts.note(shifted)
    return Records([Run("1", "ada", "", "a", START, end and START + end, state, 1, "n", comment)])


def minutes(found):
    [job] = found.ledger.jobs
    return {part.value: round(hours * 60, 2) for part, hours in job.hours.items() if hours}


def test_the_history_on_paper():
    history.assert_as_on_paper(report.as_json(made()))


def test_a_period_that_begins_inside_a_job_counts_only_its_rest():
    found = report.as_json(made(start=START + 3 * 3600 + 1800))
    assert (found["gpu_hours"], found["parts"]["lost"], found["parts"]["kept"]) == (104, 8, 28)


def test_what_neither_source_has_is_unknown_and_never_zero():
    assert made(Records(), {}).ledger.hours[Part.UNKNOWN] == pytest.approx(160)
    without_slurmdbd = made(Records()).ledger.hours
    assert without_slurmdbd[Part.UNKNOWN] == pytest.approx(80 + 4 + 16)
    assert made(censuses={}).ledger.hours[Part.KEPT] == pytest.approx(63.2)


def test_a_hang_that_is_restarted_in_place_is_an_interruption():
    found = made(
        run_with(Attempt(60, 300, 900, 0, 1500, "hang"), Attempt(1560, 1800, 0, 0, 3540, "done"))
    )
    assert minutes(found) == {"start_up": 9, "kept": 39, "lost": 11, "saving": 1}
    [stop] = found.ledger.stops
    assert (stop.cause, stop.lost, stop.restart) == ("a hang", 660, 240)


def test_a_running_job_keeps_all_so_far_and_a_cancelled_one_only_what_it_saved():
    attempt = Attempt(1, 600, 1200)
    assert minutes(made(run_with(attempt, end=None, state="RUNNING"))) == {
        "start_up": 10,
        "kept": 590,
    }
    cancelled = made(run_with(attempt, state="CANCELLED"))
    assert (minutes(cancelled)["lost"], cancelled.ledger.stops) == (40, [])


@pytest.mark.parametrize("seed", range(20))
def test_the_parts_add_up_whatever_the_notes_say(seed):
    rng = random.Random(seed)
    causes = ("", "done", "hang", "crash", "maintenance", "forged")
    noted = [
        Attempt(*(rng.choice([0, rng.randint(1, 5000)]) for _ in range(5)), rng.choice(causes))
        for _ in range(rng.randint(0, 14))
    ]
    found = made(
        run_with(*noted, end=rng.randint(1, 4000)),
        dict.fromkeys(range(START, END, 60), history.IDLE),
    )
    hours = found.ledger.hours
    assert (sum(hours.values()), min(hours.values()) >= 0) == (pytest.approx(160), True)
    assert len(attempts.note(noted)) < 700


def test_a_deleted_node_that_slurm_remembers_does_not_bill():
    series = [({"use": "silent", "of": name}, [(START, 8)]) for name in ("here", "gone")]
    assert report.censuses(series, {"here"}) == {START: {"silent": 8}}


def test_a_long_period_is_asked_for_in_pieces_that_meet():
    urls = Query(["up"], 0, 30 * 86_400, 60).stdin.decode().splitlines()
    assert (len(urls), "end=599940&" in urls[0], "start=600000&" in urls[1]) == (5, True, True)


def test_names_stay_text_in_the_page_and_in_a_spreadsheet():
    tags = set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    gpus = {"n-1": {"0": panels.Gpu(0.5, "7", '"><script>')}}
    parser.feed(page.render(made(), panels.Live(8, gpus, {"n-1": {"<img>": 1e9}}, 5e10)))
    assert ("table" in tags, tags & {"script", "img"}) == (True, set())
    rows = list(csv.DictReader(io.StringIO(report.as_csv(made()))))
    assert rows[1]["name"] == "'=cmd()| 9"
    assert sum(float(row["usd"]) for row in rows) == 1600


@pytest.mark.parametrize(
    ("given", "seconds"),
    [("30d", 30 * 86_400), (" 12 Hours", 43_200), ("2w", 14 * 86_400), ("2026-01-01", END - START)],
)
def test_since(given, seconds):
    assert END - report.since(given, END) == seconds


@pytest.mark.parametrize("given", ["", "30", "0d", "3mo", "401d", "2027-01-01", "yesterday"])
def test_a_period_that_cannot_be_meant_is_refused(given):
    with pytest.raises(InputError, match="30d"):
        report.since(given, END)


@pytest.mark.parametrize("command", ["report", "dashboard"])
def test_a_cluster_that_cannot_be_reached_exits_3(tmp_path, command):
    with pretend(tmp_path) as lab:
        lab.head.answers = False
        done = lab.ndforge(command)
    assert (done.code, done.out) == (3, "")
