"""Ten made-up hours of two nodes of 8 GPUs, at $10 a GPU-hour, with the figures worked out.

hour  0-1  both idle                                     idle 16
      1-4  job 9001 on both: 15 min of start-up          start-up 4
           its last stored save at 3:30, 3 min saving    kept 35.2, saving 0.8
           a GPU falls off the bus at 4:00               lost 8
      4-5  one node is repaired, and the job waits       repair 16
      5-7  job 9001 again: 15 min of start-up, no saves  start-up 4, kept 28
      7-9  job 9002, no trainer, on 4 GPUs               other jobs 8
           Prometheus is down from 8 to 9                idle 12, unknown 12
      9-10 both idle                                     idle 16
"""

import pytest

from ndforge.operate.usage.sources import Drain, Records, Run
from ndforge_node.jobs import attempts
from ndforge_node.jobs.attempts import Attempt

HOURS = 10
ON_PAPER = {
    "kept": 63.2,
    "start_up": 8,
    "saving": 0.8,
    "lost": 8,
    "other_jobs": 8,
    "repair": 16,
    "idle": 44,
    "unknown": 12,
}
BUSY, IDLE = {"job": 16}, {"idle": 16}
_BY_HOUR = [IDLE, BUSY, BUSY, BUSY, {"repair": 16}, BUSY, BUSY, {"job": 4, "idle": 12}, None, IDLE]


def censuses(start, every=60):
    """The last sample before the gap is a minute early, as Prometheus carries it that far."""
    times = (each for each in range(0, HOURS * 3600, every) if not 8 * 3600 - 60 < each < 8 * 3600)
    found = {start + each: _BY_HOUR[each // 3600] for each in times if _BY_HOUR[each // 3600]}
    if every < 60:
        found[start + 8 * 3600 - 90] = found.pop(start + 8 * 3600 - 60)
    return found


def records(start):
    def at(hours):
        return start + round(hours * 3600)

    def noted(*fields):
        return f"ndforge-run=a {attempts.MARK}{attempts.note([Attempt(*fields)])} hers"

    ada = "9001", "ada", "vision", "<script>alert(1)</script>"
    cut_off, done = (
        noted(at(1), at(1.25), at(3.5), 180),
        noted(at(5), at(5.25), 0, 0, at(7), "done"),
    )
    runs = [
        Run(*ada, at(1), at(4), "REQUEUED", 16, "gpu-[1-2]", cut_off),
        Run(*ada, at(5), at(7), "COMPLETED", 16, "gpu-[1-2]", done),
        Run("9002", "bob", "speech", "=cmd()|\n9", at(7), at(9), "CANCELLED", 4, "gpu-1"),
    ]
    drains = [
        Drain("gpu-2", at(4) - 1, "ndforge: gpu-xid: Xid 79"),
        Drain("gpu-7", at(4) - 9, "no"),
    ]
    return Records(runs, drains)


def assert_as_on_paper(report):
    assert report["parts"] == pytest.approx(ON_PAPER)
    assert (report["gpu_hours"], report["usd"]) == (160, 1600)
    teams = {each["team"]: each["usd"] for each in report["teams"]}
    assert (teams, len(report["gaps"])) == ({"vision": 800, "speech": 80}, 1)
    [stop] = report["interruptions"]
    # Half an hour lost, an hour of waiting and a quarter of start-up, on 16 GPUs.
    assert (stop["cause"], stop["usd"]) == ("gpu-2: gpu-xid: Xid 79", 280)
