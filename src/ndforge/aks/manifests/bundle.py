"""The agent's code as a ConfigMap: one zip file, which a stock Python runs as it is."""

import base64
import functools
import hashlib
import io
import re
import zipfile
from collections.abc import Iterator
from importlib import resources

from ndforge.aks.manifests.documents import Document, Json, document
from ndforge.machine.stripping import strip_source

_NAME = "ndforge-agent"
_FOLDER = "/opt/ndforge"
_FILE = "agent.zip"
_MAIN = "from ndforge_node.kubernetes.cli import main\nraise SystemExit(main())\n"
_IMPORT = re.compile(r"from (ndforge_node[\w.]*) import (.*)")  # one line each, once stripped

COMMAND = ("python3", "-I", "-u", f"{_FOLDER}/{_FILE}")
VOLUME: Json = {"name": _NAME, "configMap": {"name": _NAME}}
MOUNT: Json = {"name": _NAME, "mountPath": _FOLDER, "readOnly": True}


def config_map(namespace: str | None) -> Document:
    data = {_FILE: base64.b64encode(zipped_agent()).decode()}
    return document("v1", "ConfigMap", _NAME, namespace=namespace, binaryData=data)


def checksum() -> str:
    return hashlib.sha256(zipped_agent()).hexdigest()


@functools.cache
def zipped_agent() -> bytes:
    """Not compressed, as one zlib's output differs from another's."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, source in sorted(_needed_sources().items()):
            member = zipfile.ZipInfo(path)
            member.create_system = 3  # Unix, wherever this runs
            archive.writestr(member, source)
    return buffer.getvalue()


def _needed_sources() -> dict[str, str]:
    sources = {"__main__.py": _MAIN}
    unread = [_MAIN]
    while unread:
        for path in _imported_paths(unread.pop()):
            file = resources.files("ndforge_node").joinpath(path.partition("/")[2])
            if path not in sources and file.is_file():
                sources[path] = strip_source(file.read_text(encoding="utf-8"))
                unread.append(sources[path])
    return sources


def _imported_paths(source: str) -> Iterator[str]:
    """Each file that an import might load: a name may be a module, a package or neither."""
    for module, names in _IMPORT.findall(source):
        for name in re.findall(r"\w+", names):
            parts = [*module.split("."), name]
            for depth in range(1, len(parts) + 1):
                yield "/".join([*parts[:depth], "__init__.py"])
                if depth > 1:
                    yield "/".join(parts[:depth]) + ".py"
