"""Run scripts on the machines with the system's OpenSSH, over one connection to the head."""

import contextlib
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ndforge.control.inventory import Head, Inventory, Machine
from ndforge.errors import InputError
from ndforge.operate import ssh_config
from ndforge.operate.access.reply import NEEDS_SUDO, Reply, absence, cut_off, refusal
from ndforge.operate.ssh_config import Access

_AT_ONCE = 50  # within the 256 open files that macOS allows by default
_CONNECT_SECONDS = 15
_SSH_ITSELF_FAILED = 255
_UNATTENDED = f"""\
Host *
  BatchMode yes
  ConnectTimeout {_CONNECT_SECONDS}
  ControlMaster no
  ControlPath none
  ClearAllForwardings yes
  ForwardAgent no
  ForwardX11 no
  RemoteCommand none
  RequestTTY no
  LogLevel ERROR
"""


def program() -> str:
    if found := shutil.which("ssh"):
        return found
    raise InputError("there is no `ssh` on PATH", fix="install the OpenSSH client")


class Ssh:
    """Safe to share between threads. `inventory` gives the present one."""

    def __init__(self, inventory: Callable[[], Inventory], access: Access) -> None:
        self.access = access
        self.has_reached_head = False
        self._inventory = inventory
        self._configured: Inventory | None = None
        self._lock = threading.Lock()
        self._master: subprocess.Popen[bytes] | None = None
        # Not under macOS's own temporary folder, where a socket's path would be too long.
        self._folder = Path(tempfile.mkdtemp(prefix="ndforge-", dir="/tmp"))

    def run(
        self,
        machine: Machine,
        script: str,
        *,
        stdin: bytes = b"",
        seconds: float | None = 60,
        root: bool = False,
    ) -> Reply:
        return self.each([machine], script, stdin=stdin, seconds=seconds, root=root)[machine.name]

    def each(
        self,
        machines: Iterable[Machine],
        script: str,
        *,
        stdin: bytes = b"",
        seconds: float | None = 60,
        root: bool = False,
    ) -> dict[str, Reply]:
        """By name. Each runs the script with bash."""
        machines = list(machines)
        present = [each for each in machines if not absence(each)]
        if blocked := self.connect() if present else None:
            return cut_off(machines, blocked)
        command = shlex.join([*(["sudo", "-n"] if root else []), "bash", "-c", script])
        replies = self._fan_out(present, command, stdin, seconds)
        return {each.name: absence(each) or replies[each.name] for each in machines}

    def connect(self) -> Reply | None:
        """Open the connection to the head, unless it is open. Gives what stops that."""
        with self._lock:
            inventory = self._inventory()
            if inventory is not self._configured:
                self._configure(inventory)
            head = inventory.head
            if head is None or (self._master and self._master.poll() is None):
                return None
            return absence(head) or self._start_master(head)

    def command(self, machine: Machine, *options: str) -> list[str]:
        """For a caller that holds a session open. It must `connect` first."""
        return [program(), "-F", str(self._folder / "config"), *options, machine.name]

    def forget(self, machines: Iterable[Machine]) -> None:
        """A reimage gives a machine a new host key."""
        gone, file = set(map(ssh_config.host_key_alias, machines)), self.access.known_hosts
        with contextlib.suppress(FileNotFoundError):
            lines = file.read_text().splitlines(keepends=True)
            draft = file.with_suffix(".draft")
            draft.write_text("".join(line for line in lines if line.split(" ")[0] not in gone))
            draft.replace(file)

    def close(self) -> None:
        if self._master:
            self._master.terminate()
            self._master.communicate()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _configure(self, inventory: Inventory) -> None:
        self.access.known_hosts.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        sharing = ""
        if head := inventory.head:
            # Inside the head's connection the default key exchange adds little, and on a hundred
            # nodes it takes seconds.
            sharing = (
                f"Host {head.name}\n  ControlPath {self._folder / 'head'}\n"
                f"Host * !{head.name}\n  KexAlgorithms ^ecdh-sha2-nistp256\n"
            )
        parts = [ssh_config.render(inventory, self.access), sharing, _UNATTENDED]
        draft = self._folder / "draft"
        draft.write_text("\n".join([*parts, ssh_config.USERS_OWN]))
        draft.replace(self._folder / "config")
        self._configured = inventory

    def _start_master(self, head: Head) -> Reply | None:
        """It runs no shell, which a lost home would hang, and it outlives Ctrl-C for clean-up."""
        socket, log = self._folder / "head", self._folder / "log"
        socket.unlink(missing_ok=True)
        # The watchdog ends it when our end of the pipe closes, however this process ends.
        watched = 'exec 3<&0; (cat <&3; kill $$) >/dev/null 2>&1 & exec "$@"'
        master = self.command(head, "-N", "-o", "ControlMaster=yes", "-o", "ControlPersist=no")
        with log.open("wb") as errors:
            self._master = subprocess.Popen(
                ["sh", "-c", watched, "sh", *master],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
        for _ in range(4 * _CONNECT_SECONDS * 100):
            if socket.exists():
                self.has_reached_head = True
                return None
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._master.wait(0.01)
                break
        self._master.terminate()
        self._master.communicate()
        self._master = None
        return refusal(head, log.read_text(errors="replace"), self.access.known_hosts)

    def _fan_out(
        self, machines: list[Machine], command: str, stdin: bytes, seconds: float | None
    ) -> dict[str, Reply]:
        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            replies = pool.map(lambda each: self._call(each, command, stdin, seconds), machines)
            return dict(zip((each.name for each in machines), replies, strict=True))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _call(self, machine: Machine, command: str, stdin: bytes, seconds: float | None) -> Reply:
        try:
            done = subprocess.run(
                [*self.command(machine), command],
                input=stdin,
                capture_output=True,
                timeout=seconds,
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            return Reply(None, error.stdout or b"", f"no answer within {seconds:g} s")
        complaint = done.stderr.decode(errors="replace")
        if done.returncode == _SSH_ITSELF_FAILED or done.returncode < 0:
            return refusal(machine, complaint, self.access.known_hosts, done.stdout)
        lacks_sudo = done.returncode and complaint.startswith("sudo: ")
        return Reply(done.returncode, done.stdout, complaint, NEEDS_SUDO if lacks_sudo else "")
