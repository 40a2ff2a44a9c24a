"""Bulk copies to and from Blob storage."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from pathlib import Path

from ndforge_node.storage.base import DataError, HttpStatusError, StorageError


def copy(source: str, target: str, *flags: str, sign_in: bool) -> None:
    """Copy what the source folder holds into the target folder."""
    # Left alone, azcopy keeps a log and a plan of every run in the shared home.
    with tempfile.TemporaryDirectory(prefix="ndforge-") as home:
        env = {**os.environ, "HOME": home}
        env.update(AZCOPY_LOG_LOCATION=home, AZCOPY_JOB_PLAN_LOCATION=home)
        # Its temporary names make long ones too long. A half-written file shows by its time.
        env["AZCOPY_DOWNLOAD_TO_TEMP_PATH"] = "false"
        # Its buffer would fill up to 0.5 GB a core, next to a trainer that needs the memory.
        # This gives 96 cores the 6 GB that azcopy's source calls enough for 10 Gb/s.
        # Much below the floor, too few 8 MiB blocks are in flight and it slows down.
        env.setdefault("AZCOPY_BUFFER_GB", str(max((os.cpu_count() or 0) / 16, 0.2)))
        if not sign_in:
            env.pop("AZCOPY_AUTO_LOGIN_TYPE", None)
        flags += ("--recursive", "--as-subdir=false", "--skip-version-check", "--log-level=ERROR")
        done = subprocess.run(
            ["azcopy", "copy", source, target, *flags],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=env,
        )
        if done.returncode:
            # Why a file failed is only in the log.
            logs = b"".join(log.read_bytes() for log in Path(home).glob("*.log"))
            said = re.sub(r"\?\S+", "", (logs + done.stdout).decode(errors="replace"))
            failure = re.search(r"\w+LOADFAILED.*", said)
            cause = " ".join((failure[0] if failure else said[-600:]).split())
            message = f"azcopy exited with {done.returncode}: {cause}"
            if "MD5 hash of the data" in cause:
                raise DataError(message)
            # azcopy retries outages itself, but not a role that has yet to take effect.
            if re.search(r"\b403 ", cause):
                raise HttpStatusError(403, message)
            raise StorageError(message)
