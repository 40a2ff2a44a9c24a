"""Run tests under Slurm, in a reservation that keeps users' jobs off the nodes between rounds.

Nothing here needs the operator's machine to live on. The reservation ends by itself, and a drained
node is resumed and drained again by the script on the head.
"""

import contextlib
import math
import re
import secrets
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ndforge.control import node_names
from ndforge.control.cluster import Cluster
from ndforge.control.fabric import rounds
from ndforge.control.fabric.rounds import RunRound, Task
from ndforge.control.fabric.stages import Group
from ndforge.control.ports import Order, Request, UnreachableError
from ndforge.control.slurm import Slurm
from ndforge_node.slurm.client import OWN_WAITS

_FOR_IDLE_NODES, _FOR_DRAINED_NODES = "ndforge-verify-", "ndforge-repair-"
# A reservation ends this long after a round. PURGE_COMP would leave the nodes marked as reserved.
_IDLE_MINUTES = 3
_SECONDS_TO_GET_NODES = 90
_LISTED = re.compile(rf"ReservationName=({_FOR_DRAINED_NODES}\w+) .*?\bNodes=(\S+)")

# All ranks of a node see all its CPUs and GPUs, and each picks its GPU by its own number.
_LAUNCH = """\
launch() {{
  local IFS=,
  set_held RESUME "$@"
  limited salloc {options} --nodes=$# --nodelist="$*" \\
    srun --mpi=pmix --ntasks=$(($# * {ranks})) --ntasks-per-node={ranks} --overcommit \\
    --cpu-bind=none --kill-on-bad-exit bash -c "$task" | {{
    # Once a rank has spoken, the job has its nodes, and a drain no longer stops it.
    trap '' INT TERM
    read -r first
    # If the operator has ended the reservation, a later test may have the nodes by now.
    if scontrol show reservation {name} >/dev/null 2>&1; then set_held DRAIN "$@"; fi
    printf '%s\\n' "$first"
    cat
  }}
}}
"""
# The outer subshell keeps the round's `wait` from waiting for it. It ends with the round's folder.
_GIVE_WAY = """\
( while [ -d "$work" ]; do
    if squeue --noheader --states=PENDING --format='%r %v' | grep -qvE '{own_waits}| {name}$'; then
      touch "$work/displaced"
      scancel --quiet --reservation={name}
    fi
    sleep 1
  done </dev/null >/dev/null 2>&1 & )
"""
_UNLESS_DISPLACED = '[ ! -e "$work/displaced" ] || { echo "a job needs the nodes" >&2; exit 1; }'
_SET_HELD = """\
declare -A reasons=({reasons})
set_held() {{
  local node
  for node in "${{@:2}}"; do
    [ "${{reasons[$node]}}" ] || continue
    if [ "$1" = RESUME ]; then scontrol update NodeName="$node" State=RESUME 2>/dev/null
    else scontrol update NodeName="$node" State=DRAIN Reason="${{reasons[$node]}}"
    fi
  done
}}
"""
_END = """\
for try in $(seq 100); do
  scancel --quiet --reservation={name}
  scontrol show reservation {name} >/dev/null 2>&1 || break
  scontrol delete ReservationName={name} && break
  sleep 0.3
done
"""


@dataclass(frozen=True)
class Reserve(Order):
    name: str
    nodes: Sequence[str]

    @property
    def script(self) -> str:
        return (
            f"scontrol create reservation ReservationName={self.name} Users=root StartTime=now "
            f"Duration={_IDLE_MINUTES} Nodes={shlex.quote(','.join(self.nodes))} "
            "Flags=IGNORE_JOBS,STATIC_ALLOC"
        )


@dataclass(frozen=True)
class EndReservation(Order):
    """Drain the held nodes again, cancel the tests, and delete the reservation."""

    name: str
    held: Mapping[str, str]

    @property
    def script(self) -> str:
        drain = shlex.join(["set_held", "DRAIN", *self.held])
        return f"{_define_set_held(self.held)}{drain}\n{_END.format(name=self.name)}"


class ListRepairReservations(Request[dict[str, set[str]]]):
    """Ask for the nodes of each reservation that tests drained nodes, by its name."""

    script = "scontrol --oneliner show reservation"
    as_root = True

    def parse(self, output: bytes) -> dict[str, set[str]]:
        listed = _LISTED.findall(output.decode(errors="replace"))
        return {name: set(node_names.expand(members)) for name, members in listed}


@dataclass(frozen=True)
class EndLeftover(Order):
    """Delete the reservation of an interrupted run, and wait for its tests to end."""

    name: str

    @property
    def script(self) -> str:
        gone = f'[ "$(squeue --noheader --name={self.name})" ] || break'
        return f"{_END.format(name=self.name)}for try in $(seq 30); do {gone}; sleep 0.3; done"


def _define_set_held(held: Mapping[str, str]) -> str:
    reasons = (f"[{shlex.quote(name)}]={shlex.quote(why)}" for name, why in held.items())
    return _SET_HELD.format(reasons=" ".join(reasons))


class Reservation:
    """`held` gives the reason of each node that is drained, and is to stay so.

    With `gives_way`, a job that waits for nodes ends the round, which raises UnreachableError.
    """

    def __init__(self, cluster: Cluster, held: Mapping[str, str], *, gives_way: bool) -> None:
        self.name = (_FOR_DRAINED_NODES if held else _FOR_IDLE_NODES) + secrets.token_hex(4)
        self._cluster, self._held, self._gives_way = cluster, held, gives_way

    def run(self, task: Task, groups: Sequence[Group]) -> list[str]:
        minutes = math.ceil(task.patience / 60)
        gpus = self._cluster.inventory.size.gpus
        options = (
            *(f"--job-name={self.name}", f"--reservation={self.name}", f"--time={minutes}"),
            *("--exclusive", "--mem=0", f"--gpus-per-node={gpus}", "--cpus-per-task=1"),
            *(f"--immediate={_SECONDS_TO_GET_NODES}", "--quiet"),
        )
        launch = _LAUNCH.format(
            name=self.name, options=shlex.join(options), ranks=task.ranks_per_node
        )
        extend, shorten = self._end_in(minutes + _IDLE_MINUTES), self._end_in(_IDLE_MINUTES)
        script = f"{extend} || exit\n{_define_set_held(self._held)}{launch}"
        afterwards = shorten
        if self._gives_way:
            script += _GIVE_WAY.format(name=self.name, own_waits=OWN_WAITS)
            afterwards += f"\n{_UNLESS_DISPLACED}"
        request = RunRound(task, groups, script, afterwards)
        return rounds.run(self._cluster, self._cluster.head(), request)

    def close(self) -> None:
        cluster = self._cluster
        if failure := cluster.ask(cluster.head(), EndReservation(self.name, self._held)):
            cluster.say(f"The reservation {self.name} is left to end by itself: {failure.problem}")

    def _end_in(self, minutes: int) -> str:
        update = f"scontrol update ReservationName={self.name} EndTime=now+{minutes}minutes"
        return f"{update} >/dev/null"


def clear_leftovers(slurm: Slurm, nodes: Sequence[str]) -> None:
    """End the tests of an interrupted repair of these nodes, which would block the next."""
    for name, members in slurm.ask(ListRepairReservations()).items():
        if members.intersection(nodes):
            with contextlib.suppress(UnreachableError):  # the new reservation will say so
                slurm.ask(EndLeftover(name))
