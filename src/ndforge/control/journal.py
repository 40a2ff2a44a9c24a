"""A note of each unfinished operation, in the scale set's tags, so that anyone can finish it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import TYPE_CHECKING, Any

from ndforge.control.inventory import Inventory
from ndforge.errors import NdforgeError

if TYPE_CHECKING:
    from ndforge.operate.fleet import Fleet

FORMAT = 1
TAG = "ndforge-unfinished-"  # then the operation, and the number of the part

_VALUE_LENGTH = 256  # Azure's limit
_PARTS = 12  # of the 50 tags that a resource may have


@dataclass(frozen=True)
class Entry:
    operation: str  # one word, such as `resize`; there is at most one entry for each
    command: str  # what finishes it, without the flags that name the cluster
    facts: Mapping[str, Any] = field(default_factory=dict)  # any JSON; keep it small


def unfinished(inventory: Inventory) -> list[Entry]:
    firsts = (key for key in sorted(inventory.tags) if key.startswith(TAG) and key.endswith("-1"))
    return [_entry(key.removeprefix(TAG).removesuffix("-1"), inventory.tags) for key in firsts]


def find(inventory: Inventory, operation: str) -> Entry | None:
    return _entry(operation, inventory.tags) if _key(operation, 1) in inventory.tags else None


def refuse_while(inventory: Inventory, *operations: str) -> None:
    for entry in filter(None, (find(inventory, operation) for operation in operations)):
        raise NdforgeError(
            f"an earlier `{entry.operation}` is still running, or was cut off",
            fix=f"wait for it, or finish it first: {entry.command}",
        )


def write(fleet: "Fleet", entry: Entry) -> None:
    """In one call, so that no reader finds half of it."""
    note = {"format": FORMAT, "command": entry.command, "facts": entry.facts}
    text = json.dumps(note, separators=(",", ":")).replace(" ", r"\u0020")  # a tag may be trimmed
    parts = [text[start : start + _VALUE_LENGTH] for start in range(0, len(text), _VALUE_LENGTH)]
    if len(parts) > _PARTS:
        raise NdforgeError(
            f"this {entry.operation} is too large to note in the scale set's tags",
            fix="name fewer nodes at a time",
        )
    written = {_key(entry.operation, number): part for number, part in enumerate(parts, 1)}
    fleet.set_tags(_erased(entry.operation) | written)


def close(fleet: "Fleet", operation: str) -> None:
    fleet.set_tags(_erased(operation))


def _key(operation: str, part: int) -> str:
    return f"{TAG}{operation}-{part}"


def _erased(operation: str) -> dict[str, str | None]:
    return {_key(operation, number + 1): None for number in range(_PARTS)}


def _entry(operation: str, tags: Mapping[str, str]) -> Entry:
    keys = list(takewhile(tags.__contains__, (_key(operation, number) for number in count(1))))
    try:
        note = json.loads("".join(tags[key] for key in keys))
        if note["format"] == FORMAT and note["command"].isprintable():
            return Entry(operation, note["command"], dict(note["facts"]))
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise NdforgeError(
        f"the scale set's tag {keys[0]} is damaged, or from a newer ndforge",
        fix=f"upgrade ndforge; or check the node count, and remove the tags {', '.join(keys)}",
    )
