"""A head and two nodes with real munge and Slurm, set up by their custom data and extension.

systemd, the GPUs, the metadata service and NFS are stand-ins. No host name resolves.
"""

import base64
import contextlib
import gzip
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer

from ruamel.yaml import YAML

from ndforge import scaffold
from ndforge.arm.properties import dig
from ndforge.machine.extension import text_of
from ndforge_components import Cluster
from node import hardware
from node.fakes import FakeImds, event, serving
from rigs import blob
from rigs.cluster import namespaces
from rigs.cluster.namespaces import GATEWAY, GUEST_FILES, Machine
from support.builders import KEY, spec
from support.mocks import HEAD_ADDRESS, Deployment
from support.outside import missing_rig, program

USER = "ada"
_WITHOUT_CGROUPS = (
    "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/affinity\nPrologFlags=Alloc\n"
)
_ACTIVITY = (
    "--query-gpu=utilization.gpu,utilization.memory,power.draw,power.limit "
    "--format=csv,noheader,nounits"
)
# The daemons take seconds to start, so only the tests that are about them have them.
UNRECORDED = {"monitoring": False, "accounting": False}
_ENDED = ("COMPLETED", "FAILED", "CANCELLED")
_PATIENCE_SECONDS = 400  # only keeps a broken test from hanging


