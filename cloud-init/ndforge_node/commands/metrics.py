"""`ndforge-node metrics`"""

from __future__ import annotations

import argparse
import logging
import os
import sys
import threading
import time

from ndforge_node.commands import common, transfer
from ndforge_node.errors import UsageError
from ndforge_node.host import Host, ToolError
from ndforge_node.monitoring import AGENT_PORT, associations, server
from ndforge_node.notify import Notifier
from ndforge_node.setup.slurm_conf import ACCOUNTING_FILE
from ndforge_node.site import Accounting
from ndforge_node.storage.base import Storage

log = logging.getLogger(__name__)

_RECONCILE_SECONDS = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = "serve: answer Prometheus; keep: store stdin with the checkpoints, under --name"
    parser.add_argument("action", choices=("serve", "keep"), help=actions)
    parser.add_argument("--name", help="a path in the container")
    common.add_site(parser)
    transfer.add_arguments(parser)


def run(args: argparse.Namespace, host: Host) -> int:
    if args.action == "keep":
        args.storage = os.environ.get("NDFORGE_CHECKPOINT_URL", "")
        return transfer.run(_keep, args, host)
    site = common.site_of(args)
    if site.slurm is None:
        raise UsageError("this machine has no Slurm", fix="run this on a cluster's machine")
    if site.slurm.gres:
        server.server(("", AGENT_PORT), server.node_pages(host), None).serve_forever()
        return 0
    if site.accounting:
        threading.Thread(
            target=_admit_new_logins, args=[host, site.accounting], daemon=True
        ).start()
    notifier = (
        Notifier(host, site.monitoring.unsealed().notify_command) if site.monitoring else None
    )
    pages = server.head_pages(host, site) if site.monitoring else {}
    server.server(("127.0.0.1", AGENT_PORT), pages, notifier).serve_forever()
    return 0


def _keep(args: argparse.Namespace, storage: Storage) -> None:
    storage.create(args.name, sys.stdin.buffer.read())


def _admit_new_logins(host: Host, accounting: Accounting) -> None:
    while True:
        time.sleep(_RECONCILE_SECONDS)
        try:
            if host.read(str(ACCOUNTING_FILE)):
                associations.reconcile(host, accounting)
        except ToolError as error:
            log.warning("the accounts could not be brought up to date: %s", error)
