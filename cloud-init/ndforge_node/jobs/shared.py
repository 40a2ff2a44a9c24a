"""Saves on the shared filesystem, in the trainer's own layout. Storage holds a verified copy."""

from __future__ import annotations

import contextlib
import logging
import os
import posixpath
import re
import shutil
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from ndforge_node.checkpoint import tree
from ndforge_node.checkpoint.history import Commit
from ndforge_node.checkpoint.manifest import Entry, Manifest
from ndforge_node.checkpoint.restore import layout, move
from ndforge_node.errors import UsageError
from ndforge_node.jobs.keeper import FINAL, OUTPUTS_KEPT, Keeper, Store
from ndforge_node.jobs.saves import Save
from ndforge_node.storage.base import DataError, shares
from ndforge_node.storage.local import make_folders

log = logging.getLogger(__name__)


class SharedKeeper(Keeper):
    @property
    def _work(self) -> Path:
        """Beside the folder, as some trainers take any file in theirs for a save."""
        return self.folder.path.with_name(f".{self.folder.path.name}.ndforge")

    def prepare(self, *, verify: bool) -> Save | None:
        self._work.mkdir(parents=True, exist_ok=True)
        self._aside = self._work / f"aside-{self._new_attempt('')[1]}"
        if not any(self.folder.path.glob("*")):
            self._restore_outputs()
        chosen = self._choose(verify)
        # A trainer that looks for its newest save by itself must find this one.
        for path, step in self.folder.candidates().items():
            if not chosen or (step is not None and chosen.step is not None and step > chosen.step):
                self._put_aside(path)
        if self._aside.exists():
            log.info("what was damaged or unfinished is now in %s", self._aside)
        if self.makes_folder:
            self.folder.path.mkdir(exist_ok=True)
        return chosen

    def resume_path(self, save: Save) -> Path:
        path = self.folder.path / save.path
        return self.folder.trainer.resume_from(path) if self.folder.trainer else path

    def can_reshard(self) -> bool:
        save, trainer = self.folder.newest(), self.folder.trainer
        return bool(save and trainer and trainer.reshards(self.folder.path / save.path))

    def store(self, save: Save) -> None:
        assert self.folder.trainer
        path, parent = self.folder.path / save.path, posixpath.dirname(save.path)
        entries = self.folder.entries(save.path)
        if self.folder.describe(path) != save or tree.last_write(entries) != save.time:
            raise DataError(f"{save.path} has changed")
        for link in path.parent.iterdir():  # such as last.ckpt
            if link.is_symlink() and link.resolve() == path.resolve():
                entries[posixpath.join(parent, link.name)] = Entry("link", content=path.name)
        pointers = self.folder.trainer.pointers(path).items()
        texts = {posixpath.join(parent, name): text for name, text in pointers}
        self._push(self.saves, entries, texts, save.attempt(self.start), self.keep)
        self.stored = save

    def store_outputs(self, name: str) -> bool:
        root, trainer = self.folder.path, self.folder.trainer
        left_out = {root / stored} if (stored := self._stored_here()) else set()
        for path in self.folder.candidates():
            assert trainer
            left_out |= {path.parent / pointer for pointer in trainer.pointers(path)}
            # At the end, what looks unfinished is a last save of another kind, or one never named.
            is_result = trainer.keeps_best_saves or not trainer.is_finished(path)
            if re.search(r"[0-9]", path.name) and not (name == FINAL and is_result):
                left_out.add(path)
        left_out.add(Path(f"/proc/self/fd/{sys.stderr.fileno()}").resolve())  # this job's log
        entries = tree.survey(root, lambda it: root / it not in left_out) if root.exists() else {}
        has_files = any(entry.kind == "file" for entry in entries.values())
        if has_files:
            self._push(self.outputs, entries, {}, self._new_attempt(name), OUTPUTS_KEPT)
        return has_files

    def _restore_outputs(self) -> None:
        if not (outputs := self._newest_outputs()):
            return
        try:
            self._restore(self.outputs, outputs[0])
        except DataError as error:
            log.warning("the stored outputs are damaged: %s", error)
        # A save among them, such as best/, must not pass for the newest.
        saves = filter(None, (Save.stored_in(manifest) for _, manifest in self._whole()))
        if times := [save.time for save in saves]:
            self._date(tree.survey(self.folder.path, bool), min(times) - 10**9)

    def _choose(self, verify: bool) -> Save | None:
        local = self.folder.newest()
        for commit, manifest in self._whole():
            stored = Save.stored_in(manifest)
            if stored is None:
                raise UsageError(
                    f"{commit.label} was saved on the nodes' own disks",
                    fix="go on with --trainer private, or use another --job-name",
                )
            if local and local.is_after(stored):
                return local
            try:
                if verify or local != stored or not self._has_the_sizes(stored, manifest):
                    self._restore(self.saves, commit)
                    # So the next start knows it without reading it.
                    self._date(self.folder.entries(stored.path), stored.time)
                    self.folder.newest()  # which trainer it is shows only now
                self.stored = stored
                return stored
            except DataError as error:
                log.warning(
                    "checkpoint %s is damaged, here and in storage: %s", commit.label, error
                )
                self._put_aside(self.folder.path / stored.path)
                local = self.folder.newest()
        if not local:
            self._refuse_to_start_anew()
        return local

    def _has_the_sizes(self, save: Save, manifest: Manifest) -> bool:
        sizes = {path: entry.size for path, entry in self.folder.entries(save.path).items()}
        parts = (it for it in layout(manifest).items() if f"{it[0]}/".startswith(f"{save.path}/"))
        return all(sizes.get(path) == item.entry.size for path, item in parts)

    def _restore(self, store: Store, commit: Commit) -> None:
        fetched = self.nodes.call(
            "restore_share",
            store=store.address,
            number=commit.number,
            folder=str(self.folder.path),
            work=str(self._work),
            aside=str(self._aside),
        )
        if any(fetched):
            log.info("restored %s from storage: %d bytes", commit.label, sum(fetched))

    def _date(self, entries: Mapping[str, Entry], time: int) -> None:
        for path, entry in entries.items():
            if entry.kind == "file":
                os.utime(self.folder.path / path, ns=(time, time), follow_symlinks=False)

    def _put_aside(self, path: Path) -> None:
        if path.exists():
            move(path, self._aside / "saves" / path.relative_to(self.folder.path))
        # Older releases of torchtitan skip their initial weights if the folder exists.
        with contextlib.suppress(OSError):
            path.parent.rmdir()

    def _push(
        self,
        store: Store,
        entries: dict[str, Entry],
        texts: Mapping[str, str],
        attempt: list[str],
        keep: int,
    ) -> None:
        """From hard links, so that the trainer is free to delete or replace the save meanwhile."""
        for old in self._work.glob("sending-*"):
            shutil.rmtree(old)
        # A new name each time, so that no node's NFS cache knows it.
        snapshot = self._work / f"sending-{os.urandom(4).hex()}"
        files = [path for path, entry in entries.items() if entry.kind == "file"]
        try:
            make_folders(snapshot, [*files, *texts])
            for path in files:
                if (source := self.folder.path / path).is_symlink():
                    (snapshot / path).symlink_to(source.resolve())
                else:
                    os.link(source, snapshot / path)
            for path, text in texts.items():
                (snapshot / path).write_text(text)
                entries[path] = tree.file_entry((snapshot / path).stat())
            sizes = {path: entries[path].size for path in [*files, *texts]}
            parts = shares(sizes, min(self.nodes.count, len(files)))
            parts[0] |= entries.keys() - sizes.keys()
            self.nodes.call(
                "push_share",
                store=store.address,
                folder=str(snapshot),
                parts=[_with_parents(part, entries) for part in parts],
                attempt=attempt,
                keep=keep,
            )
        finally:
            shutil.rmtree(snapshot, ignore_errors=True)


def _with_parents(paths: Collection[str], entries: Mapping[str, Entry]) -> dict[str, Entry]:
    wanted = {it.as_posix() for path in paths for it in (Path(path), *Path(path).parents)}
    return {path: entries[path] for path in sorted(wanted - {"."})}
