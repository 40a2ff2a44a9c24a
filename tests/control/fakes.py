"""Fakes of control's ports. tests/rigs/cluster runs the real scripts over real sshd and Slurm."""

import hashlib
from base64 import b64encode
from dataclasses import dataclass, replace
from itertools import count

from control.fabric import H100, printed
from ndforge.arm.machines import Head, Node
from ndforge.control.activity import ListProcesses, Processes, TrySudo
from ndforge.control.autorepair import board
from ndforge.control.autorepair.observation import ReadHost
from ndforge.control.autorepair.steps import RunGate
from ndforge.control.fabric import bench, peers, reservation
from ndforge.control.fabric.rounds import RunRound
from ndforge.control.holds import Admit
from ndforge.control.inventory import Inventory
from ndforge.control.ports import Cause, Failure
from ndforge.control.probe import Probe, Reading
from ndforge.control.repairs.evidence import TakeSnapshot
from ndforge.control.slurm import (
    CreateNodes,
    DeleteNodes,
    ListJobs,
    ListNodes,
    RequeueJob,
    SetState,
)
from ndforge.control.sync import Install, WriteSecrets
from ndforge.machine.manifest import Manifest
from ndforge_node.findings import Action, Finding, Status
from ndforge_node.slurm.client import BOOTING, SlurmJob, SlurmNode

HEAD = "lab-dev-head"
AWAY = " : Not responding"
BAD_GPU = Finding("gpu-ecc", Status.FAIL, "GPU 3", "2 uncorrected errors", "", Action.REBOOT)
NO_ROUTE = Failure(Cause.NOT_UP_YET, "no route to host")
DENIED = Failure(Cause.LOGIN_DENIED, "azureuser@10.42.0.4: Permission denied (publickey).")
SLURM_IS_DOWN = Failure(Cause.SCRIPT_FAILED, "Unable to contact slurm controller")


def on_partition(key):
    """The verdict of a healthy node."""
    return (Finding("ib-pkey", Status.PASS, "InfiniBand ports", "fine", facts={"pkey": key}),)


HEALTHY = on_partition("0x8011")


class FakeClock:
    """Time passes only in a sleep, and `on_sleep` is called for each."""

    def __init__(self):
        self.now = 0
        self.on_sleep = lambda: None

    def time(self):
        return 1_767_225_600 + self.now

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        self.on_sleep()


@dataclass
class FakeMachine:
    """Set its fields to make it misbehave."""

    manifest: Manifest
    guest: object = None  # the rehearsal's VM, if that is the Azure in use
    is_on: bool = True
    answers: bool = True
    gate: tuple = HEALTHY
    events: tuple = ()
    driver: str = "580.65.06"
    processes: Processes = Processes()  # noqa: RUF009 - it is frozen
    snapshot: bytes = b"a snapshot"
    rack: str | None = None

    @property
    def host(self):
        return f"HOST-{self.guest.instance_id}-{self.guest.hosts}" if self.guest else ""

    def reading(self):
        files = self.manifest.files.items()
        return Reading(
            gate=self.gate,
            setup=[Finding("setup-slurm", Status.PASS, "slurm", "done")],
            events=self.events,
            driver=self.driver,
            agent=self.manifest.agent,
            first_boot=self.manifest.first_boot,
            digests={path: hashlib.sha256(text.encode()).hexdigest() for path, text in files},
        )


