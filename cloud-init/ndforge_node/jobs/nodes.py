"""Run a step of `steps.py` on every node of the job. Requests and replies are lines of JSON."""

from __future__ import annotations

import contextlib
import json
import subprocess
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ndforge_node.errors import UsageError
from ndforge_node.storage.base import DataError, StorageError

ERRORS: dict[str, Callable[[str, str], Exception]] = {
    "usage": lambda cause, fix: UsageError(cause, fix=fix),
    "data": lambda cause, _: DataError(cause),
    "storage": lambda cause, _: StorageError(cause),
}


class NodeError(Exception):
    """A node gave no answer."""


class Nodes:
    """Node rank 0 is the one that runs the runner, so that rank 0's files are within its reach."""

    def __init__(self, count: int, name: str) -> None:
        self.count = count
        self.first = 0  # Slurm's number of that node
        found = self.call("address")
        self.first = [each["name"] for each in found].index(name)
        self.address = found[self.first]["address"]

    def srun(self, *arguments: str) -> list[str]:
        counts = (f"--nodes={self.count}", f"--ntasks={self.count}", "--ntasks-per-node=1")
        return ["srun", "--overlap", "--cpu-bind=none", "--kill-on-bad-exit", *counts, *arguments]

    def call(
        self, step: str, then: Callable[[list[Any]], object] | None = None, **arguments: object
    ) -> list[Any]:
        """The replies by node rank. `then` answers them, which reaches all nodes in one moment."""
        with self._start() as srun:
            assert srun.stdin and srun.stdout
            try:
                print(self._request(step, arguments), file=srun.stdin, flush=True)
                lines = [srun.stdout.readline() for _ in range(self.count)]
                replies = sorted(map(json.loads, lines), key=lambda reply: reply["rank"])
                results = [reply.get("result") for reply in replies]
                if then and not any("error" in reply for reply in replies):
                    print(json.dumps(then(results)), file=srun.stdin, flush=True)
            except (BrokenPipeError, ValueError):
                srun.terminate()
                raise NodeError(f"not every node answered the step `{step}`") from None
        for kind, error in ERRORS.items():
            for reply in replies:
                if reply.get("error") == kind:
                    raise error(f"{reply['name']}: {reply['cause']}", reply["fix"])
        return results

    @contextlib.contextmanager
    def stream(
        self, step: str, seconds: float | None = None, **arguments: object
    ) -> Iterator[Iterator[tuple[str, Any]]]:
        """Each item that the step yields, with its node's name. A node may fail to give any."""
        # srun would tell the job's log that it was cut off.
        with contextlib.suppress(BrokenPipeError), self._start(subprocess.DEVNULL) as srun:
            assert srun.stdin and srun.stdout
            timer = threading.Timer(seconds or threading.TIMEOUT_MAX, srun.terminate)
            timer.daemon = True
            timer.start()
            try:
                with contextlib.suppress(BrokenPipeError):
                    print(self._request(step, arguments), file=srun.stdin, flush=True)
                yield _items(srun.stdout)
            finally:
                timer.cancel()
                srun.terminate()

    def gather(self, step: str, seconds: float, **arguments: object) -> list[tuple[str, Any]]:
        found: list[tuple[str, Any]] = []
        with self.stream(step, seconds, **arguments) as items:
            found += items
        return found

    def _start(self, stderr: int | None = None) -> subprocess.Popen[str]:
        command, pipe = self.srun("ndforge-node", "run", "--on-node"), subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=stderr, text=True)

    def _request(self, step: str, arguments: object) -> str:
        place = {"first": self.first, "count": self.count}
        return json.dumps({"step": step, **place, "arguments": arguments})


def _items(lines: Iterator[str]) -> Iterator[tuple[str, Any]]:
    for line in lines:
        with contextlib.suppress(KeyError, ValueError):
            reply = json.loads(line)
            yield reply["name"], reply["item"]
