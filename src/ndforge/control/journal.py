"""The journal of unfinished operations, kept in the scale set's tags."""

import json
from collections.abc import Mapping
from itertools import count, takewhile

from ndforge.control.inventory import Inventory
from ndforge.control.ports import Azure, JournalEntry
from ndforge.errors import NdforgeError

FORMAT = 1
TAG = "ndforge-unfinished-"  # then the operation, and the number of the part

_VALUE_LENGTH = 256  # Azure's limit
_PARTS = 12  # of the 50 tags that a resource may have


class TagJournal:
    def __init__(self, azure: Azure) -> None:
        self._azure = azure

    def find(self, inventory: Inventory, operation: str) -> JournalEntry | None:
        return _entry(operation, inventory.tags) if _key(operation, 1) in inventory.tags else None

    def write(self, entry: JournalEntry) -> None:
        """All parts are written in one call, so that no reader finds half of an entry."""
        note = {"format": FORMAT, "command": entry.command, "facts": entry.facts}
        # Spaces are escaped, as Azure may trim a tag's value.
        text = json.dumps(note, separators=(",", ":")).replace(" ", r"\u0020")
        parts = [text[at : at + _VALUE_LENGTH] for at in range(0, len(text), _VALUE_LENGTH)]
        if len(parts) > _PARTS:
            raise NdforgeError(
                f"this {entry.operation} is too large to note in the scale set's tags",
                fix="name fewer nodes at a time",
            )
        written = {_key(entry.operation, number): part for number, part in enumerate(parts, 1)}
        self._azure.set_tags(_erased(entry.operation) | written)

    def close(self, operation: str) -> None:
        self._azure.set_tags(_erased(operation))


def unfinished(inventory: Inventory) -> list[JournalEntry]:
    firsts = (key for key in sorted(inventory.tags) if key.startswith(TAG) and key.endswith("-1"))
    return [_entry(key.removeprefix(TAG).removesuffix("-1"), inventory.tags) for key in firsts]


def _key(operation: str, part: int) -> str:
    return f"{TAG}{operation}-{part}"


def _erased(operation: str) -> dict[str, str | None]:
    return {_key(operation, number + 1): None for number in range(_PARTS)}


def _entry(operation: str, tags: Mapping[str, str]) -> JournalEntry:
    keys = list(takewhile(tags.__contains__, (_key(operation, number) for number in count(1))))
    try:
        note = json.loads("".join(tags[key] for key in keys))
        if note["format"] == FORMAT and note["command"].isprintable():
            return JournalEntry(operation, note["command"], dict(note["facts"]))
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise NdforgeError(
        f"the scale set's tag {keys[0]} is damaged, or from a newer ndforge",
        fix=f"upgrade ndforge; or check the node count, and remove the tags {', '.join(keys)}",
    )
