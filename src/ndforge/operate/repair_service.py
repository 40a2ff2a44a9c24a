"""The repair loop as it runs on its VM: the real adapters, its files, and its heartbeat."""

import contextlib
import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import msgspec

from ndforge.arm.login import AmbientLogin
from ndforge.arm.machines import Node
from ndforge.control.autorepair import board, observation
from ndforge.control.autorepair.bookkeeping import Outcome
from ndforge.control.autorepair.history import Entry, History
from ndforge.control.autorepair.limits import DAY, Limits
from ndforge.control.autorepair.loop import Loop
from ndforge.control.autorepair.policy import Decision
from ndforge.control.autorepair.steps import Steps
from ndforge.control.autorepair.view import View
from ndforge.control.cluster import Cluster
from ndforge.control.inventory import Inventory
from ndforge.control.journal import TagJournal
from ndforge.errors import NdforgeError
from ndforge.machine.repair_settings import RepairSettings, private_key
from ndforge.naming import Names
from ndforge.operate import health_report
from ndforge.operate.fleet import Fleet
from ndforge.operate.ssh import OpenSsh
from ndforge.operate.ssh_config import Access
from ndforge_node.host import Host, replace_file
from ndforge_node.notify import Notifier, inert
from ndforge_node.site import REPAIR_USER

log = logging.getLogger(__name__)

_LOGS_OF_TESTS_SECONDS = 7 * DAY


class _FromInside(Fleet):
    def read(self) -> Inventory:
        """The head's firewall admits the loop only at the head's private address."""
        found = super().read()
        return replace(found, head=found.head and replace(found.head, public_address=None))


class Service:
    """The loop's `World`."""

    def __init__(self, settings: RepairSettings, folder: Path, limits: Limits) -> None:
        self._settings, self._folder, self._limits = settings, folder, limits
        who = {"useMsi": True, "clientId": settings.client_id}
        login = AmbientLogin({f"azure-native:{key}": value for key, value in who.items()})
        place = settings.group, Names(settings.cluster), settings.subscription
        self._fleet = _FromInside(login, *place, resends=False)
        replace_file(key := folder / "key", private_key(settings.key_seed), 0o600)
        self._shell = OpenSsh(Access(folder / "known_hosts", REPAIR_USER, key))
        self._notifier = Notifier(Host(), settings.notify_command)
        self._file, self._stored = folder / "history.json", b""
        self._state = "starting"
        self._posted_log: list[Entry] = []
        self._posting = threading.Lock()
        self.loop = Loop(self, self._load(), limits)

    def run(self) -> NoReturn:
        threading.Thread(target=self._keep_posting, daemon=True).start()
        while True:
            has_acted = self.loop.turn()
            self.post()
            if not has_acted:
                time.sleep(self._limits.tick)

    def time(self) -> float:
        return time.time()

    def look(self, history: History) -> View:
        view = observation.look(self._cluster, self._settings.mode, history, self._limits.settle)
        self._state = view.orders.state
        return view

    @contextlib.contextmanager
    def locked(self, words: str) -> Iterator[None]:
        self._fleet.lock.acquire(f"the repair loop: {words}"[:200])
        try:
            yield
        finally:
            self._fleet.lock.release()

    def take(self, decision: Decision) -> Outcome:
        try:
            return Steps(self._cluster, self._limits, self._report_host).take(decision)
        finally:
            self._hand_in_evidence()

    def save(self, history: History) -> None:
        if (content := board.encoded(history)) != self._stored:
            replace_file(self._file, content.decode(), 0o600)
            self._stored = content

    def tell(self, entry: Entry) -> None:
        log.info("%s: %s", entry.subject, entry.message)
        variables = {"NDFORGE_CLUSTER": self._settings.cluster, **self._settings.environment}
        self._notifier.send("repair", inert(f"{entry.subject}: {entry.message}"), **variables)

    def post(self) -> None:
        """Tell the head what we do, as far as we know where it is and it answers."""
        if "_cluster" not in vars(self):
            return
        with self._posting:
            loop, entries = self.loop, self.loop.history.log
            at_work = loop.doing, loop.since, loop.history.said, loop.for_a_person
            report = board.Report(self._settings.mode, self._state, *at_work)
            files = {board.REPORT: board.encoded(report)}
            if entries is not self._posted_log:
                files[board.LOG] = board.encoded(entries)
            if self._send(files):
                self._posted_log = entries

    @cached_property
    def _cluster(self) -> Cluster:
        """Made on first use, as that reads Azure, which may not have our roles yet."""
        return Cluster(
            names=self._fleet.names,
            azure=self._fleet,
            shell=self._shell,
            journal=TagJournal(self._fleet),
            clock=time,
            say=log.info,
            folder=self._folder,
            baselines_folder=self._folder / "baselines",
        )

    def _load(self) -> History:
        try:
            return board.decoded(self._file.read_bytes(), History)
        except FileNotFoundError:
            return History()
        except ValueError as error:
            # Without its caps and its breaker the loop is not safe to go on by itself.
            shutil.copy(self._file, self._file.with_suffix(".unread"))
            return History(breaker=f"its history cannot be read ({error})")

    def _keep_posting(self) -> NoReturn:
        while True:
            time.sleep(self._limits.tick)
            if self.loop.doing:
                self.post()

    def _send(self, files: dict[str, bytes]) -> bool:
        with contextlib.suppress(NdforgeError):
            return self._cluster.ask(self._cluster.head(), board.Post(files)) is None
        return False

    def _report_host(self, node: Node) -> str:
        report = health_report.prepare(self._cluster, node, unattended=True)
        return f"a Guest Health Report on {report.host} is ready: `ndforge repair evidence`"

    def _hand_in_evidence(self) -> None:
        folder, mark = self._folder / board.EVIDENCE, self._folder / "handed-in"
        since = mark.stat().st_mtime if mark.exists() else 0
        new = [file for file in folder.glob("*") if file.stat().st_mtime >= since]
        if all(self._send({f"{board.EVIDENCE}/{f.name}": f.read_bytes()}) for f in new):
            mark.touch()
        if new:
            subprocess.run(board.PRUNE, shell=True, cwd=self._folder, check=False)
        for logs in self._folder.glob("verify/*"):
            if time.time() - logs.stat().st_mtime > _LOGS_OF_TESTS_SECONDS:
                shutil.rmtree(logs)


def main(settings_file: str, folder: str, limits: Limits = Limits()) -> NoReturn:  # noqa: B008
    os.umask(0o077)
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    settings = msgspec.json.decode(Path(settings_file).read_bytes(), type=RepairSettings)
    Service(settings, Path(folder), limits).run()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
