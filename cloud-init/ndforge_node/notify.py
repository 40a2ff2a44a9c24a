"""Tell the user's `notifyCommand` what happened, without waiting for it."""

from __future__ import annotations

import logging
import threading

from ndforge_node.host import Host, ToolError

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30


def inert(text: str) -> str:
    """Hooks often put a message between the quotes of a JSON string."""
    plain = " ".join(text.replace('"', "'").split())
    return "".join(each for each in plain if each.isprintable() and each != "\\")


class Notifier:
    def __init__(self, host: Host, command: str | None) -> None:
        self._host = host
        self._command = command

    def send(self, kind: str, message: str, **variables: str) -> None:
        """The news travels in the environment, and never in the command's text."""
        if self._command:
            environment = {"NDFORGE_NOTIFY_KIND": kind, "NDFORGE_NOTIFY_MESSAGE": message}
            # Not a daemon: a short-lived command such as the gate waits for it at exit.
            threading.Thread(
                target=self._run, args=(self._command, environment | variables)
            ).start()

    def _run(self, command: str, environment: dict[str, str]) -> None:
        try:
            self._host.run("/bin/sh", "-c", command, timeout=_TIMEOUT_SECONDS, env=environment)
        except (ToolError, ValueError) as error:
            log.warning("the notify command failed: %s", error)
