"""`ndforge-node health`"""

from __future__ import annotations

import argparse

from ndforge_node import verdict
from ndforge_node.commands import common
from ndforge_node.errors import UsageError
from ndforge_node.findings import worst
from ndforge_node.health import HealthServer
from ndforge_node.host import Host
from ndforge_node.settings import HEALTH_PORT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_state_dir(parser)
    common.add_number(parser, "--port", "on 127.0.0.1 (%(default)s)", HEALTH_PORT)


def run(args: argparse.Namespace, host: Host) -> int:
    try:
        server = HealthServer(args.port, lambda: worst(verdict.latest(args.state_dir, host)))
    except (OSError, OverflowError) as error:
        raise UsageError(
            f"cannot listen on port {args.port}: {error}", fix="free it, or pass another --port"
        ) from None
    with server:
        server.serve_forever()
    return 0
