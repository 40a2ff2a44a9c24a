"""Run tests without a scheduler: each group's first node runs mpirun, as the admin."""

import secrets
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ndforge.arm.machines import Machine, Node
from ndforge.control.cluster import Cluster
from ndforge.control.fabric import peers, rounds
from ndforge.control.fabric.rounds import RunRound, Task
from ndforge.control.fabric.stages import Group
from ndforge.control.ports import Order
from ndforge_node.slurm.blame import LOAD_MPI

# Started by its full path, mpirun finds its daemon in the same place on the other nodes. Docker's
# bridge has one address on all of them, so it is kept to eth0.
_LAUNCH = """\
declare -A addresses=({addresses})
lead() {{
  {load_mpi}
  cd /tmp
  export {mark}
  limited "$(command -v mpirun || echo mpirun)" --host "$1" --map-by ppr:{ranks}:node \\
    --bind-to none --oversubscribe --mca oob_tcp_if_include eth0 -x {mark} \\
    bash -c "$task" </dev/null
}}
launch() {{
  local node hosts
  for node; do hosts+=${{hosts:+,}}${{addresses[$node]}}:{ranks}; done
  {{ declare -p task; declare -f limited lead; echo lead "$hosts"; }} |
    limited sudo -Hu {admin} ssh -o BatchMode=yes -o ConnectTimeout=15 "${{addresses[$1]}}" bash
}}
"""


@dataclass(frozen=True)
class KillRanks(Order):
    """End every process that has this variable, as a signal to mpirun alone can leave ranks."""

    assignment: str
    seconds = 20

    @property
    def script(self) -> str:
        return f"grep -lszx {self.assignment} /proc/[0-9]*/environ | cut -d/ -f3 | xargs -r kill"


class Mpirun:
    def __init__(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        self._cluster, self._nodes = cluster, nodes
        # The head is safer than a node, whose crash would lose the others' results too.
        self._conductor: Machine = cluster.inventory.head or nodes[0]
        self._mark = f"NDFORGE_VERIFY={secrets.token_hex(8)}"

    def __enter__(self) -> Self:
        others = [node for node in self._nodes if node is not self._conductor]
        peers.introduce(self._cluster, [self._conductor, *others])
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type:
            self._cluster.ask_each(self._nodes, KillRanks(self._mark))

    def run(self, task: Task, groups: Sequence[Group]) -> list[str]:
        addresses = (f"[{shlex.quote(n.name)}]={shlex.quote(str(n.address))}" for n in self._nodes)
        launch = _LAUNCH.format(
            addresses=" ".join(addresses),
            load_mpi=LOAD_MPI,
            ranks=task.ranks_per_node,
            mark=self._mark,
            admin=shlex.quote(self._cluster.inventory.admin),
        )
        return rounds.run(self._cluster, self._conductor, RunRound(task, groups, launch))
