"""Find idle nodes, keep them for a while, and run tests on them."""

import contextlib
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ndforge.arm.machines import Node
from ndforge.control import activity
from ndforge.control.cluster import Cluster
from ndforge.control.fabric import runs, stages
from ndforge.control.fabric.mpirun import Mpirun
from ndforge.control.fabric.reservation import Reservation, Reserve
from ndforge.control.fabric.rounds import Task
from ndforge.control.fabric.runs import Run
from ndforge.control.fabric.stages import Group, Stage
from ndforge.control.ports import Request
from ndforge.words import counted
from ndforge_node.slurm.client import SlurmNode

SECONDS_A_RUN = 300

_RACK = re.compile(r"ClusterUUID\s*:\s*([0-9a-fA-F-]{36})")


class ReadRack(Request[str | None]):
    """Ask for the id of the node's NVLink domain."""

    script = "timeout -s KILL 40 nvidia-smi -q -i 0; true"

    def parse(self, output: bytes) -> str | None:
        rack = _RACK.search(output.decode(errors="replace"))
        return rack[1] if rack else None


@dataclass(frozen=True)
class Unavailable:
    why: str
    is_drained: bool = False


@dataclass(frozen=True)
class Bench:
    cluster: Cluster
    launcher: Mpirun | Reservation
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
        answers = self.cluster.ask_each(self.nodes, ReadRack())
        return {name: rack for name, rack in answers.items() if isinstance(rack, str)}


@contextlib.contextmanager
def bench_of(
    cluster: Cluster,
    nodes: Sequence[Node],
    folder: Path,
    *,
    seconds: int = SECONDS_A_RUN,
    held: Mapping[str, str] | None = None,
    gives_way: bool = False,
) -> Iterator[Bench]:
    """Reserve the nodes, except any that a job takes first. `held` has each drain's reason."""
    if cluster.slurm is None:
        with Mpirun(cluster, nodes) as launcher:
            yield Bench(cluster, launcher, nodes, seconds, folder)
        return
    with contextlib.closing(Reservation(cluster, held or {}, gives_way=gives_way)) as reservation:
        cluster.slurm.ask(Reserve(reservation.name, [node.name for node in nodes]))
        taken = cluster.slurm.jobs_by_node()
        free = [node for node in nodes if node.name not in taken]
        yield Bench(cluster, reservation, free, seconds, folder)


def new_folder(cluster: Cluster) -> Path:
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(cluster.clock.time()))
    return cluster.folder / "verify" / now


def why_busy(cluster: Cluster, nodes: Sequence[Node]) -> dict[str, str]:
    """A reason for each node that is at work, or may be."""
    found = activity.survey(cluster, nodes)
    return {
        name: f"it is busy with {it.summary}" if it.is_busy else f"it may be busy: {it.doubt}"
        for name, it in found.items()
        if not it.is_idle
    }


def unavailable(cluster: Cluster, nodes: Sequence[Node]) -> dict[str, Unavailable]:
    """The nodes that are busy, or that Slurm would not give us."""
    found = {}
    if cluster.slurm:
        in_slurm = cluster.slurm.nodes()
        found = {n.name: refusal for n in nodes if (refusal := _refusal(in_slurm.get(n.name)))}
    return found | {name: Unavailable(why) for name, why in why_busy(cluster, nodes).items()}


def _refusal(node: SlurmNode | None) -> Unavailable | None:
    if node is None:
        return Unavailable("it has not joined Slurm")
    if node.is_drained:
        return Unavailable(f"it is drained: {node.reason.text}", is_drained=True)
    return None if node.is_free else Unavailable(f"Slurm has it as {node.label}")


def _keep(output: str, file: Path) -> str:
    """Return the file's path, or nothing on a full disk, which must not cost the verdict."""
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(output, encoding="utf-8")
    except OSError:
        return ""
    return str(file)
