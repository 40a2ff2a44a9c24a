"""`ndforge-node watch`"""

from __future__ import annotations

import argparse
from dataclasses import replace
from threading import Thread

from ndforge_node import install
from ndforge_node.commands import common
from ndforge_node.errors import UsageError
from ndforge_node.host import Host
from ndforge_node.imds import DEFAULT_URL, Imds
from ndforge_node.notify import Notifier
from ndforge_node.settings import DEFAULT_LEAD_SECONDS
from ndforge_node.watcher import Watcher, sole_watcher


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_settings(parser)
    common.add_site(parser)
    common.add_state_dir(parser)
    parser.add_argument("--imds", default=DEFAULT_URL, metavar="URL", help="(%(default)s)")
    parser.add_argument("--hook", metavar="COMMAND", help="shell command, run once per event")
    parser.add_argument(
        "--lead",
        type=common.whole_number,
        metavar="SECONDS",
        help=f"how long before an event's deadline the hook is due ({DEFAULT_LEAD_SECONDS})",
    )
    parser.add_argument(
        "--notify", metavar="COMMAND", help="shell command, told of each notice, drain and resume"
    )
    parser.add_argument(
        "--approve",
        action="store_true",
        help="start an event that names this VM alone, once its hook and jobs are done",
    )


def run(args: argparse.Namespace, host: Host) -> int:
    stored = common.settings_of(args)
    settings = replace(
        stored,
        checkpoint_hook=args.hook or stored.checkpoint_hook,
        hook_lead_seconds=stored.hook_lead_seconds if args.lead is None else args.lead,
        approve_maintenance=args.approve or stored.approve_maintenance,
        notify_command=args.notify or stored.notify_command,
    )
    threads: list[Thread] = []
    evacuation, scheduler = None, common.site_of(args).slurm
    if scheduler and install.awaited_release():
        # There is no Slurm until the rest of the agent has come, and then this is restarted.
        settings = replace(settings, approve_maintenance=False)
    elif scheduler:
        from ndforge_node.jobs.reports import relay
        from ndforge_node.slurm.admission import Admission
        from ndforge_node.slurm.blame import Blame
        from ndforge_node.slurm.client import Client
        from ndforge_node.slurm.evacuation import Evacuation

        slurm = Client(host, scheduler.controller)
        admission = Admission(host, slurm, args.state_dir, settings.gate.max_drain_percent)
        evacuation = Evacuation(slurm, admission)
        notifier = Notifier(host, settings.notify_command)
        blame = Blame(host, slurm, admission, notifier)
        threads.append(Thread(target=relay, args=[notifier, blame.accept], daemon=True))
        threads.append(Thread(target=blame.test_when_held, args=[settings.expected], daemon=True))
    if settings.approve_maintenance and not (settings.checkpoint_hook or evacuation):
        raise UsageError(
            "--approve acts only after a hook succeeds, and there is no hook",
            fix="add --hook COMMAND; to approve with no checkpoint, --hook true",
        )
    imds = Imds(args.imds)
    with sole_watcher(args.state_dir):
        for thread in threads:
            thread.start()
        Watcher(host, imds, args.state_dir, settings, evacuation=evacuation).run()
