"""A hundred nodes for a thousand days, under the real repair policy."""

import random
from dataclasses import replace

from ndforge.control.autorepair.limits import DAY
from ndforge.rehearsal import faults
from ndforge.rehearsal.simulation import Simulation

NODES, DAYS = 100, 1000
FAULTS_A_NODE_DAY = 3.8 / 1000
HANGS = 0.1
# Llama 3's counts of 419 interruptions. Which fault stands for each, and its cure, are assumed.
MIX = [
    (faults.OFF_THE_BUS, 148 + 17),  # GPUs, and their system processors
    (faults.BAD_MEMORY, 72),  # HBM
    (faults.WORN_MEMORY, 19),  # SRAM
    (faults.CRASH, 54 + 7),  # software, and NCCL's timeouts
    (faults.LINK_DOWN, 35 + 7),  # switches, cables and adapters
    (faults.HOST_DOWN, 32),  # unplanned maintenance
    (faults.STUBBORN, 6 + 22),  # silent corruption, and all the rest
]


def kept(seed: int, spares: int = 1, hang_seconds: float | None = None, **how: float) -> float:
    """The share of the time that became training. One seed gives each variant the same faults."""
    azure, rng = random.Random(-seed), random.Random(seed)
    cluster = Simulation(NODES, spares, lambda: azure.random() >= 1 / 5, **how)
    hang = replace(faults.HANG, shows_after=hang_seconds or faults.HANG.shows_after)
    now = 0.0
    while (now := now + rng.expovariate(FAULTS_A_NODE_DAY * (NODES + spares) / DAY)) < DAYS * DAY:
        [fault] = rng.choices(*zip(*MIX, strict=True))
        fault, which = hang if rng.random() < HANGS else fault, rng.randrange(NODES + spares)
        cluster.at(now, lambda which=which, it=fault: cluster.strike(cluster.nodes[which], it))
    cluster.run(DAYS * DAY)
    return cluster.kept / cluster.now