class _WrongFiles(BaseHTTPRequestHandler):
    """A mirror of GitHub whose files have been swapped."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"not the release")

    def log_message(self, *args):
        pass


def until(condition, seconds=0.2):
    began = time.monotonic()
    while not (answer := condition()):
        waited = time.monotonic() - began
        assert waited < _PATIENCE_SECONDS, "the condition never held"
        time.sleep(max(seconds, min(waited / 10, 1)))  # most conditions start several processes
    return answer


class Node(Machine):
    imds: FakeImds

    def boot(self):
        self.sh("systemctl start ndforge-watch.service")
        self.run("ndforge-node setup >>/var/log/ndforge-setup.log 2>&1")

    def run_gate(self):
        until(self.path("/var/lib/ndforge/events.json").exists)
        self.sh("systemctl start ndforge-gate.service")

    def age_verdict(self):
        file = self.path("/var/lib/ndforge/verdict.json")
        verdict = json.loads(file.read_text())
        file.write_text(json.dumps(verdict | {"uptime": verdict["uptime"] - 30}))

    def set_gpus(self, **first):
        self.write("/rig/outputs/nvidia-smi -q -x", hardware.nvidia_xml(first))

    def announce(self, event_id, seconds_ahead, kind="Redeploy"):
        deadline = formatdate(time.time() + seconds_ahead, usegmt=True)
        self.imds.events = [event(EventId=event_id, EventType=kind, NotBefore=deadline)]

    def redeploy(self):
        """The same OS disk and address on another host."""
        self.power_off()
        self.imds.events = []
        self.power_on()
        self.boot()

    def log(self, name):
        file = self.path(f"/var/log/{name}.log")
        return file.read_text() if file.exists() else ""


class Queue:
    """Jobs of `USER`, on a cluster with `sh`, `home` and `store`."""

    def job(self, job, field="State"):
        return self.sh(f"squeue --noheader --states all --jobs {job} --Format {field}:")

    def submit(self, arguments, variables=""):
        return self.sh(f"{variables} sbatch --parsable --mem=0 {arguments}")

    def start(self, arguments):
        """Submit a job that prints one line and then sleeps, and wait for that line."""
        job = self.submit(f"{arguments} --output %j.log --wrap 'echo up; srun sleep 3600'")
        until(lambda: self.output(job))
        return job

    def train(self, arguments, variables="", options="--nodes 2", script="train.sbatch", ranks=2):
        """The shipped template, for nodes that have no containers and two cores."""
        small = f"--constraint h100 --gpus-per-node {ranks} --cpus-per-task 2 --output %j.log"
        defaults = f"IMAGE= NDFORGE_CHECKPOINT_URL='{self.store}'"
        return self.submit(f"{small} {options} {script} {arguments}", f"{defaults} {variables}")

    def await_output(self, job, text):
        until(lambda: text in self.output(job) or self.job(job) in _ENDED)
        assert text in self.output(job)

    def output(self, job):
        file = self.home / USER / f"{job}.log"
        return file.read_text() if file.exists() else ""

    def finish(self, job):
        until(lambda: self.job(job) in _ENDED, 0.5)
        return self.output(job)


class Lab(Queue):
    def __init__(self, folder, stack, keys):
        self.home = folder / "home"
        self.home.mkdir()
        self.store = f"/home/{USER}/store"
        mirror = stack.enter_context(serving(TCPServer((GATEWAY, 0), _WrongFiles)))
        self.spec = spec(
            **{
                "preflight": "off",
                "slurmVersion": slurm_version(),
                "home": "none",  # the rig mounts one folder there on all machines
                "users": [
                    {"name": USER, "sshPublicKey": KEY},
                    {"name": "azureuser", "sshPublicKey": KEY, "uid": 20_000},
                ],
                "githubMirror": f"http://{GATEWAY}:{mirror.server_address[1]}",
                "containers": False,
                **UNRECORDED,
                "approveMaintenance": True,
                "environment": {"NDFORGE_SHARED": "/home"},
                "gate": {"bootWaitSeconds": 1},
                **keys,
            }
        )
        deployed = Deployment().run(lambda: Cluster("lab", self.spec))
        head = deployed.one("VirtualMachine").inputs
        profile = deployed.one("VirtualMachineScaleSet").inputs["virtualMachineProfile"]
        self.head = Node(folder / head["vmName"], self.home, HEAD_ADDRESS)
        prefix = dig(profile, "osProfile.computerNamePrefix")
        self.nodes = [
            Node(folder / f"{prefix}00000{n}", self.home, f"10.42.0.1{n}") for n in (0, 1)
        ]
        scripts = extension_scripts(deployed)
        for machine in (self.head, *self.nodes):
            stack.callback(machine.power_off)
            machine.power_on()
            role, inputs = ("head", head) if machine is self.head else ("node", profile)
            install(machine, base64.b64decode(dig(inputs, "osProfile.customData")), scripts[role])
        self.head.sh("ndforge-node setup")
        for node in self.nodes:
            node.imds = stack.enter_context(serving(FakeImds(GATEWAY)))
            node.write("/rig/imds", node.imds.url)
        with ThreadPoolExecutor() as pool:
            list(pool.map(Node.boot, self.nodes))
        for name, text in scaffold.job_files(self.spec).items():
            (self.home / USER / name).write_text(text)
        shutil.copy(GUEST_FILES / "plain_trainer.py", self.home / USER)

    def sh(self, script):
        """As a user on the head."""
        return self.head.sh(script, USER)

    def node(self, node, field):
        return self.sh(f"sinfo --noheader --nodes {node.name} --Format {field}:")

    def drain_reason(self, node):
        return self.node(node, "Reason") if "drain" in self.node(node, "StateComplete") else None

    def heal(self):
        """Back to two idle, healthy nodes."""
        self.head.sh(f"scancel --user {USER}")
        for node in self.nodes:
            node.imds.events = []
            node.imds.approved.clear()
            node.set_gpus()
            node.write("/rig/kernel.log", "Linux version 6.8.0\n")
            drain = node.path("/var/lib/ndforge/drain.json")
            until(lambda drain=drain: drain.exists() and 'causes": []' in drain.read_text())
            node.run_gate()
        until(lambda: self.sh("sinfo --noheader --Node --format %T").split() == ["idle"] * 2)

    def logs(self):
        tails = "tail -n 25 /var/log/{slurm*,ndforge*}.log"
        machines = (f"--- {m.name}\n{m.run(tails).stdout}" for m in (self.head, *self.nodes))
        return "\n".join(
            [*machines, self.head.run(f"sinfo -R; squeue; tail /home/{USER}/*.log").stdout]
        )


@contextlib.contextmanager
def grounds(*more_tools):
    """A folder for machines, their network, and the stack that clears both away."""
    for tool in ("slurmctld", "slurmd", "sbatch", "munged", "curl", "ip", "pgrep", *more_tools):
        program(tool)
    if os.geteuid() != 0 or not namespaces.is_cut_off():
        missing_rig("this needs root and a network of its own: run `make test-cluster` as root")
    with contextlib.ExitStack() as stack:
        # An overlay's changes cannot be kept on the filesystem that it shows.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
        stack.enter_context(namespaces.network())
        yield folder, stack


@contextlib.contextmanager
def running(tools=None, **keys):
    """`tools` is a folder that the machines see at /opt/tools."""
    with grounds() as (folder, stack):
        if tools:
            (folder / "tools").symlink_to(tools)
        yield Lab(folder, stack, keys)


def slurm_version():
    return subprocess.check_output([program("slurmd"), "-V"], text=True).split()[1]


def extension_scripts(deployed):
    """The Custom Script extension's script for a `node`, the `head` and `repair`, in base64."""
    profile = deployed.one("VirtualMachineScaleSet").inputs["virtualMachineProfile"]
    extensions = profile["extensionProfile"]["extensions"]
    [node] = [each for each in extensions if each["type"] == "CustomScript"]
    of_vms = (each.inputs for each in deployed.all("VirtualMachineExtension"))
    extensions = {"node": node, **{each["vmName"].rpartition("-")[2]: each for each in of_vms}}
    return {role: each["protectedSettings"]["script"] for role, each in extensions.items()}


