"""Say what goes wrong in the job's log and to `notifyCommand`.

That command may be a secret that only root can read, and only root can drain a node. So a job
hands its news to the watcher.
"""

from __future__ import annotations

import contextlib
import logging
import os
import pwd
import socket
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ndforge_node.notify import Notifier, inert

log = logging.getLogger(__name__)

SOCKET = Path("/run/ndforge/notify.sock")
_LONGEST = 1000
_BLAME = b"\0blame"
_CREDENTIALS = struct.Struct("iII")  # process, user, group


class Reporter:
    def __init__(self, job: str, address: Path = SOCKET) -> None:
        self._job, self._address = job, address
        self._said: set[str] = set()

    def report(self, topic: str, message: str) -> None:
        """Once for each topic."""
        if topic not in self._said:
            self._said.add(topic)
            log.warning("%s", message)
            _send(f"job {self._job}: {message}".encode(errors="replace"), self._address)

    def forget(self, *topics: str) -> None:
        self._said.difference_update(topics)


def blame_this_node(address: Path = SOCKET) -> None:
    _send(_BLAME, address)


def _send(news: bytes, address: Path) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.settimeout(1)
        with contextlib.suppress(OSError):  # the watcher may be restarting
            sender.sendto(news, os.fspath(address))


def relay(notifier: Notifier, blame: Callable[[str], None], address: Path = SOCKET) -> NoReturn:
    """The watcher's side. Any user can write here, so the text is made inert and named theirs."""
    address.parent.mkdir(exist_ok=True)
    address.unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        listener.bind(os.fspath(address))
        address.chmod(0o666)
        while True:
            news, [(_, _, sender)], *_ = listener.recvmsg(_LONGEST, socket.CMSG_LEN(12))
            user = str(uid := _CREDENTIALS.unpack(sender)[1])
            with contextlib.suppress(KeyError):
                user = pwd.getpwuid(uid).pw_name
            if news == _BLAME:
                blame(user)
            else:
                plain = inert(news.decode(errors="replace"))
                notifier.send("job", f"{user}'s {plain}", NDFORGE_JOB_USER=user)
            time.sleep(1)
