"""What the runner has each node do."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import shutil
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ndforge_node import events, processes
from ndforge_node.checkpoint import history, tree
from ndforge_node.checkpoint.manifest import Entry, Manifest
from ndforge_node.checkpoint.push import push
from ndforge_node.checkpoint.restore import layout, move, restore
from ndforge_node.errors import UsageError
from ndforge_node.host import Host, ToolError
from ndforge_node.jobs import activity, reports, stacks
from ndforge_node.jobs.trainers.base import number_in, shape_of
from ndforge_node.settings import STATE_DIR
from ndforge_node.staging import stage
from ndforge_node.storage.base import DataError, Storage, shares

# srun keeps the lines of its tasks apart only up to 1,024 bytes.
_LONGEST_CAUSE = 500
_IMPORT_SECONDS = 3 * 3600


def serve(host: Host, open_storage: Callable[[str], Storage]) -> None:
    logging.getLogger().setLevel(logging.WARNING)  # or each node would repeat the runner
    request = json.loads(sys.stdin.readline())
    rank = (int(os.environ["SLURM_NODEID"]) - request["first"]) % request["count"]
    node = Node(host, open_storage, rank, request["count"])
    reply: dict[str, object] = {"rank": rank, "name": os.environ["SLURMD_NODENAME"]}
    try:
        result = getattr(node, request["step"])(**request["arguments"])
        if isinstance(result, Iterator):
            for item in result:
                print(json.dumps({"name": reply["name"], "item": item}), flush=True)
            return
        reply["result"] = result
    except UsageError as error:
        cause, _, fix = str(error).partition("\n  fix: ")
        reply |= {"error": "usage", "cause": cause[:_LONGEST_CAUSE], "fix": fix}
    except (DataError, OSError, ToolError) as error:
        kind = "data" if isinstance(error, DataError) else "storage"
        reply |= {"error": kind, "cause": str(error)[:_LONGEST_CAUSE], "fix": ""}
    print(json.dumps(reply), flush=True)
    if request["step"] == "listen" and (name := json.loads(sys.stdin.readline() or "null")):
        for pid in node.ranks:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.Signals[f"SIG{name}"])


class Node:
    def __init__(
        self, host: Host, open_storage: Callable[[str], Storage], rank: int, count: int
    ) -> None:
        self._host, self._open, self._rank, self._count = host, open_storage, rank, count
        self.ranks: dict[int, int] = {}

    def address(self) -> dict[str, str]:
        """Other nodes may not resolve this one's name."""
        address = socket.gethostbyname(socket.gethostname())
        return {"name": os.environ["SLURMD_NODENAME"], "address": address}

    def listen(self, signals: list[str]) -> dict[str, object]:
        """Which of the signals every rank here handles, and when maintenance begins."""
        self.ranks = processes.ranks(self._host, os.environ["SLURM_JOB_ID"])
        handled = [
            name
            for name in signals
            if all(
                processes.catches(it, signal.Signals[f"SIG{name}"]) for it in self.ranks.values()
            )
        ]
        schedule = events.load(STATE_DIR, self._host) or events.Schedule()
        deadlines = [event.deadline or time.time() for event in schedule.events if event.disrupts]
        return {
            "ranks": len(self.ranks),
            "handled": handled,
            "deadline": min(deadlines, default=None),
        }

    def activity(self, every: float) -> Iterator[object]:
        while True:
            yield activity.read(self._host, os.environ["SLURM_JOB_ID"])
            time.sleep(every)

    def stacks(self) -> Iterator[dict[str, object]]:
        """A frame at a time, as a whole stack would not fit one of srun's lines."""
        node = os.environ["SLURMD_NODENAME"]
        for rank in stacks.dump(self._host, os.environ["SLURM_JOB_ID"], node):
            yield {"rank": rank.number, "moves": rank.moves, "problem": rank.problem}
            for thread, frames in rank.threads.items():
                yield from ({"rank": rank.number, "thread": thread, "frame": it} for it in frames)

    def blame(self, name: str) -> Iterator[bool]:
        if name == os.environ["SLURMD_NODENAME"]:
            reports.blame_this_node()
            yield True

    def keep_image(self, image: str, file: str) -> None:
        """pyxis would import it again at every start."""
        kept = Path(file)
        if not kept.exists():
            shutil.rmtree(kept.parent, ignore_errors=True)  # other jobs' imports of this tag
            kept.parent.mkdir(parents=True)
            uri = image if re.match(r"\w+://", image) else f"docker://{image}"
            self._host.run("enroot", "import", "-o", f"{file}.part", uri, timeout=_IMPORT_SECONDS)
            Path(f"{file}.part").rename(kept)

    def stage(self, source: str, folder: str, *, split: bool) -> None:
        stage(self._open(source), Path(folder), *((self._rank, self._count) if split else (0, 1)))

    def push_share(
        self, store: str, folder: str, parts: list[dict[str, Any]], attempt: list[str], keep: int
    ) -> None:
        """This node's part of a save on the shared filesystem, as the runner has surveyed it."""
        if self._rank >= len(parts):
            return
        entries = {path: Entry(*row) for path, row in parts[self._rank].items()}

        def unchanged() -> dict[str, Entry]:
            for path, entry in entries.items():
                if entry.kind == "file" and tree.file_entry(Path(folder, path).stat()) != entry:
                    raise DataError(f"{path} changed during the push")
            return entries

        manifest = Manifest(attempt[0], attempt[1], [])
        push(self._open(store), Path(folder), manifest, self._rank, len(parts), keep, unchanged)

    def restore_share(self, store: str, number: int, folder: str, work: str, aside: str) -> int:
        storage = self._open(store)
        commit, manifest = _commit(storage, number)
        items = layout(manifest)
        sizes = {path: item.entry.size for path, item in items.items()}
        mine = shares(sizes, self._count)[self._rank]
        download = Path(work, f"download-{self._rank}")
        share = {path: item for path, item in items.items() if path in mine}
        return restore(storage, commit, share, Path(folder), download, Path(aside))

    def push_own(
        self, store: str, folder: str, attempt: list[str], keep: int, before: int | None
    ) -> None:
        """A save on this node's disk. A node whose ranks save nothing adds an empty shard."""

        def survey() -> dict[str, Entry]:
            entries = tree.survey(Path(folder)) if Path(folder).exists() else {}
            if before and tree.last_write(entries) > before:
                raise DataError(f"{folder} is being written again")
            return entries

        manifest = Manifest(attempt[0], attempt[1], [])
        push(self._open(store), Path(folder), manifest, self._rank, self._count, keep, survey)

    def restore_own(self, store: str, number: int, folder: str, *, or_first: bool) -> None:
        storage = self._open(store)
        commit, manifest = _commit(storage, number)
        items = layout(manifest, self._rank) or (layout(manifest, 0) if or_first else {})
        target = Path(folder)
        restore(storage, commit, items, target, target.with_name("download"))

    def clear_own(self, folder: str, aside: str) -> bool:
        """Put an earlier start's saves aside, as they may be another rank's. True if it is new."""
        shutil.rmtree(Path(folder).with_name("resume"), ignore_errors=True)
        if not Path(folder).exists():
            Path(folder).mkdir(parents=True)
            return True
        latest = Path(folder, "latest")
        for path in [*_numbered(Path(folder), self._host.read(str(latest)) or ""), latest]:
            if path.exists():
                move(path, Path(aside, path.name))
        return False

    def delete_own(self, folder: str, up_to: str) -> None:
        """The numbered saves that a stored one replaces."""
        for path in _numbered(Path(folder), up_to):
            if (number_in(path.name) or 0) <= (number_in(up_to) or 0):
                shutil.rmtree(path)

    def push_outputs(
        self, store: str, folder: str, attempt: list[str], keep: int, skip: str
    ) -> None:
        manifest = Manifest(attempt[0], attempt[1], [])
        survey = partial(_outputs, Path(folder), skip)
        push(self._open(store), Path(folder), manifest, self._rank, self._count, keep, survey)

    def has_outputs(self, folder: str, skip: str) -> bool:
        return any(it.kind == "file" for it in _outputs(Path(folder), skip).values())

    def remove(self, folder: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)


def _commit(storage: Storage, number: int) -> tuple[history.Commit, Manifest]:
    for commit in history.read(storage):
        if commit.number == number and commit.manifest:
            return commit, commit.manifest
    raise DataError(f"checkpoint number {number} is gone")


def _numbered(folder: Path, like: str) -> list[Path]:
    if number_in(like) is None:
        return []
    return [it for it in folder.iterdir() if it.is_dir() and shape_of(it.name) == shape_of(like)]


def _outputs(folder: Path, skip: str) -> dict[str, Entry]:
    return tree.survey(folder, lambda name: name not in ("latest", skip))
