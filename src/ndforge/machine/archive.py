"""Pack the agent small enough to travel inside custom data."""

import bz2
import functools
import hashlib
import io
import tarfile
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable

from ndforge.machine.stripping import strip_source

_PACKAGE = "ndforge_node"
_SHIPPED_SUFFIXES = (".py", ".service", ".timer")
_KUBERNETES_ONLY = f"{_PACKAGE}/kubernetes"
RELEASE_FILE = f"{_PACKAGE}/release"


@functools.cache
def agent_release() -> str:
    """A digest of the source. One of the archive could differ between versions of Python."""
    files = sorted(_shipped_files(resources.files(_PACKAGE), _PACKAGE))
    return hashlib.sha256("\0".join(map("\0".join, files)).encode()).hexdigest()[:12]


@functools.cache
def packed_agent() -> bytes:
    """The agent's package as a .tar.bz2 with no owner, time or file order of this machine."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        sources = _shipped_files(resources.files(_PACKAGE), _PACKAGE)
        for name, text in sorted([*sources, (RELEASE_FILE, agent_release())]):
            content = (strip_source(text) if name.endswith(".py") else _uncommented(text)).encode()
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return bz2.compress(buffer.getvalue())  # on this much Python, 6% under xz


def _uncommented(unit: str) -> str:
    return "".join(line for line in unit.splitlines(keepends=True) if not line.startswith("#"))


def _shipped_files(folder: Traversable, prefix: str) -> Iterator[tuple[str, str]]:
    for entry in folder.iterdir():
        name = f"{prefix}/{entry.name}"
        if name == _KUBERNETES_ONLY:
            continue
        if entry.is_dir():
            yield from _shipped_files(entry, name)
        elif name.endswith(_SHIPPED_SUFFIXES):
            yield name, entry.read_text(encoding="utf-8")
