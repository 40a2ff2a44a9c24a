"""For the released code alone: run its agent on a synthetic node, and leave its files in a folder.

The node has a failed GPU and a reboot announced, and its checkpoint hook has run.
"""

import contextlib
import json
import sys
from pathlib import Path

from aks.test_agent import FakeApi
from builders import KEY, spec

from ndforge_node import cli, memory
from ndforge_node.findings import Finding, Status
from ndforge_node.imds import Imds
from ndforge_node.kubernetes.agent import Agent
from ndforge_node.watcher import Watcher
from node import hardware
from node.fakes import FakeHost, FakeImds, event, eventually, serving

folder = Path(sys.argv[1])
state, settings = folder / "state", folder / "settings.json"
cluster = spec(
    checkpointHook="true",
    gate={"maxLinkDowns": 5, "xids": {"13": "reboot"}},
    users=[{"name": "ada", "sshPublicKey": KEY, "sudo": True}],
)
settings.write_text(cluster.node_settings.to_json())
(folder / "site.json").write_text(cluster.site("10.42.0.4", "nas:/home", for_head=False).to_json())

host = FakeHost(folder / "root")
hardware.write_h100(host.root)
host.write("/proc/self/mounts", "/dev/md127 /scratch xfs rw,noatime 0 0")
host.write("/var/lib/hyperv/.kvp_pool_3", "PhysicalHostName\0\0\0GGBB1\0\0")
host.tools = hardware.h100_tools() | {
    ("nvidia-smi", "-q", "-x"): hardware.nvidia_xml({"remapped_rows/remapped_row_failure": "Yes"}),
    "dmesg": "Linux version 6.8\nNVRM: Xid (PCI:0001:00:00): 48, pid=1, a double-bit error",
}

with serving(FakeImds()) as imds:
    imds.events = [event()]
    watcher = Watcher(host, Imds(imds.url), state, cluster.node_settings, host.uptime)
    watcher.poll()
    eventually(lambda: "succeeded" in (state / "hooks.json").read_text(), watcher.poll)

flags = ["--settings", str(settings), "--state-dir", str(state)]
with (folder / "report.json").open("w") as report, contextlib.redirect_stdout(report):
    cli.main(["gate", "--record", "--json", *flags], host)
cli.main(["snapshot", "--output", str(folder / "snapshot.tar.gz"), *flags], host)
memory.save_scratch([Finding("scratch", Status.WARN, "/scratch", "no local disk")], state, host)

api = FakeApi()
Agent(host, api, state, gate_seconds=60).step()
(folder / "kubernetes-node.json").write_text(
    json.dumps({"metadata": api.metadata, "spec": api.spec})
)
