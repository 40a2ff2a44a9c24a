"""Seeded, synthetic traces of jobs, as the runner would sample them.

The readings of an idle, a waiting and a lightly used GPU are an H100's. The rest is made up.
"""

import random
from typing import NamedTuple

from ndforge_node.jobs.activity import Activity, Gpu
from ndforge_node.jobs.progress import DEFAULT_PATIENCE_SECONDS, SAMPLES, Progress

EVERY = DEFAULT_PATIENCE_SECONDS / SAMPLES
IDLE, WAITING, LIGHT = Gpu(0, 0, 0.17), Gpu(100, 0, 0.17), Gpu(25, 0, 0.17)
TRAINING = Gpu(98, 33, 0.99)


class Phase(NamedTuple):
    """The rates are for one node and second. With `alone`, all but the first node wait."""

    minutes: float
    gpu: Gpu | None = WAITING
    fabric: float = 0
    io: float = 0
    faults: float = 0
    prints_every: float | None = None  # minutes
    alone: bool = False
    ends_in_a_save: bool = False


def healthy(rng):
    yield Phase(rng.uniform(0, 20), IDLE)  # waiting for a hub or a lock, with no sign at all
    yield Phase(rng.uniform(1, 60), IDLE, faults=2e4, alone=True)  # tokenising
    yield Phase(rng.uniform(1, 15), IDLE, io=5e8)  # loading the weights
    for _ in range(rng.randint(1, 5)):
        gpu, prints = rng.choice([TRAINING, LIGHT]), rng.choice([0.25, 5, 20, None])
        yield Phase(rng.uniform(5, 40), gpu, fabric=1e10, prints_every=prints)
        yield rng.choice(
            [
                Phase(rng.uniform(0.3, 20), io=5e7, alone=True, ends_in_a_save=True),
                Phase(rng.uniform(5, 90), LIGHT, alone=True),  # an evaluation on rank 0
                Phase(rng.uniform(5, 40), IDLE, faults=5e3, alone=True),  # one on its CPUs
                Phase(rng.uniform(1, 20), IDLE, faults=2e4),  # compiling
                Phase(rng.uniform(0, 4), IDLE),  # a stall that ends by itself
            ]
        )
    yield Phase(rng.uniform(1, 10), TRAINING, fabric=1e10, prints_every=1)


def hang(rng):
    """The first node's GPUs wait, idle or cannot be read, and some jobs go on printing."""
    gpu, prints = rng.choice([WAITING, IDLE, None]), rng.choice([None, None, 1])
    return Phase(60, gpu, alone=True, prints_every=prints)


def stalls(phases, nodes, rng):
    """Each stall that the real judge reports, with its time in seconds."""
    progress, now, printed, saves = Progress(nodes, DEFAULT_PATIENCE_SECONDS, 0), 0, 0, None
    counters = [[0, 0, 0] for _ in range(nodes)]
    for phase in phases:
        for sample in range(round(phase.minutes * 60 / EVERY)):
            now += EVERY
            printed += bool(phase.prints_every and sample * EVERY % (phase.prints_every * 60) == 0)
            for node, counted in enumerate(counters):
                own = Phase(0) if node and phase.alone else phase
                rates = (own.fabric * (nodes > 1), own.io, own.faults)
                for index, (rate, noise) in enumerate(zip(rates, (1e4, 2e5, 200), strict=True)):
                    counted[index] += int(EVERY * (rate + noise) * rng.uniform(0, 2))
                progress.note_node(now, str(node), Activity(now, own.gpu and [own.gpu], *counted))
            progress.note_job(now, printed, saves)
            if stall := progress.stall(now):
                yield now, stall
        saves = now if phase.ends_in_a_save else saves


def trial(seed):
    """Whether a healthy job was taken for hung, and the minutes until its hang was found."""
    rng = random.Random(seed)
    phases = list(healthy(rng))
    began = sum(round(phase.minutes * 60 / EVERY) for phase in phases) * EVERY
    found, _ = next(stalls([*phases, hang(rng)], rng.choice([1, 2, 4]), rng), (float("inf"), None))
    return found <= began, (found - began) / 60
