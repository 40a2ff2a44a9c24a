"""Pack the agent, as it is written, into bundles: zip files that Python can run."""

import bz2
import functools
import gzip
import hashlib
import io
import shlex
import zipfile
from collections.abc import Mapping
from pathlib import Path

import ndforge_node
from ndforge_node import install

# Custom data has no room for these, and scratch, the gate and the watcher need none of them.
_NOT_IN_THE_CORE = (
    *("checkpoint/", "jobs/", "kubernetes/", "monitoring/", "setup/", "slurm/", "storage/"),
    *("rails.py", "revoke.py", "snapshot.py", "staging.py", "sync.py"),
    *("commands/checkpoint.py", "commands/rails.py", "commands/run.py", "commands/slurm.py"),
    *("commands/snapshot.py", "commands/stage.py", "commands/transfer.py", "commands/metrics.py"),
)
_SHIPPED_SUFFIXES = (".py", ".service", ".timer", ".yml")
_RELEASE = install.RELEASE_FILE.name
_TO_ZIP = """\
import bz2, runpy, sys, tempfile, zipfile
def to_zip(path):
    parts = iter(bz2.decompress(sys.stdin.buffer.read()).split(bytes(1)))
    with zipfile.ZipFile(path, "w") as archive:
        for name in parts:
            archive.writestr(name.decode(), next(parts))
"""
_RUN = """\
with tempfile.NamedTemporaryFile() as bundle:
    to_zip(bundle.name)
    runpy.run_path(bundle.name, run_name="__main__")
"""
# Shell commands that read a packed bundle from stdin. The second saves it to its argument.
RUN_BUNDLE = shlex.join(["/usr/bin/python3", "-IS", "-c", _TO_ZIP + _RUN])
SAVE_BUNDLE = shlex.join(["/usr/bin/python3", "-IS", "-c", _TO_ZIP + "to_zip(sys.argv[1])"])


@functools.cache
def agent_files() -> Mapping[str, bytes]:
    """By their path inside the package."""
    package = Path(ndforge_node.__file__).parent
    files = (file for file in package.rglob("*") if file.suffix in _SHIPPED_SUFFIXES)
    return dict(sorted((file.relative_to(package).as_posix(), file.read_bytes()) for file in files))


@functools.cache
def agent_release() -> str:
    """A digest of the source. One of a bundle could differ between versions of Python."""
    parts = (part for name, text in agent_files().items() for part in (name.encode(), text))
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]


@functools.cache
def core() -> bytes:
    """For custom data: what keeps a node safe if nothing else arrives."""
    files = _core_files() | {_RELEASE: f"{agent_release()}{install.CORE_ONLY}".encode()}
    return _packed(files, _entry_point("install", "first_boot"))


@functools.cache
def rest() -> bytes:
    """For the extension: all that the core lacks."""
    files = {name: text for name, text in _whole().items() if name not in _core_files()}
    return _packed(files, {})


def for_sync(beside: Mapping[str, bytes]) -> bytes:
    return _packed(_whole(), _entry_point("sync", "main") | dict(beside))


@functools.cache
def for_kubernetes() -> bytes:
    """A pod runs this in place, as its filesystem is read-only."""
    own = {name: text for name, text in agent_files().items() if name.startswith("kubernetes/")}
    return _zip(_core_files() | own, _entry_point("kubernetes.cli", "main"))


def _whole() -> dict[str, bytes]:
    return {**agent_files(), _RELEASE: agent_release().encode()}


def _core_files() -> dict[str, bytes]:
    return {n: text for n, text in agent_files().items() if not n.startswith(_NOT_IN_THE_CORE)}


def _entry_point(module: str, function: str) -> dict[str, bytes]:
    program = f"from ndforge_node.{module} import {function}\nraise SystemExit({function}())\n"
    return {"__main__.py": program.encode()}


def packed(members: Mapping[str, bytes]) -> bytes:
    """Names and texts with NULs between them, of which `RUN_BUNDLE` makes the zip file.

    A zip file's headers would add 4%, and on this much Python xz is 6% larger than bzip2.
    """
    parts = (name.encode() + b"\0" + text for name, text in sorted(members.items()))
    return bz2.compress(b"\0".join(parts))


def gzipped(text: str) -> bytes:
    # Not gzip.compress: the OS byte in its header differs between Python versions.
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", mtime=0) as file:
        file.write(text.encode())
    return buffer.getvalue()


def _members(package: Mapping[str, bytes], beside: Mapping[str, bytes]) -> dict[str, bytes]:
    return {**beside, **{f"ndforge_node/{name}": text for name, text in package.items()}}


def _packed(package: Mapping[str, bytes], beside: Mapping[str, bytes]) -> bytes:
    return packed(_members(package, beside))


def _zip(package: Mapping[str, bytes], beside: Mapping[str, bytes]) -> bytes:
    """It holds no time, owner or file order of this machine."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted(_members(package, beside).items()):
            member = zipfile.ZipInfo(name)
            member.create_system = 3  # Unix, wherever this runs
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
