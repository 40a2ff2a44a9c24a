"""Find idle nodes, keep them for a while, and run tests on them."""

import contextlib
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ndforge.control import activity
from ndforge.control.cluster import Cluster
from ndforge.control.fabric import mpirun, reservation, runs, stages
from ndforge.control.fabric.rounds import Launcher, Task
from ndforge.control.fabric.runs import Run
from ndforge.control.fabric.stages import Group, Stage
from ndforge.control.inventory import Node
from ndforge.control.slurm import Record
from ndforge.words import counted

SECONDS_A_RUN = 300

_UNAVAILABLE = re.compile("drain|reserv|maint|not_responding|completing|reboot|power|fail|inval")
_RACK = re.compile(r"ClusterUUID\s*:\s*([0-9a-fA-F-]{36})")


@dataclass(frozen=True)
class Bench:
    cluster: Cluster
    launcher: Launcher
    nodes: Sequence[Node]
    seconds: int
    folder: Path  # for the output of runs that go wrong

    def measure(self, stage: Stage, round_: int, groups: Sequence[Group]) -> list[Run]:
        self.cluster.say(f"Testing {stage.label}, round {round_}: {counted(len(groups), 'run')}")
        size = self.cluster.inventory.size
        task = Task(stages.script(size, stage), size.gpus, self.seconds)
        results = []
        for group, output in zip(groups, self.launcher.run(task, groups), strict=True):
            run = runs.read(output, group, round_, size)
            file = self.folder / f"{stage}-{round_}-{group[0]}.log"
            results.append(run if run.is_sound else replace(run, log=_keep(output, file)))
        return results

    def run_on_each(self, task: Task, log_name: str) -> dict[str, str]:
        """Run the task on every node by itself. Return each node's output, and keep it as a log."""
        names = [node.name for node in self.nodes]
        logs = dict(zip(names, self.launcher.run(task, [(name,) for name in names]), strict=True))
        for name, log in logs.items():
            _keep(log, self.folder / f"{log_name}-{name}.log")
        return logs

    def racks(self) -> dict[str, str]:
        """Each node's NVLink domain, if it names one."""
        replies = self.cluster.ssh.each(self.nodes, "timeout -s KILL 40 nvidia-smi -q -i 0")
        return {name: rack[1] for name, it in replies.items() if (rack := _RACK.search(it.text))}


@contextlib.contextmanager
def bench_of(
    cluster: Cluster,
    nodes: Sequence[Node],
    folder: Path,
    *,
    seconds: int = SECONDS_A_RUN,
    held: Mapping[str, str] | None = None,
) -> Iterator[Bench]:
    """It lacks any node that a job takes first. `held` gives the reasons of drained nodes."""
    if cluster.slurm is None:
        with mpirun.introduced(cluster, nodes) as launcher:
            yield Bench(cluster, launcher, nodes, seconds, folder)
        return
    names = [node.name for node in nodes]
    with reservation.reserved(cluster, cluster.slurm, names, held or {}) as (reserved, free):
        yield Bench(cluster, reserved, [n for n in nodes if n.name in free], seconds, folder)


def new_folder(cluster: Cluster) -> Path:
    return cluster.folder / "verify" / time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())


def why_busy(cluster: Cluster, nodes: Sequence[Node]) -> dict[str, str]:
    """For each node that is at work, or may be."""
    found = activity.survey(cluster, nodes)
    return {
        name: f"it is busy with {it.summary}" if it.is_busy else f"it may be busy: {it.doubt}"
        for name, it in found.items()
        if not it.is_idle
    }


def why_unavailable(cluster: Cluster, nodes: Sequence[Node]) -> dict[str, str]:
    """For each node that is busy, or that Slurm would not give us."""
    if cluster.slurm is None:
        return why_busy(cluster, nodes)
    records = cluster.slurm.nodes()
    refusals = {node.name: why for node in nodes if (why := _refusal(records.get(node.name)))}
    return refusals | why_busy(cluster, nodes)


def _refusal(record: Record | None) -> str:
    if record is None:
        return "it has not joined Slurm"
    if record.is_drained:
        return f"it is drained: {record.reason}"
    is_idle = record.state.startswith("idle") and not _UNAVAILABLE.search(record.state)
    return "" if is_idle else f"Slurm has it as {record.state}"


def _keep(output: str, file: Path) -> str:
    """Gives the path, or nothing on a full disk: the verdict matters more."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(output, encoding="utf-8")
    except OSError:
        return ""
    return str(file)
