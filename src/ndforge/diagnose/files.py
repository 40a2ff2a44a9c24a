"""From a file's bytes to its diagnosis."""

import gzip
import re
import zlib
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import IO

from ndforge.diagnose import paste, snapshot, stream
from ndforge.diagnose.expectations import Expectations
from ndforge.diagnose.logs import Logs
from ndforge.diagnose.report import Diagnosis, cut_off, unrecognised
from ndforge.errors import InputError
from ndforge_node.checks.outcomes import warned
from ndforge_node.findings import Finding, Status, worst

DOCUMENT_LIMIT_MB = 8  # past this, a file can only be a log
ARCHIVE_LIMIT_MB = 64  # packed, and unpacked

_GZIP_MAGIC = b"\x1f\x8b"
_TAR_MAGIC, _TAR_MAGIC_OFFSET = b"ustar", 257
_NEVER_IN_A_LOG = ("<nvidia_smi_log", "=NVSMI LOG=")


def diagnose(file: IO[bytes], expected: Expectations) -> Diagnosis:
    """Raises InputError for a file that is refused."""
    first = file.read(stream.BLOCK_BYTES)
    if first.startswith(_GZIP_MAGIC):
        packed = BytesIO(_bounded(first, file))
        try:
            file = BytesIO(_bounded(b"", gzip.GzipFile(fileobj=packed)))
        except (EOFError, gzip.BadGzipFile, zlib.error):
            return Diagnosis(["gzip"], [cut_off("archive", "it cannot be unpacked")])
        first = file.read(stream.BLOCK_BYTES)
    if first.startswith(_TAR_MAGIC, _TAR_MAGIC_OFFSET):
        return snapshot.replay(_bounded(first, file), expected)
    rest = iter(partial(file.read, stream.BLOCK_BYTES), b"")
    return _diagnose_text(stream.blocks(first, rest), expected)


def _diagnose_text(blocks: Iterator[str], expected: Expectations) -> Diagnosis:
    diagnosis = Diagnosis()
    with Logs() as logs:
        text = _whole_if_short(blocks, logs)
        if text is None:
            for block in blocks:
                logs.read(block)
        logs.judge(diagnosis, expected)
    if text:
        paste.judge(text, diagnosis, expected, logs.ranks)
    if worst(diagnosis.findings) is Status.PASS:
        tail = "".join(logs.last_blocks)
        is_log = set(diagnosis.kinds) <= {"kernel log", "NCCL log"}
        diagnosis.findings += _judge_ending(tail, is_log=is_log)
    if not diagnosis.findings:
        empty = text is not None and not text.strip()
        finding = unrecognised("file", "it is empty") if empty else unrecognised("file")
        diagnosis.findings.append(finding)
    return diagnosis


def _whole_if_short(blocks: Iterator[str], logs: Logs) -> str | None:
    """Read up to the limit into `logs`, and return the text if that was all of it."""
    held, size = [], 0
    for block in blocks:
        held.append(block)
        size += len(block)
        if size > DOCUMENT_LIMIT_MB * 1_000_000:
            break
    else:
        for block in held:
            logs.read(block, thoroughly=True)
        return "".join(held)
    start = held[0]
    if start.lstrip().startswith("<?xml") or any(sign in start for sign in _NEVER_IN_A_LOG):
        raise InputError(
            f"it is larger than {DOCUMENT_LIMIT_MB} MB, the limit for anything but a log",
            fix="give each node's output as a file of its own",
        )
    for block in held:
        logs.read(block)
    return None


def _bounded(first: bytes, file: IO[bytes] | gzip.GzipFile) -> bytes:
    limit = ARCHIVE_LIMIT_MB * 1_000_000
    content = first + file.read(limit + 1 - len(first))
    if len(content) > limit:
        raise InputError(
            f"it holds more than {ARCHIVE_LIMIT_MB} MB, the limit for an archive",
            fix="a snapshot is far smaller; for a log, use `zcat FILE | ndforge diagnose -`",
        )
    return content


def _judge_ending(tail: str, *, is_log: bool) -> Iterator[Finding]:
    """Tell whether a file was cut off within its last line.

    A missing line end proves nothing, as a whole paste often has none either. But tools repeat
    themselves, so the earlier lines show how a whole one ends.
    """
    if tail.endswith("\n"):
        return
    lines = (stream.unlabel(line)[1].rstrip() for line in tail.split("\n"))
    *earlier, last = (re.sub(r"\d+", "0", line) for line in lines)
    if last.strip() in ("", "#", "}", "]") or last in earlier:
        return
    if any(line.startswith(last) for line in earlier):
        yield cut_off("file", "it ends in the middle of a line")
    elif is_log and not any(line.endswith(f" {last.split()[-1]}") for line in earlier):
        message = "its last line has no line end, so it may be cut off"
        yield warned("cut-off", "file", message, "check that it is whole")
