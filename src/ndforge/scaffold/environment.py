"""A project's Python environment: its own wheel of ndforge, and its `.venv`.

The wheel is packed from the installed files. Where those came from may be a path on one machine or
a private repository, and the bare name on a package index may be someone else's.
"""

import base64
import functools
import hashlib
import io
import re
import sys
import venv
import zipfile
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

from ndforge.textfiles import read_text

_VENDOR = "vendor"
_PACKAGES = ("ndforge", "ndforge_components", "ndforge_node", "ndforge_policies")
_OUR_LINE = re.compile(rf"\s*(ndforge\s*([@=<>~].*)?|\./{_VENDOR}/ndforge-.*)")
_WHEEL = "Wheel-Version: 1.0\nGenerator: ndforge\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def pin(folder: Path) -> Path:
    """Have `requirements.txt` install the ndforge that is running. Its other lines are kept."""
    name, content = _wheel()
    wheel, file = folder / _VENDOR / name, folder / "requirements.txt"
    wheel.parent.mkdir(parents=True, exist_ok=True)
    wheel.write_bytes(content)
    lines = read_text(file).splitlines() if file.exists() else []
    others = [line for line in lines if not _OUR_LINE.fullmatch(line)]
    file.write_text("\n".join([f"./{_VENDOR}/{wheel.name}", *others, ""]), encoding="utf-8")
    for older in set(wheel.parent.glob("ndforge-*.whl")) - {wheel}:
        older.unlink()
    return wheel


def link(folder: Path) -> None:
    """Unless it is there, point `.venv` at the Python that runs ndforge."""
    path = folder / ".venv"
    if path.exists():
        return
    path.unlink(missing_ok=True)  # a link that was copied from another machine
    if sys.prefix != sys.base_prefix:
        path.symlink_to(sys.prefix, target_is_directory=True)
    else:
        venv.create(path, system_site_packages=True, symlinks=True)


def link_in_clone(folder: Path) -> None:
    """git does not carry `.venv`. A project that ndforge did not write is left to make its own."""
    if any((folder / _VENDOR).glob("ndforge-*.whl")):
        link(folder)


@functools.cache
def _wheel() -> tuple[str, bytes]:
    """Its file's name, and its content."""
    installed, contents = distribution("ndforge"), _sources()
    # pip would skip a changed wheel of the same version.
    build = hashlib.sha256(_record(contents).encode()).hexdigest()[:8]
    version = f"{installed.version.partition('+')[0]}+g{build}"
    metadata = installed.read_text("METADATA") or ""
    info = f"ndforge-{version}.dist-info"
    texts = {
        "METADATA": re.sub("(?m)^Version: .*", f"Version: {version}", metadata, count=1),
        "WHEEL": _WHEEL,
        "entry_points.txt": installed.read_text("entry_points.txt") or "",
    }
    contents |= {f"{info}/{name}": text.encode() for name, text in texts.items()}
    contents[f"{info}/RECORD"] = f"{_record(contents)}{info}/RECORD,,\n".encode()
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in contents.items():
            entry = zipfile.ZipInfo(name)  # with no time, so that git sees no change
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return f"ndforge-{version}-py3-none-any.whl", wheel.getvalue()


def _sources() -> dict[str, bytes]:
    roots = (Path(spec.origin).parent for spec in map(find_spec, _PACKAGES) if spec and spec.origin)
    return {
        file.relative_to(root.parent).as_posix(): file.read_bytes()
        for root in roots
        for file in sorted(root.rglob("*"))
        if file.is_file() and file.suffix != ".pyc"
    }


def _record(contents: dict[str, bytes]) -> str:
    def digest(content: bytes) -> str:
        return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")

    return "".join(f"{name},sha256={digest(it)},{len(it)}\n" for name, it in contents.items())
