"""The real repair service on the rehearsal's Azure, with the shell and the clock faked."""

import contextlib
from dataclasses import replace
from unittest import mock

from control.fakes import BAD_GPU, HEALTHY
from ndforge.control.autorepair.limits import Limits
from ndforge.machine.repair_settings import RepairSettings
from ndforge.operate.repair_service import Service
from operate.deployed import NAME
from operate.fakes import Pretence
from support.builders import SUBSCRIPTION
from support.mocks import CLIENT_ID, MUNGE_KEY

ECC = replace(BAD_GPU, facts={"persistent": True})


def settings(mode, **more):
    subscription = SUBSCRIPTION.split("/")[2]
    where = {"cluster": NAME, "group": NAME, "subscription": subscription}
    return RepairSettings(**where, client_id=CLIENT_ID, mode=mode, key_seed=MUNGE_KEY, **more)


class Looping(Pretence):
    def __init__(self, folder, stack, keys):
        self.cures = {}  # by name: says whether a boot has mended the node
        super().__init__(folder, stack, {"autoRepair": "replace"} | keys)
        self.state = folder / "loop"
        adapters = {"OpenSsh": lambda access: self, "time": self.clock}
        stack.enter_context(mock.patch.multiple("ndforge.operate.repair_service", **adapters))

    def break_node(self, name, until=lambda guest: False, finding=ECC):
        self.machines[name].gate, self.cures[name] = (finding,), until
        self.admit(name)

    def boot(self, name):
        machine = self.machines[name]
        if name in self.cures and self.cures[name](machine.guest):
            machine.gate = HEALTHY
        super().boot(name)

    def run_loop(self, turns=12, **more):
        """As a new process, until it has twice had nothing to do. Returns what it has logged."""
        with self.entered():
            wanted = settings(self.keys["autoRepair"], **more)
            service = Service(wanted, self.state, Limits(settle=0))
            before, rests = len(service.loop.history.log), 0
            for _ in range(turns):
                rests = 0 if service.loop.turn() else rests + 1
                service.post()
                if rests == 2:
                    break
                self.clock.sleep(3600 * rests)
        return "\n".join(f"{it.subject}: {it.message}" for it in service.loop.history.log[before:])

    @property
    def actions(self):
        """What Azure was asked to do to machines."""
        calls = [it for it in self.calls if it.method == "POST" or "sku" in it.body]
        return ["add" if "sku" in it.body else it.path.rpartition("/")[2] for it in calls]


@contextlib.contextmanager
def looping(folder, **keys):
    with contextlib.ExitStack() as stack:
        yield Looping(folder, stack, keys)