class FakeShell:
    """Machines with their agents, and a Slurm controller. Both are kept by host name.

    `instead[RequestType]` is a function of the machine and the request that answers in its place.
    """

    def __init__(self):
        self.has_reached_head = False
        self.machines, self.in_slurm, self.jobs = {}, {}, []
        self.instead, self.asked = {}, []
        self.heads_failure = NO_ROUTE  # while it does not answer
        self.posted, self.posted_at = {}, 0  # the repair loop's folder on the head
        self.slow = set()  # the nodes that have half their speed on the fabric
        self.output = self._all_reduce  # what a test of these nodes prints
        self.ran = []  # the nodes of each test run
        self.tested = []  # the nodes that were tested while Slurm kept jobs off them

    def connect(self, inventory):
        head = self.machines[HEAD]
        if not (head.answers and head.is_on):
            return self.heads_failure
        self.has_reached_head = True
        return None

    def ask(self, inventory, machines, request):
        return {each.name: self._ask(inventory, each.name, request) for each in machines}

    def forget(self, machines):
        pass

    def close(self):
        self.has_reached_head = False

    @property
    def head(self):
        return self.machines[HEAD]

    @property
    def names(self):
        """The nodes' names, oldest first."""
        return [name for name in self.machines if name != HEAD]

    def start_job(self, *names):
        job_id = str(100 + len(self.jobs))
        self.jobs.append(SlurmJob(job_id, "RUNNING", "None", "", "ada", ",".join(names), ""))

    def set_state(self, name, state, reason="none"):
        self.in_slurm[name] = SlurmNode.parse(name, state, name, "gpu:h100:8", reason)

    def drain(self, name, reason):
        self.set_state(name, "idle+drain", reason)

    def drain_reason(self, name):
        node = self.in_slurm[name]
        return node.reason.text.removesuffix(AWAY) if node.is_drained else None

    def admit(self, name):
        """What the node's agent does after each run of its gate."""
        node, gate = self.in_slurm.get(name), self.machines[name].gate
        if node and not node.is_kept_out:
            self.set_state(name, "idle")
            if bad := [each for each in gate if each.status.exit_code]:
                self.drain(name, f"ndforge: {bad[0].id}: {bad[0].message}")
            elif not gate:
                self.drain(name, BOOTING)

    def boot(self, name):
        before = self.in_slurm.get(name)
        self.set_state(name, "idle")
        if before and before.is_kept_out:
            # Slurm appends this once a node has been away for three minutes.
            self.drain(name, before.reason.text.removesuffix(AWAY) + AWAY)
        self.admit(name)

    def _ask(self, inventory, name, request):
        if failure := self.connect(inventory):
            behind = Failure(Cause.HEAD_UNREACHABLE, "the head cannot be reached")
            return failure if name == HEAD else behind
        machine = self.machines.get(name)
        if not (machine and machine.answers and machine.is_on):
            return NO_ROUTE
        self.asked.append(request)
        if override := self.instead.get(type(request)):
            return override(machine, request)
        return self._answer(name, machine, request)

    def _answer(self, name, machine, request):
        match request:
            case Probe():
                return machine.reading()
            case ReadHost():
                return machine.host
            case ListProcesses():
                return machine.processes
            case TakeSnapshot():
                return machine.snapshot
            case bench.ReadRack():
                return machine.rack
            case peers.ReadKeys():
                return peers.Keys("ssh-ed25519 AAAA", None)
            case RunRound(groups=groups):
                self.ran += map(list, groups)
                return [self.output(group) for group in groups]
            case Admit() | RunGate():
                self.admit(name)
            case Install(manifest):
                machine.manifest = manifest
            case TrySudo() | WriteSecrets() | peers.InstallKeys():
                pass
            case _:
                assert name == HEAD, f"only the head answers {request}"
                return self._control(request)
        return None

    def _control(self, request):
        match request:
            case ListNodes():
                return dict(self.in_slurm)
            case ListJobs():
                return list(self.jobs)
            case board.Read(files):
                age = int(self.clock.time() - self.posted_at)
                posted = {n: b64encode(self.posted[n]).decode() for n in files if n in self.posted}
                rows = [f"ndforge-board {age}", *(f"{n}:{text}" for n, text in posted.items())]
                try:
                    return request.parse("\n".join(rows).encode())
                except ValueError:
                    return Failure(Cause.UNREADABLE, "its answer cannot be read")
            case board.Post(files):
                self.posted |= files
                self.posted_at = self.clock.time() if board.REPORT in files else self.posted_at
            case reservation.ListRepairReservations():
                return {}
            case reservation.Reserve():
                pass
            case reservation.EndReservation(held=held):
                self.tested += held
            case RequeueJob(job_id):
                self.jobs[:] = [job for job in self.jobs if job.id != job_id]
            case CreateNodes(names) if not self.in_slurm.keys() & names:
                for name in names:
                    self.set_state(name, "future")
            case DeleteNodes(names) if self.in_slurm.keys() >= set(names):
                for name in names:
                    del self.in_slurm[name]
            case SetState(names, _, reason) if self.in_slurm.keys() >= set(names):
                for name in names:
                    self.drain(name, reason)
            case CreateNodes() | DeleteNodes() | SetState():
                return Failure(Cause.SCRIPT_FAILED, "Invalid node name specified")
            case _:
                raise AssertionError(f"no fake machine knows {request}")
        return None

    def _all_reduce(self, group):
        together = 185 if self.slow.intersection(group) else 370
        return printed(group, 479 if len(group) == 1 else together)


class FakeJournal:
    def __init__(self):
        self.entries = {}

    def find(self, inventory, operation):
        return self.entries.get(operation)

    def write(self, entry):
        self.entries[entry.operation] = entry

    def close(self, operation):
        self.entries.pop(operation, None)


class FakeAzure:
    """As much of Azure as a repair and a replacement need. `done` lists what it was asked to do."""

    scale_set_id = "/lab-dev-nodes"

    def __init__(self, shell, nodes):
        self._shell, self._numbers, self._nodes, self.done = shell, count(1), [], []
        self._head = Head(name=HEAD, resource_id="/head", vm_id="head", size="", power="running")
        shell.machines[HEAD] = FakeMachine(Manifest({}, "agent"))
        self.set_capacity(nodes)
        self.done.clear()

    def read(self):
        scale_set = {
            "sku": {"name": H100.name, "capacity": len(self._nodes)},
            "tags": {"ndforge-scheduler": "slurm"},
            "virtualMachineProfile": {
                "osProfile": {"computerNamePrefix": "lab-dev-"},
                "storageProfile": {"imageReference": {"version": "22.04.2026010101"}},
            },
        }
        return Inventory(scale_set, self.nodes(), self._head)

    def nodes(self, addresses=False):
        return list(self._nodes)

    def judge_growth(self, inventory, more):
        return [], []

    def restart(self, nodes):
        for node in nodes:
            self.done.append(f"restart {node.name}")
            self._shell.boot(node.name)

    def set_capacity(self, nodes, meanwhile=lambda: None):
        while len(self._nodes) < nodes:
            number = str(next(self._numbers))
            name = f"lab-dev-{number:0>6}"
            ids = {"resource_id": f"/{name}", "vm_id": f"vm-{number}", "instance_id": number}
            self._nodes.append(Node(name=name, instance_name=name, placement_group="one", **ids))
            self.done.append(f"add {name}")
            meanwhile()
            self._nodes[-1] = replace(self._nodes[-1], power="running", address=f"10.0.1.{number}")
            self._shell.machines[name] = FakeMachine(Manifest({}, "agent"))
            self._shell.boot(name)

    def delete(self, nodes):
        for node in nodes:
            self.done.append(f"delete {node.name}")
            self._nodes.remove(node)
            del self._shell.machines[node.name]
