"""`ndforge-node slurm`"""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
import signal

from ndforge_node import processes, verdict
from ndforge_node.commands import common
from ndforge_node.errors import UsageError
from ndforge_node.host import Host, ToolError
from ndforge_node.monitoring import gpus
from ndforge_node.slurm import imex
from ndforge_node.slurm.admission import Admission
from ndforge_node.slurm.client import Client

log = logging.getLogger(__name__)

_ACTIONS = {
    "admit": "drain or resume the node by its stored verdict",
    "check": "run the gate first",
    "prolog": "the same, and prepare the node for a job",
    "epilog": "undo that",
    "signal-ranks": "in a job, send USR1 to its ranks on this node",
}
_FRESH_SECONDS = 10  # so that a run of short jobs does not wait for the gate each time
_CHECK_SECONDS = 40  # Slurm kills its health check after 60; the gate's own unit goes on
_PROLOG_SECONDS = 270  # outlasts a hung GPU tool, so that the job hears of it


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = "; ".join(f"{name}: {summary}" for name, summary in _ACTIONS.items())
    parser.add_argument("action", choices=_ACTIONS, help=actions)
    common.add_settings(parser)
    common.add_site(parser)
    common.add_state_dir(parser)


def run(args: argparse.Namespace, host: Host) -> int:
    if args.action == "signal-ranks":
        masks = processes.ranks(host, _of_the_job("SLURM_JOB_ID"))
        ranks = [pid for pid, mask in masks.items() if processes.catches(mask, signal.SIGUSR1)]
        for pid in ranks:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGUSR1)
        return 0 if ranks else 1
    try:
        return _act(args, host)
    except ToolError as error:
        log.error("%s", error)
        return 1


def _act(args: argparse.Namespace, host: Host) -> int:
    if args.action == "epilog":
        imex.stop(host)
        return 0
    settings, site = common.settings_of(args), common.site_of(args)
    slurm = Client(host, site.slurm.controller if site.slurm else None)
    admission = Admission(host, slurm, args.state_dir, settings.gate.max_drain_percent)
    if args.action != "admit":
        _refresh(args, host, _CHECK_SECONDS if args.action == "check" else _PROLOG_SECONDS)
    if args.action != "prolog":
        admission.apply()
        return 0
    # On a healthy node, starting a job costs the controller nothing.
    if admission.objection() and admission.apply():
        return 1
    with contextlib.suppress(OSError):  # a label is not worth a job
        job = (os.environ.get(f"SLURM_JOB_{name}", "") for name in ("ID", "USER", "GPUS"))
        gpus.note_owner(host, *job)
    if settings.expected.rack_scale:
        imex.start(host, slurm, _of_the_job("SLURM_NODELIST"))
    return 0


def _refresh(args: argparse.Namespace, host: Host, timeout: float) -> None:
    """Through the gate's unit, so that runs never overlap. A boot's first is not waited for."""
    stored = verdict.of_this_boot(args.state_dir, host)
    if stored and not verdict.of_this_boot(args.state_dir, host, _FRESH_SECONDS):
        try:
            host.run("systemctl", "start", "ndforge-gate.service", timeout=timeout)
        except ToolError as error:
            log.warning("going by the stored verdict: %s", error)


def _of_the_job(variable: str) -> str:
    if value := os.environ.get(variable):
        return value
    raise UsageError(f"{variable} is not set", fix="run this from a Slurm job")
