"""Cut a command off at each of its Azure calls in turn, and run it again.

for lab in after_each_cut(worlds(tmp_path, pretend), lambda lab: lab.ndforge(...)):
    assert is_at_rest(lab)
"""

import contextlib
import threading
from itertools import count
from unittest import mock

from ndforge.control import journal
from ndforge.control.ports import Azure
from ndforge.errors import NdforgeError
from ndforge.operate.fleet import Fleet
from ndforge.rehearsal.refusals import RefusalError

_CUT = 499
# These go out together with the listing of instances or of usages, and so fail with it.
_COMPANIONS = ("-head", "-repair", "/instanceView", "-nic", "-ip", "/networkInterfaces", "/skus")


class CutOffError(Exception):
    """Like Ctrl-C, it is no error that a command handles."""


class Line:
    """A hook for the rehearsal's server. Once it is cut, no later call gets through."""

    def __init__(self):
        self.is_cut = self.was_cut = False
        self.stops = None
        self._left = None
        self._lock = threading.Lock()

    def cut_at(self, point):
        """Points count from 0. A read has one; a call that changes things has one on each side."""
        self._left, self.is_cut = point, False

    @contextlib.contextmanager
    def __call__(self, call):
        self.is_cut |= bool(self.stops and self.stops(call))
        reads = call.method == "GET" and "/operations/" not in call.path
        is_companion = call.path.endswith(_COMPANIONS) or call.query.get("$expand") == "userData"
        is_lock = "/deployments" in call.path  # its own tests cut these
        self._pass(counts=not (is_lock or (reads and is_companion)))
        yield
        if not reads:
            self._pass(counts=not is_lock)

    def _pass(self, *, counts):
        with self._lock:
            if counts and self._left is not None:
                self.is_cut |= self._left == 0
                self._left -= 1
            if self.is_cut:
                raise RefusalError(_CUT, "CutOff", "The command was cut off.")


@contextlib.contextmanager
def cut_off(line, at=None):
    """Swallow the cut in this block. `at` picks a call that is not to get through."""

    def cutting(real):
        def method(*arguments, **keywords):
            try:
                return real(*arguments, **keywords)
            except NdforgeError:
                if line.is_cut:
                    raise CutOffError from None
                raise

        return method

    # The cut leaves the Azure port as CutOffError, so that no step takes it for a refusal.
    port = [name for name in vars(Azure) if not name.startswith("_")]
    line.stops = at
    try:
        with mock.patch.multiple(Fleet, **{name: cutting(getattr(Fleet, name)) for name in port}):
            yield
    except (CutOffError, NdforgeError):
        if not line.is_cut:
            raise
    line.was_cut, line.stops = line.is_cut, None
    line.cut_at(None)


def after_each_cut(new_world, command, again=None):
    """Yield each world after `command(world)` was cut off and `again`, or the same, has run."""
    for point in count():
        line = Line()
        with new_world(line) as world:
            line.cut_at(point)
            with cut_off(line):
                command(world)
            if not line.was_cut:
                assert point, "the command made no Azure call"
                return
            (again or command)(world)
            yield world


def worlds(folder, pretend, **scenario):
    """A `new_world` from `fakes.pretend`, or from anything like it."""
    numbers = count()

    @contextlib.contextmanager
    def new_world(hook):
        (own := folder / str(next(numbers))).mkdir()
        with pretend(own) as lab:
            lab.scenario(**scenario)
            lab.hook = hook
            yield lab

    return new_world


def is_at_rest(lab):
    """Nothing is noted, held or half made, and Slurm knows the nodes that exist and no others."""
    scale_set = lab.cloud.get(lab.scale_set_id)
    nodes = {guest.name: guest.power for guest in lab.guests() if guest.instance_id}
    assert [key for key in scale_set["tags"] if key.startswith(journal.TAG)] == []
    assert list(nodes.values()) == ["running"] * scale_set["sku"]["capacity"]
    assert {name: each.hold for name, each in lab.in_slurm.items()} == dict.fromkeys(nodes)
    return True
