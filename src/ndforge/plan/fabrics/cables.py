"""What a cable list is made of.

Rows are put together as text, from pieces that many of them share: at 2,048 nodes that is several
times faster than building each link and formatting it.
"""

from typing import NamedTuple

from ndforge.plan.fabrics.hardware import TWIN_OSFP

BREAKOUT = "breakout"  # a switch cage to two adapters
TRUNK = "trunk"  # a switch cage to a switch cage: two links
FIBRE = "fibre"  # one link between transceivers, where a cage's two ports part ways
DAC, AOC, MPO = "DAC", "AOC", "MPO"
_NUMBERS = {"rail", "from_cage", "from_port", "to_cage", "to_port"}


class Link(NamedTuple):
    """One row of the cable list, from the lower tier to the upper. All numbers count from 1."""

    cable: str  # the two links of a breakout or a trunk share it
    fabric: str
    rail: int | None  # spines and cores serve every rail
    kind: str
    medium: str
    from_device: str
    from_rack: str
    from_cage: int  # on a host, the adapter
    from_port: int  # within the cage
    from_end: str
    to_device: str
    to_rack: str
    to_cage: int
    to_port: int
    to_end: str

    @classmethod
    def from_row(cls, row: str) -> "Link":
        values = zip(cls._fields, row.rstrip().split(","), strict=True)
        return cls._make(
            (int(cell) if cell else None) if name in _NUMBERS else cell for name, cell in values
        )


class Device(NamedTuple):
    name: str
    rack: str


def cells(*values: str | int) -> str:
    """Part of a row. Each value is a number or a name of ours, so none needs quoting."""
    return ",".join(map(str, values))


def switch_plugs(radix: int) -> list[str]:
    """The cage, port and end of each of a switch's ports."""
    return [cells(*_socket(port), TWIN_OSFP) for port in range(radix)]


def label_endings(radix: int, kind: str) -> list[str]:
    """The end of the cable label at each port.

    A cable is named for its upper switch and cage, so its label says where it goes.
    """
    ending = "-c{:02}p{}" if kind == FIBRE else "-c{:02}"
    return [ending.format(*_socket(port)) for port in range(radix)]


def _socket(port: int) -> tuple[int, int]:
    return port // 2 + 1, port % 2 + 1


def numbered(prefix: str, index: int, total: int) -> str:
    """Padded, so that names sort."""
    return f"{prefix}-{index + 1:0{max(2, len(str(total)))}}"
