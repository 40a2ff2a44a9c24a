"""The rehearsal's Azure with pretend machines and a pretend Slurm, for tests that must be quick.

The commands are the real ones. tests/rigs/cluster runs them against real sshd and Slurm.
"""

import contextlib
import gzip
import hashlib
import json
import shlex
from dataclasses import asdict, dataclass, field, replace
from unittest import mock

from ndforge.control import cluster as cluster_module
from ndforge.control.slurm import Job, Record
from ndforge.machine.manifest import FIRST_BOOT_FILE, Manifest
from ndforge.operate import ssh
from ndforge.operate.access.reply import Reply
from ndforge_node.findings import Action, Finding, Status
from ndforge_node.slurm.admission import BOOTING, is_someone_elses
from operate.deployed import Deployed

AWAY = " : Not responding"
HEALTHY = (Finding("ib-pkey", Status.PASS, "InfiniBand ports", "key 0x8011"),)
BAD_GPU = Finding("gpu-ecc", Status.FAIL, "GPU 3", "2 uncorrected errors", "", Action.REBOOT)


@dataclass
class Pretend:
    """One machine. Set its fields to make it misbehave."""

    guest: object
    manifest: Manifest
    gate: tuple = HEALTHY
    events: tuple = ()
    driver: str = "580.65.06"
    answers: bool = True
    busy: str = ""  # "upload" or "gpus-used"
    scripts: list = field(default_factory=list)

    def files(self):
        stamp = {"format": 1, "boot_id": "b", "uptime": 5}
        done = [Finding("setup-slurm", Status.PASS, "slurm", "done").as_dict()]
        stored = {
            "verdict": {"findings": [each.as_dict() for each in self.gate]},
            "setup": {"findings": done},
            "events": {"events": [asdict(each) for each in self.events]},
        }
        return {
            **{f"/var/lib/ndforge/{k}.json": json.dumps(stamp | v) for k, v in stored.items()},
            "/opt/ndforge/ndforge_node/release": self.manifest.agent,
            FIRST_BOOT_FILE: self.manifest.first_boot,
            "/sys/module/nvidia/version": self.driver,
            "/proc/sys/kernel/random/boot_id": "b",
            "/proc/uptime": "9.0 1.0",
        }

    def probed(self):
        sums = (
            f"{hashlib.sha256(text.encode()).hexdigest()}  {path}\n"
            for path, text in self.manifest.files.items()
        )
        return "".join([*sums, *(f"==> {path} <==\n{t}\n" for path, t in self.files().items())])


