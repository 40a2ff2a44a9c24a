"""A shard as a local directory."""

from __future__ import annotations

import hashlib
import stat
from collections.abc import Iterator
from pathlib import Path

from ndforge_node.checkpoint.manifest import Entry
from ndforge_node.errors import UsageError
from ndforge_node.storage.base import in_parallel
from ndforge_node.storage.local import stays_inside


def survey(root: Path) -> dict[str, Entry]:
    """List the files unread. In place of a checksum, each has a stamp that a write changes."""
    return dict(_entries(root, ""))


def with_checksums(root: Path, entries: dict[str, Entry]) -> dict[str, Entry]:
    def checked(path: str) -> tuple[str, Entry]:
        entry = entries[path]
        return path, entry._replace(content=_sha256(root / path)) if entry.kind == "file" else entry

    return dict(in_parallel(checked, entries))


def _entries(folder: Path, prefix: str) -> Iterator[tuple[str, Entry]]:
    for path in sorted(folder.iterdir()):
        name = prefix + path.name
        if path.is_symlink() and stays_inside(str(path.readlink())):
            yield name, Entry("link", content=str(path.readlink()))
        elif path.is_file():
            # Also a link that leads elsewhere: what it points to may not outlive the node.
            status = path.stat()
            stamp = f"{status.st_ino} {status.st_mtime_ns}"
            yield name, Entry("file", status.st_size, status.st_mode & 0o777, stamp)
        elif stat.S_ISDIR(path.lstat().st_mode):
            yield name, Entry("folder")
            yield from _entries(path, f"{name}/")
        else:
            raise UsageError(
                f"{path} is not a file, a folder or a link that can be kept", fix="move it away"
            )


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
