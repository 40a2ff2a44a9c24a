"""Run tests under Slurm, in a reservation that keeps users' jobs off the nodes between rounds.

Nothing here needs the operator's machine to live on. The reservation ends by itself, and a drained
node is resumed and drained again by the script on the head.
"""

import contextlib
import math
import re
import secrets
import shlex
from collections.abc import Iterator, Mapping, Sequence

from ndforge.control import node_names
from ndforge.control.cluster import Cluster
from ndforge.control.errors import UnreachableError
from ndforge.control.fabric import rounds
from ndforge.control.fabric.rounds import Task
from ndforge.control.fabric.stages import Group
from ndforge.control.slurm import Slurm

_FOR_IDLE_NODES, _FOR_DRAINED_NODES = "ndforge-verify-", "ndforge-repair-"
# It ends so long after a round. PURGE_COMP would do that too, but leaves the nodes marked reserved.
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


class Reservation:
    """`held` gives the reason of each node that is drained, and is to stay so."""

    def __init__(self, cluster: Cluster, slurm: Slurm, held: Mapping[str, str]) -> None:
        self.name = (_FOR_DRAINED_NODES if held else _FOR_IDLE_NODES) + secrets.token_hex(4)
        self._cluster, self._slurm, self._held = cluster, slurm, held
        reasons = " ".join(f"[{shlex.quote(n)}]={shlex.quote(why)}" for n, why in held.items())
        self._set_held = _SET_HELD.format(reasons=reasons)

    def begin(self, nodes: Sequence[str]) -> list[str]:
        """Gives the nodes that no job has taken since they were found idle."""
        self._slurm.run(
            *("scontrol", "create", "reservation", f"ReservationName={self.name}", "Users=root"),
            *("StartTime=now", f"Duration={_IDLE_MINUTES}", f"Nodes={','.join(nodes)}"),
            "Flags=IGNORE_JOBS,STATIC_ALLOC",
        )
        taken = {node for job in self._slurm.jobs() for node in job.nodes}
        return [node for node in nodes if node not in taken]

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
        script = f"{self._end_in(minutes + _IDLE_MINUTES)} || exit\n{self._set_held}{launch}"
        head, shorten = self._cluster.head(), self._end_in(_IDLE_MINUTES)
        return rounds.run_all(self._cluster, head, script, task, groups, afterwards=shorten)

    def end(self) -> None:
        drain = shlex.join(["set_held", "DRAIN", *self._held])
        script = f"{self._set_held}{drain}\n{_END.format(name=self.name)}"
        reply = self._cluster.ssh.run(self._cluster.head(), script, root=True)
        if not reply.ok:
            self._cluster.say(
                f"The reservation {self.name} is left to end by itself: {reply.problem}"
            )

    def _end_in(self, minutes: int) -> str:
        update = f"scontrol update ReservationName={self.name} EndTime=now+{minutes}minutes"
        return f"{update} >/dev/null"


@contextlib.contextmanager
def reserved(
    cluster: Cluster, slurm: Slurm, nodes: Sequence[str], held: Mapping[str, str]
) -> Iterator[tuple[Reservation, list[str]]]:
    reservation = Reservation(cluster, slurm, held)
    try:
        yield reservation, reservation.begin(nodes)
    finally:
        reservation.end()


def clear_leftovers(slurm: Slurm, nodes: Sequence[str]) -> None:
    """End the tests of an interrupted repair of these nodes, which would block the next."""
    for name, members in _LISTED.findall(
        slurm.run("scontrol", "--oneliner", "show", "reservation")
    ):
        if set(nodes) & set(node_names.expand(members)):
            gone = f'[ "$(squeue --noheader --name={name})" ] || break'
            wait = f"for try in $(seq 30); do {gone}; sleep 0.3; done"
            with contextlib.suppress(UnreachableError):  # the new reservation will say so
                slurm.run("bash", "-c", _END.format(name=name) + wait)
