"""Directories to push, and pushes that die at a chosen point."""

import itertools
import os
import random
import signal
import sys
import threading
from typing import NamedTuple

import ndforge_node.commands.checkpoint  # noqa: F401 (once, and not in every fork)
from ndforge_node import cli

ODD_NAMES = ["a b/c d", "100%25", "#1", "*", "what?", "größe/模型", "dot.", "back\\slash", "a\nb"]
ODD_NAMES += ["-x", "a;b", os.fsdecode(b"\xff"), "disk.vhd", ".metadata", "n" * 230]

_DISK_CALLS = ("open", "write", "sendfile", "fsync", "link", "unlink", "mkdir", "rmdir", "chmod")
_DISK_CALLS += ("close", "listdir", "scandir", "symlink")
_BLOB_CALLS = ("sendall", "recv_into")


class Result(NamedTuple):
    code: int
    out: str
    err: str


def files_of(name, shard=0, seed=""):
    """Content that differs for each name, shard and seed, so that a mix-up shows."""
    data = random.Random(f"{name} {shard} {seed}").randbytes
    return {f"rank-{shard}.pt": data(5000), f"state/{shard}.json": data(100)}


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def flipped(content, position=0):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


def fork(argv, prepare=lambda: None):
    """Run the agent in a process group of its own. A fork is 50 times quicker than a start."""
    pid = os.fork()
    if pid:
        return pid
    code = 99
    try:
        os.setpgid(0, 0)
        prepare()
        code = cli.main([str(word) for word in argv])
    finally:
        os._exit(code)


def wait(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def at_call(number, action, calls=_DISK_CALLS):
    """For `fork`: act just before the process makes this many of these calls, in any thread."""
    count = itertools.count(1)

    def watch(frame, event, function):
        if event == "c_call" and function.__name__ in calls and next(count) == number:
            action()

    def prepare():
        threading.setprofile(watch)
        sys.setprofile(watch)

    return prepare


def die():
    os.killpg(0, signal.SIGKILL)


def die_at_request(number):
    """Before a request to Blob storage is sent, or between that and its reply."""
    return at_call(number, die, _BLOB_CALLS)
