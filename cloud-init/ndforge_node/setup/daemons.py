"""Start munge, and the controller on the head or slurmd on a node."""

from __future__ import annotations

import re
import socket
from collections.abc import Callable

from ndforge_node import disks
from ndforge_node.setup import accounting, services
from ndforge_node.setup.machine import Machine, NotYetError, StepError
from ndforge_node.site import (
    CONTROLLER_DISK,
    CONTROLLER_PORT,
    DAEMON_OPTIONS_FILE,
    MUNGE_KEY_FILE,
    PLUGINS_DIR,
)
from ndforge_node.slurm.client import BOOTING, Client

_MUNGES_KEY_FILE = "/etc/munge/munge.key"
_LABEL = "ndforge-slurm"
# The first data disk, on a SCSI and on an NVMe controller.
_DATA_DISKS = ("/dev/disk/azure/scsi1/lun0", "/dev/disk/azure/data/by-lun/0")
_JOB_MEMORY_PERCENT = 95
_START_SECONDS = 30


def start_munge(machine: Machine) -> None:
    key = machine.host.read(MUNGE_KEY_FILE)
    if not key:
        # The HPC image asks Azure for news only every 5 minutes.
        raise NotYetError("Azure's custom script extension has not delivered the key yet")
    changed = machine.host.save(_MUNGES_KEY_FILE, key, 0o400)
    machine.run("chown", "munge:munge", _MUNGES_KEY_FILE)
    # A run that broke off after saving the key left the daemon with the old one.
    fresh = changed or not machine.host.exists(DAEMON_OPTIONS_FILE)
    machine.run("systemctl", "restart" if fresh else "start", "munge.service")


def start_controller(machine: Machine) -> None:
    _name_address(machine, socket.gethostname(), machine.slurm.controller)
    if not disks.mounted_at(machine.host, CONTROLLER_DISK):
        _mount_controller_disk(machine)
    machine.make_folder(f"{CONTROLLER_DISK}/state", "700", "slurm")
    if machine.site.accounting:  # a controller that knows of them may wait for them as it starts
        services.if_set_up(machine, "start", *accounting.DAEMONS)
    _start(machine, "slurmctld", "", lambda: machine.ask("scontrol", "ping"))


def join(machine: Machine) -> None:
    """Start slurmd, which registers the node as drained until its gate passes."""
    host, slurm = machine.host, Client(machine.host, machine.slurm.controller)
    gres = str(machine.slurm.gres)
    _await_gpus(machine, int(gres.split(":")[2]))
    address = _own_address(machine)
    _name_address(machine, slurm.name, address)
    if not machine.has_nvme:
        machine.make_folder(machine.scratch_path, "1777")
    features = gres.split(":")[1] + (",containers" if host.names(PLUGINS_DIR) else "")
    known = slurm.nodes().get(slurm.name)
    held = known.reason.text if known and known.is_kept_out else None
    if known and (known.address != address or known.gres != gres or known.is_invalid):
        # The record is of an earlier machine of this name, and Slurm would never correct it.
        machine.run("systemctl", "stop", "slurmd.service")
        slurm.update("State=DOWN", f"Reason={held or BOOTING}")
        slurm.run("scontrol", "delete", f"NodeName={slurm.name}")
    elif known:
        slurm.update(f"AvailableFeatures={features}", f"ActiveFeatures={features}")
    memory = re.search(r"MemTotal:\s*(\d+)", host.read("/proc/meminfo") or "")
    megabytes = int(memory[1] if memory else 0) // 1024 * _JOB_MEMORY_PERCENT // 100
    node = f'Gres={gres} Feature={features} RealMemory={megabytes} State=DRAIN Reason="{BOOTING}"'
    options = f"-Z --conf-server {machine.slurm.controller}:{CONTROLLER_PORT} --conf '{node}'"
    _start(machine, "slurmd", options, lambda: slurm.name in slurm.nodes())
    if held:
        slurm.update("State=DRAIN", f"Reason={held}")
    machine.ask("ndforge-node", "slurm", "admit")


def _await_gpus(machine: Machine, expected: int) -> None:
    """slurmd exits if a GPU's device is missing, and the image loads AMD's driver minutes late."""
    host = machine.host
    devices = host.names("/dev/dri") if host.exists("/dev/kfd") else host.names("/dev")
    found = sum(bool(re.fullmatch(r"(nvidia|renderD)\d+", name)) for name in devices)
    if found < expected:
        raise NotYetError(f"the GPU driver has made the devices of {found} of {expected} GPUs")


def _start(machine: Machine, daemon: str, options: str, is_up: Callable[[], object]) -> None:
    quoted = options.replace('"', '\\"')
    changed = machine.host.save(DAEMON_OPTIONS_FILE, f'{daemon.upper()}_OPTIONS="{quoted}"\n')
    machine.run("systemctl", "restart" if changed else "start", f"{daemon}.service")
    for _ in range(_START_SECONDS):
        if is_up():
            return
        machine.host.sleep(1)
    raise StepError(f"{daemon} has not come up; see `journalctl -u {daemon}`")


def _mount_controller_disk(machine: Machine) -> None:
    device = next(filter(machine.host.exists, _DATA_DISKS), None)
    if device is None:
        raise StepError(f"the controller's disk is not at {' or '.join(_DATA_DISKS)}")
    signature = disks.probe(machine.host, device)
    if signature is None:
        machine.run("mkfs.ext4", "-q", "-L", _LABEL, device)
    elif signature.label != _LABEL:
        raise StepError(f"{device} holds someone else's data, and is left alone")
    machine.run("mkdir", "-p", CONTROLLER_DISK)
    machine.run("mount", device, CONTROLLER_DISK)


def _own_address(machine: Machine) -> str:
    """The address that reaches the controller. Connecting a UDP socket sends nothing."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((machine.slurm.controller, 1))
        return str(probe.getsockname()[0])


def _name_address(machine: Machine, name: str, address: str) -> None:
    """Ubuntu maps the host's name to 127.0.1.1, which Gloo would then give its peers."""
    lines = (machine.host.read("/etc/hosts") or "").splitlines()
    others = [line for line in lines if name not in line.split()[1:] or "localhost" in line]
    machine.host.save("/etc/hosts", "\n".join([f"{address} {name}", *others, ""]))
