"""One bad night on a small simulated cluster, as the repair loop's log would tell it."""

import time
from collections.abc import Iterator
from functools import partial

from ndforge.control.autorepair.history import Entry
from ndforge.control.autorepair.limits import HOUR
from ndforge.rehearsal import faults
from ndforge.rehearsal.simulation import Simulation
from ndforge.words import percent

_SIZE, _SPARES, _HOURS, _BEGINS = 8, 1, 10, 21 * HOUR
# The hour of the night, the nodes by their number, and what strikes them.
_SCRIPT = [
    (1.2, [3], faults.OFF_THE_BUS),
    (3.6, [6], faults.HANG),
    (5.6, [2], faults.STUBBORN),
    (9.6, [1, 4, 5], faults.LINK_DOWN),
]
_HARDWARE = (True, True, False)  # Azure's answers to the first requests; all others get a yes


def lines() -> Iterator[str]:
    told: list[Entry] = []
    answers = iter(_HARDWARE)
    cluster = Simulation(_SIZE, _SPARES, lambda: next(answers, True), say=told.append)
    for hour, numbers, fault in _SCRIPT:
        for number in numbers:
            cluster.at(hour * HOUR, partial(cluster.strike, cluster.nodes[number - 1], fault))
    cluster.run(_HOURS * HOUR)
    yield f"A job on {_SIZE} nodes, with one spare and autoRepair: replace."
    yield "Lines with * are what happens. The others are the loop's log.\n"
    for entry in told:
        stamp = time.strftime("%H:%M", time.gmtime(_BEGINS + entry.time))
        yield f"{stamp}  {entry.subject}{'' if entry.subject == '*' else ':'} {entry.message}"
    kept = percent(cluster.kept / cluster.now)
    yield f"\nOf these {_HOURS} hours, {kept} became training that is kept."
    if cluster.loop.history.breaker:
        yield "The loop has stopped itself. It goes on after `ndforge repair reset`."
