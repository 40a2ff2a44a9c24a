"""Layouts: the profiles on one GPU, and whether NVIDIA's placement rules allow them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

from ndforge.catalogue.mig.profiles import COMPUTE_SLICES, SLOTS, Gpu, MigError, Profile

Layout = tuple[Profile, ...]

_BETWEEN = re.compile(r"[,;]|\+(?!me\b)|(?<!mig)\s", re.IGNORECASE)
_REPEATED = re.compile(r"([1-9]\d?)[x*](.+)", re.ASCII | re.IGNORECASE)
_MOST_ENTRIES = 99


def ordered(profiles: Iterable[Profile]) -> Layout:
    """Largest first. The driver places each instance as it comes and never moves one, so small
    instances that come first can take the only starts that a large one has."""
    return tuple(sorted(profiles, reverse=True))


def uniform(profile: Profile) -> Layout:
    return (profile,) * profile.most


def spell(layout: Iterable[Profile | str]) -> str:
    """Write a layout in the form that `parse_layout` reads: 3g.40gb,2g.20gb,2x1g.10gb."""
    counts = Counter(layout).items()
    return ",".join(f"{n}x{profile}" if n > 1 else str(profile) for profile, n in counts)


def parse_layout(gpu: Gpu, given: str | Iterable[str]) -> Layout:
    """Take `3g,2g,1g,1g`, `3g+2g+2x1g` or a list. The result may be one that cannot be placed."""
    text = given if isinstance(given, str) else ",".join(map(str, given))
    entries = [entry for entry in _BETWEEN.split(re.sub(r" ?([xX*]) ?", r"\1", text)) if entry]
    if not 0 < len(entries) <= _MOST_ENTRIES:
        problem = f"a GPU holds 1 to {COMPUTE_SLICES} instances"
        raise MigError(text, problem, fix="list one GPU's, such as 3g,2g,1g,1g")
    profiles: list[Profile] = []
    for entry in entries:
        repeated = _REPEATED.fullmatch(entry)
        times, typed = (int(repeated[1]), repeated[2]) if repeated else (1, entry)
        profiles += [gpu.profile(typed)] * times
    return ordered(profiles)


def place(layout: Layout) -> tuple[int, ...] | None:
    """The slot where each instance starts; None if they cannot all be placed."""
    return None if why_not(layout) else next(_placements(layout, frozenset(range(SLOTS))), None)


def _placements(layout: Layout, free: frozenset[int]) -> Iterator[tuple[int, ...]]:
    if not layout:
        yield ()
    else:
        for start in layout[0].starts:
            taken = frozenset(range(start, start + layout[0].slots))
            if taken <= free:
                yield from ((start, *rest) for rest in _placements(layout[1:], free - taken))


def why_not(layout: Layout) -> str:
    """Say what a layout needs more of than a GPU has, or return "" if it fits."""
    needs = (
        (sum(profile.slots for profile in layout), SLOTS, "memory slots"),
        (sum(profile.compute for profile in layout), COMPUTE_SLICES, "compute slices"),
        (sum(profile.media for profile in layout), 1, "sets of media engines"),
    )
    over = [f"{need} {what} of {has}" for need, has, what in needs if need > has]
    return f"it needs {' and '.join(over)}" if over else ""


@cache
def every_layout(profiles: frozenset[Profile]) -> tuple[Layout, ...]:
    """Every valid, non-empty layout of these profiles."""
    found: list[Layout] = [()]
    for profile in ordered(profiles):
        grown = [(*layout, *[profile] * n) for layout in found for n in range(profile.most + 1)]
        found = [layout for layout in grown if place(layout) is not None]
    return tuple(found[1:])


def nearest(layout: Layout, profiles: Iterable[Profile], *, limit: int = 3) -> list[Layout]:
    """The valid layouts of `profiles` that change the fewest instances, the fullest first."""
    wanted = Counter(layout)

    def distance(other: Layout) -> tuple[int, int, int]:
        dropped, added = (wanted - Counter(other)).total(), (Counter(other) - wanted).total()
        return max(dropped, added), -sum(profile.compute for profile in other), added

    return sorted(every_layout(frozenset(profiles)), key=distance)[:limit]
