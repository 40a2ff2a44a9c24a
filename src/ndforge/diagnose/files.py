"""From a file's bytes to its diagnosis."""

import gzip
import zlib
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import IO

from ndforge.diagnose import paste, snapshot, stream, truncation
from ndforge.diagnose.expectations import Expectations
from ndforge.diagnose.logs import Logs
from ndforge.diagnose.report import Diagnosis, cut_off, unrecognised
from ndforge.errors import InputError
from ndforge_node.findings import Status, worst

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
        diagnosis.findings += truncation.judge(tail, is_log=is_log)
    if not diagnosis.findings:
        empty = text is not None and not text.strip()
        diagnosis.findings.append(
            unrecognised("file", "it is empty") if empty else unrecognised("file")
        )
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