def run_extension(machine, script):
    machine.write("/rig/extension.sh", text_of(script), 0o500)
    machine.sh("/rig/extension.sh && rm /rig/extension.sh")


def install(machine, custom_data, extension_script):
    """Do what cloud-init and Azure's agent do on a first boot."""
    _add_stand_ins(machine)
    config = YAML(typ="safe").load(gzip.decompress(custom_data))
    for file in config["write_files"]:
        content = base64.b64decode(file["content"]) if "encoding" in file else file["content"]
        if file.get("append"):
            machine.append(file["path"], content)
        else:
            machine.write(file["path"], content, int(file["permissions"], 8))
    for command in config["runcmd"]:
        machine.sh(command if isinstance(command, str) else shlex.join(command))
    run_extension(machine, extension_script)
    if machine.path("/etc/slurm/slurm.conf").exists() and not namespaces.own_cgroups():
        warnings.warn("no cgroup v1 here, so Slurm runs without its cgroup plugins", stacklevel=1)
        machine.append("/etc/slurm/slurm.conf", _WITHOUT_CGROUPS)


def _add_stand_ins(machine):
    tools = machine.path("/usr/local/bin")
    for name in ("systemctl", "systemd-cat", "dmesg", "torchrun"):
        shutil.copy(GUEST_FILES / name, tools)
    shutil.copy(GUEST_FILES / "dmesg", tools / "journalctl")
    shutil.copy(GUEST_FILES.parent.parent / "boot/guest/nvidia-smi", tools)
    shutil.copy(Path(sys.executable).with_name("py-spy"), tools)
    (tools / "sysctl").symlink_to("/bin/true")  # the kernel is the host's
    if (blob.TOOLS / "azcopy").exists():
        shutil.copy(blob.TOOLS / "azcopy", tools)
    if (prefix := Path(program("slurmd")).parent.parent) != Path("/usr"):
        machine.sh(f"ln -sf {prefix}/bin/* {prefix}/sbin/* /usr/local/bin")
    hardware.write_h100(machine.path("/rig/h100"))
    machine.path("/rig/h100/proc").symlink_to("/proc")
    for argv, output in hardware.h100_tools().items():
        machine.write(f"/rig/outputs/{' '.join(argv)}", output)
    # What an H100 showed while a kernel only waited.
    machine.write(f"/rig/outputs/nvidia-smi {_ACTIVITY}", "100, 0, 119.00, 700.00\n" * 8)
    machine.write("/rig/kernel.log", "Linux version 6.8.0\n")
