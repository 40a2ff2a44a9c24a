"""JSON files that carry a format version and are replaced atomically."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from ndforge_node.host import Host, replace_file

log = logging.getLogger(__name__)
T = TypeVar("T")

# Adding a key keeps the format. Changing or removing one raises it.
FORMAT = 1


def dumps(content: Mapping[str, object]) -> str:
    return json.dumps({"format": FORMAT, **content}, indent=2) + "\n"


def write(path: Path, content: Mapping[str, object]) -> None:
    replace_file(path, dumps(content))


def read(path: Path) -> dict[str, Any]:
    """Raises OSError if the file cannot be read, ValueError if it is not in our format."""
    content = json.loads(path.read_bytes())
    if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
        raise ValueError(f"it is not in format {FORMAT}")
    return content


def build(dataclass: type[T], content: Mapping[str, Any]) -> T:
    """Make a dataclass from stored keys, leaving out any that a later release has added."""
    known = {field.name for field in fields(dataclass)}  # type: ignore[arg-type]
    if unknown := sorted(set(content) - known):
        log.warning("ignoring settings that this agent does not know: %s", ", ".join(unknown))
    return dataclass(**{key: content[key] for key in content if key in known})


def write_stamped(path: Path, content: Mapping[str, object], host: Host) -> None:
    """Write something that holds only for a while, and never beyond this boot."""
    write(path, {"boot_id": host.boot_id(), "uptime": host.uptime(), **content})


def read_fresh(path: Path, host: Host, max_age: float = math.inf) -> dict[str, Any] | None:
    """What `write_stamped` wrote, unless it is unreadable, too old or from another boot."""
    try:
        content = read(path)
        age = host.uptime() - content["uptime"]
        same_boot = content["boot_id"] is not None and content["boot_id"] == host.boot_id()
    except (KeyError, OSError, TypeError, ValueError):
        return None
    return content if same_boot and 0 <= age <= max_age else None
