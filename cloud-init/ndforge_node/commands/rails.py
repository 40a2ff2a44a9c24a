"""`ndforge-node rails`"""

from __future__ import annotations

import argparse
import itertools
import json
import sys
from dataclasses import asdict

from ndforge_node import rails
from ndforge_node.checks import infiniband
from ndforge_node.commands import common
from ndforge_node.findings import Status
from ndforge_node.host import Host

_CLEAR_SCREEN = "\x1b[H\x1b[J"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_number(parser, "--interval", "seconds between readings (%(default)s)", 1)
    common.add_number(parser, "--count", "readings (until Ctrl-C in a terminal, else one)")
    common.add_json(parser)


def run(args: argparse.Namespace, host: Host) -> int:
    before, then = infiniband.gather(host), host.uptime()
    if not before:
        print(f"There is no InfiniBand port in {infiniband.SYSFS}.", file=sys.stderr)
        return Status.UNKNOWN.exit_code
    live = sys.stdout.isatty() and not args.json
    for _ in itertools.count() if live and not args.count else range(args.count or 1):
        host.sleep(args.interval or 1)
        after, now = infiniband.gather(host), host.uptime()
        measured = rails.measure(before, after, now - then)
        text = (
            json.dumps({"rails": list(map(asdict, measured))})
            if args.json
            else rails.render(measured)
        )
        print(_CLEAR_SCREEN + text if live else text, flush=True)
        before, then = after, now
    return 0
