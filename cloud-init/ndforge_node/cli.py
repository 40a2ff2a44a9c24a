"""`ndforge-node`: pick the command, and turn errors into exit codes."""

from __future__ import annotations

import argparse
import importlib.util
import logging
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from ndforge_node.errors import UsageError
from ndforge_node.host import Host

NOT_ARRIVED = "Azure's Custom Script extension has not delivered the rest of the agent yet"
NOT_ARRIVED_FIX = "wait a few minutes, or run `ndforge node sync` on your own machine"
# The extension is usually minutes behind the boot, which is no cause for an alarm.
PATIENCE_SECONDS = 20 * 60

COMMANDS = {
    "gate": "Check GPUs, InfiniBand, scratch and maintenance",
    "nvme": "Mount the local NVMe disks as scratch",
    "watch": "Run a hook when Azure announces maintenance",
    "setup": "Set up accounts, shares and Slurm",
    "slurm": "Keep Slurm in step with the gate",
    "run": "In a batch job, carry a trainer through maintenance and failures",
    "checkpoint": "Copy checkpoints to durable storage, and back",
    "stage": "Fill the NVMe cache from Blob storage",
    "rails": "Show live throughput and errors of each InfiniBand port",
    "snapshot": "Save the gate's raw evidence as one archive",
    "metrics": "Serve metrics to Prometheus",
    "health": "Serve the verdict to the Application Health extension",
}
_READ_ONLY = ("gate", "rails", "snapshot")
# People run these from their own cloud-init, which may come before the extension.
_WAITING = ("checkpoint", "stage")
_EXIT_USAGE = 2
_EXIT_UNKNOWN = 3
_EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None, host: Host | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        if argv and argv[0] in COMMANDS and not _has_arrived(argv[0]):
            print(f"error: {NOT_ARRIVED}\n  fix: {NOT_ARRIVED_FIX}", file=sys.stderr)
            return _EXIT_UNKNOWN
        args = _parser(argv).parse_args(argv)
        exit_code: int = args.run(args, host or Host(args.root))
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return _EXIT_USAGE
    except OSError as error:
        print(f"error: {error}\n  fix: run as root, or pass another --state-dir", file=sys.stderr)
        return _EXIT_USAGE
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    return exit_code


def _has_arrived(command: str) -> bool:
    for second in range(PATIENCE_SECONDS):
        if importlib.util.find_spec(_module(command)):
            return True
        if command not in _WAITING:
            break
        if second == 0:
            print(f"waiting: {NOT_ARRIVED}", file=sys.stderr, flush=True)
        time.sleep(1)
        importlib.invalidate_caches()
    return False


def _module(command: str) -> str:
    return f"ndforge_node.commands.{command}"


def _parser(argv: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ndforge-node",
        description="Prepare and check an Azure GPU node.",
        epilog="Exit codes: 0 pass or warn, 1 fail, 2 bad usage, 3 unknown.",
    )
    parser.set_defaults(root=Path("/"))
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        # Only the chosen one is imported, which keeps the gate quick and the watcher small.
        if name in argv[:1]:
            module = importlib.import_module(_module(name))
            module.add_arguments(command)
            command.set_defaults(run=module.run)
        if name in _READ_ONLY:
            where = "read /sys, /proc and other files under this folder"
            command.add_argument("--root", type=Path, default=Path("/"), metavar="DIR", help=where)
    return parser
