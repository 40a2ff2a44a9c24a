"""For the released code alone: leave clusters in the middle of its operations, a folder for each.

The arguments are the folder, and a snapshot for the nodes to send.
"""

import contextlib
import json
import sys
from dataclasses import asdict
from pathlib import Path

from ndforge.operate.access.reply import Reply
from operate.interruptions import Line, cut_off
from operate.test_image import UPGRADE, with_a_baseline
from operate.test_pause import HEADS_UPLOADS, answer

from aks.test_migrate import Cluster

folder, snapshot = map(Path, sys.argv[1:])


@contextlib.contextmanager
def cluster(name):
    (own := folder / name).mkdir()
    with with_a_baseline(own, nodes=3) as lab:
        lab.handlers[HEADS_UPLOADS] = answer("")
        lab.handlers["ndforge-node snapshot"] = lambda *_: Reply(0, snapshot.read_bytes())
        yield lab
        (own / "slurm.json").write_text(json.dumps(list(map(asdict, lab.records.values()))))


for name, command, last_call in [
    ("resize", ("resize", 2, "--remove", "1", "--yes"), "/delete"),
    ("replace", ("node", "replace", "1", "--yes"), "/delete"),
    ("image", (*UPGRADE, "--canary", "1"), "/manualupgrade"),
]:
    with cluster(name) as lab:
        lab.hook = line = Line()
        with cut_off(line, at=lambda call, ending=last_call: call.path.endswith(ending)):
            lab.ndforge(*command)
        assert line.was_cut, name

with cluster("paused") as lab:
    assert lab.ndforge("node", "drain", "2", "--reason", "a noisy fan").code == 0
    assert lab.ndforge("pause", "--yes").code == 0

with cluster("evidence") as lab:
    assert lab.ndforge("node", "logs", "1").code == 0

aks = Cluster()
aks.nodes["old0"]["spec"]["unschedulable"] = True
aks.migrate()
(folder / "aks-nodes.json").write_text(json.dumps(aks.nodes))
