"""The one seam between the agent and its machine: commands, /proc, /sys and time."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO

# ROCm's tools are on no service's PATH, and sbin is not on every user's.
_MORE_TOOL_DIRS = ("/usr/sbin", "/sbin", "/opt/rocm/bin")


class ToolError(Exception):
    """A command gave no usable answer. The message names it and says why."""


class ToolMissingError(ToolError):
    pass


class ToolHungError(ToolError):
    pass


class ToolExitError(ToolError):
    def __init__(self, tool: str, code: int, output: str, printed: str = "") -> None:
        self.code = code
        self.everything = printed + output
        self.output = " ".join(output.split())[:200]
        super().__init__(f"{tool} exited with {code}: {self.output or 'no output'}")


def _nameless_file() -> IO[bytes]:
    """In memory where that can be, so that a full disk blinds neither the gate nor its alerts."""
    if sys.platform == "linux":
        return os.fdopen(os.memfd_create("ndforge"), "w+b")
    return tempfile.TemporaryFile()


def replace_file(path: Path, text: str, mode: int = 0o644) -> None:
    """A reader sees the old file or the new one, even after a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.touch(0o600)
        with draft.open("w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


class Host:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root

    def run(self, *argv: str, timeout: float, env: Mapping[str, str] | None = None) -> str:
        """A successful command's output. Anything else raises a ToolError."""
        search_path = os.pathsep.join([*os.get_exec_path(), *_MORE_TOOL_DIRS])
        # Files, not pipes: a process stuck in a driver would hold a pipe open for ever.
        with _nameless_file() as stdout, _nameless_file() as stderr:
            try:
                process = subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    env={**os.environ, "PATH": search_path, "LC_ALL": "C", **(env or {})},
                    start_new_session=True,
                )
            except OSError as error:
                raise ToolMissingError(f"cannot run {argv[0]}: {error.strerror}") from None
            try:
                code = process.wait(timeout)
            except subprocess.TimeoutExpired:
                with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait(1)
                raise ToolHungError(f"{argv[0]} did not answer in {timeout:g} s") from None
            stdout.seek(0)
            stderr.seek(0)
            output, complaint = (file.read().decode(errors="replace") for file in (stdout, stderr))
        if code != 0:
            raise ToolExitError(argv[0], code, complaint or output, output if complaint else "")
        return output

    def read(self, path: str) -> str | None:
        """A file's text without its padding, or None if it cannot be read."""
        try:
            return self._locate(path).read_text(errors="replace").strip()
        except OSError:
            return None

    def exists(self, path: str) -> bool:
        return self._locate(path).exists()

    def save(self, path: str, text: str, mode: int = 0o644) -> bool:
        """Give a file this text, atomically. True if that changed it."""
        if self.read(path) == text.strip():
            return False
        replace_file(self._locate(path), text, mode)
        return True

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(entry.name for entry in self._locate(folder).iterdir())
        except OSError:
            return []

    def boot_id(self) -> str | None:
        return self.read("/proc/sys/kernel/random/boot_id")

    def uptime(self) -> float:
        """Seconds since boot. Unlike the wall clock, it is never stepped."""
        return time.clock_gettime(time.CLOCK_MONOTONIC)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def _locate(self, path: str) -> Path:
        return self._root / path.lstrip("/")
