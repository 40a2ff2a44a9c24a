"""Dump the ranks' stacks with py-spy, and find the ranks that differ from the rest."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from ndforge_node import processes
from ndforge_node.host import Host, ToolError

FORMAT = 1
_MAIN = "MainThread"
_DUMPS = 5
_PAUSE_SECONDS = 0.3
_DUMP_SECONDS = 5
_LONGEST_LINE = 140  # so that it fits one of srun's lines, however it is escaped
_WAITS_FOR_OTHERS = re.compile(r"torch/(distributed|cuda)/|deepspeed/comm/")


@dataclass
class Rank:
    number: int
    node: str
    moves: bool = False  # its main thread is seldom in the same place twice
    problem: str = ""  # why it has no stack
    threads: dict[str, list[str]] = field(default_factory=dict)  # the innermost frame first

    @property
    def stack(self) -> tuple[str, ...]:
        """Other threads differ between healthy ranks, as only one has a logger."""
        return tuple(self.threads.get(_MAIN, ()))


def dump(host: Host, job_id: str, node: str) -> list[Rank]:
    with ThreadPoolExecutor() as pool:
        return list(pool.map(partial(_dump, host, node), processes.ranks(host, job_id)))


def _dump(host: Host, node: str, pid: int) -> Rank:
    named = re.search(r"(?:^|\0)RANK=(\d+)", host.read(f"/proc/{pid}/environ") or "")
    number, dumps, problem = int(named[1]) if named else -1, [], ""
    for _ in range(_DUMPS):
        try:
            # Pausing a rank that is stuck in the driver would never return.
            command = ("py-spy", "dump", "--nonblocking", "--json", f"--pid={pid}")
            threads = _threads(host.run(*command, timeout=_DUMP_SECONDS))
            dumps.append(Rank(number, node, threads=threads))
        except (KeyError, ToolError, TypeError, ValueError) as error:
            problem = str(error)[:_LONGEST_LINE]
        host.sleep(_PAUSE_SECONDS)
    if not dumps:
        return Rank(number, node, problem=problem)
    [(usual, times)] = Counter(each.stack for each in dumps).most_common(1)
    rank = next(each for each in dumps if each.stack == usual)
    rank.moves = times < len(dumps) - 1  # even a loop that only polls is caught elsewhere at times
    return rank


def _threads(output: str) -> dict[str, list[str]]:
    return {
        str(thread["thread_name"] or thread["thread_id"])[:20]: [
            f"{it['name']} ({it['filename'][-90:]}:{it['line']})"[:_LONGEST_LINE]
            for it in thread["frames"]
        ]
        for thread in json.loads(output)
    }


def odd_ones(ranks: Sequence[Rank]) -> list[Rank]:
    """The smallest group of like ranks. Of two as small, it is the one that the other waits for."""

    def oddness(group: list[Rank]) -> tuple[int, bool]:
        return len(group), any(map(_WAITS_FOR_OTHERS.search, group[0].stack[:3]))

    groups = sorted(_groups(ranks), key=oddness)
    # A whole node on which py-spy is missing says nothing about the hang.
    seen = {rank.node for rank in ranks if rank.stack}
    groups = [group for group in groups if any(rank.node in seen for rank in group)]
    return groups[0] if len(groups) > 1 and oddness(groups[0]) < oddness(groups[1]) else []


def named(ranks: Sequence[Rank]) -> str:
    """Such as `ranks 8, 9 on lab-000001`."""
    numbers, nodes = [str(it.number) for it in ranks], sorted({it.node for it in ranks})
    if len(ranks) > 8:
        return f"{len(ranks)} ranks on {nodes[0] if len(nodes) == 1 else f'{len(nodes)} nodes'}"
    return f"rank{'s' if numbers[1:] else ''} {', '.join(numbers)} on {', '.join(nodes)}"


def render(ranks: Sequence[Rank], summary: str) -> Iterator[str]:
    yield f"ndforge hang report, format {FORMAT}\n{summary}"
    for group in sorted(_groups(ranks), key=len):
        yield f"\n== {named(group)}"
        yield from (f"  {frame}" for frame in group[0].stack or [group[0].problem])
    for rank in sorted(ranks, key=lambda rank: rank.number):
        for thread, frames in rank.threads.items():
            yield f"\n-- {named([rank])}, {thread}"
            yield from (f"  {frame}" for frame in frames)


def _groups(ranks: Sequence[Rank]) -> list[list[Rank]]:
    groups: dict[tuple[str, ...], list[Rank]] = {}
    for rank in sorted(ranks, key=lambda rank: rank.number):
        groups.setdefault(rank.stack, []).append(rank)
    return list(groups.values())
