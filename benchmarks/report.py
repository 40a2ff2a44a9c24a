"""How a report grows with the cluster, and what collecting costs a node. Run it as root."""

import os
import statistics
import sys
import time
from pathlib import Path

import measure
from made_up_month import DAY, USERS, history

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from ndforge_node.monitoring import AGENT_PORT, EXPORTER_PORT, SCRAPE_SECONDS
from rigs.cluster import estate
from rigs.monitoring.recorded import Recorded
from support.builders import KEY

SCRAPES, RUNS = 100, 3


def seconds_for_a_report(lab: Recorded, nodes: int) -> float:
    """The whole command, over SSH, with the real sacct and Prometheus."""
    start = int(time.time()) // DAY * DAY - 31 * DAY
    censuses, records = history(nodes, start)
    lab.created_at(start)
    lab.record_gpus(censuses)
    lab.record_runs(records.runs, records.drains)
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        done = lab.shell("ndforge report --since 32d --html /dev/null --csv")
        times.append(time.perf_counter() - began)
        if done.returncode or done.stdout.count("\n") < len({run.job for run in records.runs}):
            raise measure.BenchmarkError(done.stderr or "jobs are missing")
    print(f"{nodes} nodes, {len(records.runs)} runs of jobs: {statistics.median(times):.1f} s")
    return statistics.median(times)


def percent_of_a_core(lab: Recorded) -> float:
    """Of the two exporters and their children. nvidia-smi is a stand-in, and so is left out."""
    node = lab.nodes[0]
    stats = "for p in $(cat /run/rig-ndforge-{metrics,exporter}.pid); do cat /proc/$p/stat; done"

    def used() -> float:
        ticks = (int(each) for line in node.sh(stats).splitlines() for each in line.split()[13:17])
        return sum(ticks) / os.sysconf("SC_CLK_TCK")

    before = used()
    for port in (AGENT_PORT, EXPORTER_PORT):
        node.sh(f"curl -sf --compressed 'http://127.0.0.1:{port}/metrics#[1-{SCRAPES}]' >/dev/null")
    return 100 * (used() - before) / (SCRAPES * SCRAPE_SECONDS)


def main() -> int:
    users = [{"name": name, "sshPublicKey": KEY, "team": team} for name, team in USERS.items()]
    seconds = []
    for nodes in (30, 300):
        with estate.running(Recorded, nodes=1, users=users) as lab:
            seconds.append(seconds_for_a_report(lab, nodes))
            percent = percent_of_a_core(lab)
    return measure.report(
        [
            measure.Target(
                "a report on 300 nodes, against 30", seconds[1] / seconds[0], "at most", 12
            ),
            measure.Target("collecting, of one core", percent, "under", 1, "%"),
        ]
    )


if __name__ == "__main__":
    measure.finish(main)