class Pretence(Deployed):
    """`machines` and `records` are by host name. `slow` nodes fail against a neighbour."""

    def __init__(self, folder, stack, keys):
        super().__init__(folder, stack, keys, self._follow)
        self.machines, self.records, self.jobs = {}, {}, []
        self.slow, self.tested = set(), []
        self.head_says = "no route to host"  # while it does not answer
        self.on_sleep = lambda: None
        self.handlers = {}  # a piece of a script: function(machine, script, stdin) -> Reply
        self.up()
        stack.enter_context(mock.patch.object(ssh.Ssh, "connect", _method(self._connect)))
        stack.enter_context(mock.patch.object(ssh.Ssh, "_call", _method(self._call)))
        nap = _method(lambda *_: self.on_sleep())
        stack.enter_context(mock.patch.object(cluster_module.Cluster, "sleep", nap))
        stack.enter_context(mock.patch("ndforge.control.fabric.neighbours.against_neighbours", self._test))

    @property
    def head(self):
        return self.machines["lab-dev-head"]

    @property
    def names(self):
        """The nodes', oldest first."""
        return [name for name in self.machines if name != "lab-dev-head"]

    def start_job(self, *names):
        self.jobs.append(Job(str(100 + len(self.jobs)), "ada", frozenset(names)))

    def drain_reason(self, name):
        record = self.records[name]
        return record.reason.removesuffix(AWAY) if record.is_drained else None

    def drain(self, name, reason):
        self.records[name] = replace(self.records[name], state="idle+drain", reason=reason)

    def admit(self, name):
        """What the node's agent does after each run of its gate."""
        record, machine = self.records.get(name), self.machines[name]
        if record and not is_someone_elses(record):
            bad = [each for each in machine.gate if each.status.exit_code]
            self.records[name] = replace(record, state="idle", reason="none")
            if bad or not machine.gate:
                self.drain(name, f"ndforge: {bad[0].id}: {bad[0].message}" if bad else BOOTING)

    def _follow(self, guests):
        known = {each.guest.vm_id: each for each in self.machines.values()}
        self.machines = {}
        for guest in guests:
            name, machine = guest.name, known.get(guest.vm_id)
            has_booted = machine is None or machine.guest.boots != guest.boots
            if machine is None or machine.guest.disk != guest.disk:
                is_head = name == "lab-dev-head"
                stored = self.cloud.get(guest.owner, user_data=True)
                user_data = (stored if is_head else stored["virtualMachineProfile"])["userData"]
                fresh = Manifest.decode(user_data)
                machine = replace(machine, manifest=fresh) if machine else Pretend(guest, fresh)
            self.machines[name], machine.guest = machine, guest
            if has_booted and guest.power == "running" and name != "lab-dev-head":
                self._register(name, guest.address)

    def _register(self, name, address):
        before = self.records.get(name)
        self.records[name] = Record(name, "idle", address, "gpu:h100:8", "none")
        if before and is_someone_elses(before):
            # As Slurm does for a node that is away for three minutes.
            self.drain(name, f"{before.reason.removesuffix(AWAY)}{AWAY}")
        self.admit(name)

    def _connect(self, client):
        if not (self.head.answers and self.head.guest.power == "running"):
            return Reply(None, b"", self.head_says)
        client.has_reached_head = True
        return None

    def _call(self, client, target, command, stdin, seconds):
        machine, script = self.machines.get(target.name), shlex.split(command)[-1]
        if not (machine and machine.answers and machine.guest.power == "running"):
            return Reply(None, b"", "no route to host")
        machine.scripts.append(script)
        for piece, handler in self.handlers.items():
            if piece in script:
                return handler(machine, script, stdin)
        if script == "true":
            return Reply(0)
        if "/proc/uptime" in script:
            return Reply(0, machine.probed().encode())
        if "gpus-used" in script:
            return Reply(0, machine.busy.encode())
        if script.startswith("ndforge-node snapshot"):
            return Reply(0, gzip.compress(b"a snapshot"))
        if script == "ndforge-node slurm admit":
            self.admit(target.name)
            return Reply(0)
        return self._slurm(*shlex.split(script))

    def _slurm(self, tool, *arguments):
        if tool == "sinfo":
            rows = ("|".join(asdict(each).values()) for each in self.records.values())
            return Reply(0, "\n".join(rows).encode())
        if tool == "squeue":
            rows = (f"{job.id}|{job.user}|{','.join(job.nodes)}" for job in self.jobs)
            return Reply(0, "\n".join(rows).encode())
        if tool == "sh" and "requeue" in arguments[1]:
            self.jobs = [job for job in self.jobs if job.id not in arguments[1].split()]
            return Reply(0)
        assert tool == "scontrol", f"no pretend machine knows {tool}"
        given = dict(each.split("=", 1) for each in arguments[1:])
        for name in given["NodeName"].split(","):
            if (name in self.records) == (arguments[0] == "create"):
                return Reply(1, b"", "slurm_update error: Invalid node name specified")
            if arguments[0] == "create":
                self.records[name] = Record(name, "future", name, "(null)", "none")
            elif arguments[0] == "delete":
                del self.records[name]
            elif given["State"] == "RESUME":
                self.records[name] = replace(self.records[name], state="idle", reason="none")
            else:
                self.drain(name, given["Reason"])
        return Reply(0)

    def _test(self, cluster, nodes, *, baseline=None):
        """Stands in for nccl-tests. Slurm must still be keeping jobs off the nodes."""
        for node in nodes:
            assert cluster.slurm is None or self.drain_reason(node.name), f"{node.name} takes jobs"
        self.tested += [node.name for node in nodes]
        verdicts = {n.name: Status.FAIL if n.name in self.slow else Status.PASS for n in nodes}
        return [Finding("nccl-pair", status, name, "pretend") for name, status in verdicts.items()]


def _method(function):
    return lambda *arguments: function(*arguments)


@contextlib.contextmanager
def pretend(folder, **keys):
    """`with pretend(tmp_path, nodes=4) as lab: lab.ndforge("status")`"""
    with contextlib.ExitStack() as stack:
        yield Pretence(folder, stack, keys)
