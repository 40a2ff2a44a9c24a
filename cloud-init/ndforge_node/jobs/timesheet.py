"""Keep the job's attempts up to date, for `ndforge report`."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable

from ndforge_node.host import ToolError
from ndforge_node.jobs.attempts import Attempt
from ndforge_node.jobs.saves import Save

_SECONDS = 2
_NEAR_SECONDS = 20  # a sample of the GPUs may be this far from the save that stopped them


class Timesheet:
    """It has a thread of its own, so that a slow controller holds up no notice."""

    def __init__(self, post: Callable[[list[Attempt]], None]) -> None:
        self._post = post
        self._attempts: list[Attempt] = []
        self._posted: list[Attempt] = []
        self._lock, self._posting = threading.Lock(), threading.Lock()
        self._stored: Callable[[], Save | None] = lambda: None
        self._worked_at = 0.0
        self._pauses: list[tuple[float, float]] = []  # of the GPUs, since the last stored save
        threading.Thread(target=self._keep_posting, daemon=True).start()

    def begin(self, stored: Callable[[], Save | None]) -> None:
        with self._lock:
            self._attempts.append(Attempt(int(time.time())))
            self._stored, self._worked_at, self._pauses = stored, 0, []

    def note_work(self, now: float, every: float) -> None:
        """A GPU was seen at work. They are looked at once in `every` seconds."""
        with self._lock:
            if not self._worked_at:
                self._change(trains=self._attempts[-1].trains or int(now))
            elif now - self._worked_at > 1.5 * every:
                self._pauses = [*self._pauses[-99:], (self._worked_at + every, now)]
            self._worked_at = now

    def end(self, cause: str, when: float) -> None:
        with self._lock:
            self._change(ended=int(when), cause=cause)
        self.flush()

    def flush(self) -> None:
        with self._posting:
            with self._lock:
                self._follow_the_saves()
                attempts = list(self._attempts)
            if attempts != self._posted:
                with contextlib.suppress(ToolError):
                    self._post(attempts)
                    self._posted = attempts

    def _follow_the_saves(self) -> None:
        save = self._stored()
        if save is None or (written := save.time // 10**9) < self._attempts[-1].began:
            return
        attempt = self._attempts[-1]
        near = [
            (a, b) for a, b in self._pauses if a - _NEAR_SECONDS <= written <= b + _NEAR_SECONDS
        ]
        self._pauses = [each for each in self._pauses if each not in near]
        saving = attempt.saving + round(sum(end - start for start, end in near))
        # If its GPUs cannot be read, a save is the only sign that it trains.
        self._change(trains=attempt.trains or attempt.began, saved=written, saving=saving)

    def _change(self, **fields: int | str) -> None:
        self._attempts[-1] = self._attempts[-1]._replace(**fields)  # type: ignore[arg-type]

    def _keep_posting(self) -> None:
        while True:
            time.sleep(_SECONDS)
            self.flush()
