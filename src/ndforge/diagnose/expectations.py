"""What the user says about the machines that a file came from."""

from typing import NamedTuple

from ndforge.catalogue import Size


class Expectations(NamedTuple):
    size: Size | None = None
    nodes: int | None = None
