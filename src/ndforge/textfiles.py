"""Users' text files, read as people save them: any line ending, and perhaps a byte-order mark."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from ndforge.errors import InputError

MEGABYTE = 1_000_000


def encoding_of(data: bytes) -> str:
    """The codec for UTF-8, or for UTF-16 (PowerShell's default), which also handles the mark."""
    return json.detect_encoding(data)  # its rule holds for any text that starts with ASCII


def decode(data: bytes, source: str = "the input", *, lossy: bool = False) -> str:
    """The text, with `\\n` endings.

    Bytes of a legacy code page are refused, as nothing says which one it is. `lossy` turns them
    into U+FFFD instead, for a caller that uses only the ASCII in the text.
    """
    try:
        text = data.decode(encoding_of(data), "replace" if lossy else "strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"line {line} of {source} is neither UTF-8 nor UTF-16",
            fix="save the file as UTF-8",
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def named_file(given: str, base: Path) -> Path:
    """The file that a setting names. `~` is expanded, and a relative path starts at `base`."""
    # Unlike pathlib's, these two raise on no text, however odd.
    path = base / os.path.expanduser(given.replace("\0", ""))  # noqa: PTH111
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"there is no file {str(path)[:200]}", fix="give its path, or its text")
    return path


def read_text(path: Path, *, limit_mb: int = 1, lossy: bool = False) -> str:
    limit = limit_mb * MEGABYTE
    try:
        # A pipe has no size, so the read is bounded too.
        oversized = path.stat().st_size > limit
        with path.open("rb") as file:
            data = b"" if oversized else file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", fix="check the path") from None
    if oversized or len(data) > limit:
        raise InputError(
            f"{path} is larger than the limit of {limit_mb} MB",
            fix="check that it is the right file",
        )
    return decode(data, str(path), lossy=lossy)


def overwrite(file: Path, content: Iterable[bytes]) -> None:
    """A write that fails leaves the old file. Its mode stays, and so does a link to it."""
    path = Path(os.path.realpath(file))
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".ndforge-") as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as stream:
                stream.writelines(content)
                stream.flush()
                os.fsync(stream.fileno())
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
    except OSError as error:
        fix = "check that its folder exists, and that you can write there"
        raise InputError(f"cannot write {file}: {error.strerror}", fix=fix) from None
