"""What `checkpoint` and `stage` share: opening storage, and their exit codes."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from ndforge_node.commands import common
from ndforge_node.errors import UsageError
from ndforge_node.host import Host
from ndforge_node.imds import DEFAULT_URL
from ndforge_node.storage.base import DataError, Storage
from ndforge_node.storage.blob import Blob, Identity
from ndforge_node.storage.directory import Directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--imds", default=DEFAULT_URL, metavar="URL", help="(%(default)s)")
    common.add_number(parser, "--wait", "seconds to wait for storage to answer")


def run(
    action: Callable[[argparse.Namespace, Storage], None], args: argparse.Namespace, host: Host
) -> int:
    try:
        action(args, _open(args, host))
    except UsageError:
        raise
    except DataError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Exception as error:
        # Even a bug must not exit with 1, or a job would take it for "no checkpoint".
        fix = "check the address, the right to use it and the free space, then try again"
        print(f"error: {error}\n  fix: {fix}", file=sys.stderr)
        return 3
    return 0


def _open(args: argparse.Namespace, host: Host) -> Storage:
    if "://" in args.storage:
        return Blob(args.storage, Identity(args.imds), host, args.wait)
    # An unset variable, or a URL without its scheme, must not become a folder on the OS disk.
    if not args.storage or "?" in args.storage or ".blob.core." in args.storage:
        raise UsageError("the storage is not a URL or a directory", fix="write it as https://...")
    storage = Directory(Path(args.storage))
    if "dir" in args:
        ours, theirs = sorted([args.dir, Path(storage.location)])
        if theirs.is_relative_to(ours):
            raise UsageError(f"{theirs} is inside {ours}", fix="keep the two apart")
    return storage


def resolved(text: str) -> Path:
    # The message leaves the text out, as a URL in the wrong place may hold a SAS.
    if not text or "://" in text:
        raise argparse.ArgumentTypeError("this must be a local directory")
    return Path(text).resolve()
