"""What the manifests run: `agent` in the DaemonSet, and `gate` in a pod's init container.

An old pool's DaemonSet keeps its command line while the ConfigMap moves on, so no flag may go.
"""

from __future__ import annotations

import argparse
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ndforge_node import memory, verdict
from ndforge_node.commands import common
from ndforge_node.errors import UsageError
from ndforge_node.findings import Finding, Status, render_text, worst
from ndforge_node.host import Host
from ndforge_node.imds import Imds
from ndforge_node.kubernetes import gates
from ndforge_node.kubernetes.agent import Agent
from ndforge_node.kubernetes.api import ACCOUNT_DIR, NodeApi
from ndforge_node.kubernetes.machine import MountedHost
from ndforge_node.rules import Rules
from ndforge_node.settings import GPU_VENDORS, Expected, Settings
from ndforge_node.watcher import Watcher

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.5
_EXIT_USAGE = 2


def main(argv: Sequence[str] | None = None, host: Host | None = None) -> int:
    args = _parser().parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        expected = Expected(args.gpu_vendor, args.gpus, args.ib_ports, args.ib_rate, args.nvlinks)
        rules = Rules(tool_timeout_seconds=args.timeout)
        if args.command == "agent":
            return _serve(args, host or MountedHost(args.root), expected, rules)
        return common.report(gates.check_pod(host or Host(), expected, args.mig, rules), args)
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return _EXIT_USAGE


def _serve(args: argparse.Namespace, host: Host, expected: Expected, rules: Rules) -> int:
    """Ends only if a thread has died, so that the kubelet starts it again."""
    agent = Agent(host, _api(args), args.state_dir, args.interval, args.tolerate)
    # With these settings it approves no event, which would cut the notice short for AKS's drain.
    watcher = Watcher(host, Imds(args.imds), args.state_dir, Settings())
    threads = [
        threading.Thread(target=watcher.run, daemon=True),
        threading.Thread(target=_keep_checking, args=(args, host, expected, rules), daemon=True),
    ]
    # A container's first process ignores the signals that it has no handler for.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    for thread in threads:
        thread.start()
    while all(thread.is_alive() for thread in threads):
        agent.step()
        host.sleep(min(_STEP_SECONDS, args.interval))
    return 1


def _keep_checking(args: argparse.Namespace, host: Host, expected: Expected, rules: Rules) -> None:
    logged: list[Finding] | None = None
    while True:
        counters = memory.counters(args.state_dir, host)
        outcome = gates.check_node(host, expected, args.mig, rules, counters)
        verdict.record(outcome.findings, args.state_dir, host)
        memory.save_counters(outcome.counters, args.state_dir, host)
        # Without the fixes, which speak of the HPC image and its services.
        notable = [replace(f, fix="") for f in outcome.findings if f.status is not Status.PASS]
        if notable != logged:
            log.info("%s", f"gate: {worst(outcome.findings).value}\n{render_text(notable)}".strip())
        logged = notable
        is_ready = worst(outcome.findings) in (Status.PASS, Status.WARN)
        host.sleep(args.interval if is_ready else args.interval / 4)


def _api(args: argparse.Namespace) -> NodeApi:
    try:
        host, port = (os.environ[f"KUBERNETES_SERVICE_{part}"] for part in ("HOST", "PORT"))
        return NodeApi(args.node, host, int(port), args.account_dir)
    except (KeyError, ValueError):
        raise UsageError(
            "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT name no API server",
            fix="run this in a pod, as `ndforge aks manifests` does",
        ) from None


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="agent.zip", description="ndforge's gate on Kubernetes.")
    commands = parser.add_subparsers(dest="command", required=True)
    agent = commands.add_parser("agent", help="Cordon this node while it is unfit")
    gate = commands.add_parser("gate", help="Check this pod's own devices")
    for command in (agent, gate):
        command.add_argument("--gpu-vendor", choices=GPU_VENDORS, default="nvidia")
        common.add_number(command, "--gpus", "GPUs expected")
        common.add_number(command, "--nvlinks", "NVLinks expected on each GPU")
        common.add_number(command, "--ib-ports", "InfiniBand ports expected", 0)
        common.add_number(command, "--ib-rate", "lowest Gb/s")
        common.add_number(
            command, "--timeout", "seconds before a tool is hung", Rules().tool_timeout_seconds
        )
    gate.add_argument("--mig", type=_names, default=[], metavar="P,P", help="the pod's partitions")
    common.add_json(gate)
    agent.add_argument("--mig", type=_names, default=[], metavar="P,P", help="each GPU's layout")
    agent.add_argument("--node", required=True, metavar="NAME")
    agent.add_argument("--root", type=Path, required=True, metavar="DIR", help="the node's /")
    agent.add_argument("--imds", required=True, metavar="URL", help="the metadata service")
    agent.add_argument("--account-dir", type=Path, default=ACCOUNT_DIR, metavar="DIR")
    agent.add_argument("--interval", type=float, default=60, metavar="S", help="between gates")
    agent.add_argument("--tolerate", type=_names, default=[], metavar="ID,ID", help="never cordon")
    common.add_state_dir(agent)
    return parser
