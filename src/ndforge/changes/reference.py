"""Fill in the column "A change" of the manual's tables of keys. `make docs` runs this."""

import re
import sys
from pathlib import Path

from ndforge.spec import ClusterSpec
from ndforge.spec.aks import AksPoolSpec, AksSpec
from ndforge.spec.fields import Model
from ndforge.spec.on_change import declared

# By the heading of a table's first column.
MODELS: dict[str, type[Model]] = {
    "Key": ClusterSpec,
    "Key of the stack": AksSpec,
    "Key of a pool": AksPoolSpec,
}
TABLE = re.compile(r"(?m)^(\| ([^|]+) \|.*\| A change \|\n.*\n)((?:\|.*\n)+)")


def updated(page: str) -> str:
    return TABLE.sub(lambda table: table[1] + _rows(table[2], table[3]), page)


def _rows(heading: str, rows: str) -> str:
    lines = []
    for row in rows.splitlines():
        keys = re.findall(r"`(\w+)`", row.split("|")[1])
        changes = (change for key, change in declared(MODELS[heading]) if key in keys)
        words = dict.fromkeys(f"{each.effect.value} {each.when}".strip() for each in changes)
        lines.append(f"{row.rsplit('|', 2)[0]}| {'; '.join(words)} |\n")
    return "".join(lines)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        path.write_text(updated(path.read_text(encoding="utf-8")), encoding="utf-8")
