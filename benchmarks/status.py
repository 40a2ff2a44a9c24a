"""`ndforge status` on 4 nodes and on 100, each a machine of namespaces with real sshd and slurmd.

Azure is the rehearsal, as slow to answer as in the other benchmarks. All the machines share this
one's cores, so their own work is counted against the command.
"""

import contextlib
import json
import os
import sys
import time
from pathlib import Path

import measure
from server import LATENCY_SECONDS

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from rigs.cluster import estate

_STEP = 8  # nodes that boot at a time


def _delayed(call: object) -> contextlib.AbstractContextManager[None]:
    time.sleep(LATENCY_SECONDS)
    return contextlib.nullcontext()


def _timed(lab: estate.Estate, nodes: int, runs: int) -> tuple[float, int]:
    """The median time, and the number of calls to Azure."""
    while len(lab.nodes) < nodes:
        before = len(lab.nodes)
        lab.up(nodes=min(before + _STEP, nodes))
        for node in lab.nodes[before:]:
            node.sh("systemctl stop ndforge-watch")  # it would poll on our cores, not its own
    contender = measure.Contender(
        f"status, {nodes} nodes",
        [[measure.NDFORGE, "status", "--json"]],
        lambda output: json.loads(output)["usable_nodes"],
        nodes,
        os.environ | lab.environment,
        lab.root,
    )
    lab.ndforge("status", "--wait")
    seconds = measure.race([contender], runs)[contender].seconds
    lab.calls.clear()
    lab.ndforge("status")
    print(f"{len(lab.calls)} calls to Azure")
    return seconds, len(lab.calls)


def main() -> int:
    runs = measure.parser(__doc__).parse_args().runs
    with estate.running(nodes=4) as lab:
        lab.hook = _delayed
        lab.head.sh("sed -i /^HealthCheck/d /etc/slurm/slurm.conf && scontrol reconfigure")
        (few, few_calls), (many, many_calls) = (_timed(lab, nodes, runs) for nodes in (4, 100))
    return measure.report(
        [
            measure.Target("time, 100 nodes against 4", many / few, "at most", 3),
            measure.Target(
                "calls to Azure, 100 nodes against 4", many_calls / few_calls, "at most", 1
            ),
        ]
    )


if __name__ == "__main__":
    measure.finish(main)
