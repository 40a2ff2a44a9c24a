"""The scratch filesystem: RAID-0 over the local NVMe disks.

The disks keep their data over a reboot and come back blank on a new host, so every boot
reuses, reassembles or creates. Only blank disks and those that bear our label are written to.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from ndforge_node import disks, seal
from ndforge_node.checks.outcomes import failed, passed, warned
from ndforge_node.disks import Disk, Signature
from ndforge_node.findings import Action, Finding
from ndforge_node.host import Host, ToolError, ToolMissingError

LABEL = "ndforge"

_OUR_FILESYSTEM = Signature("xfs", LABEL)
_ARRAY = f"/dev/md/{LABEL}"
_DISKS = "local NVMe disks"
_TIMEOUT_SECONDS = 120


class _RefusalError(Exception):
    """Going on could destroy or hide someone's data."""

    def __init__(self, cause: str, *, fix: str, action: Action = Action.IGNORE) -> None:
        super().__init__(cause)
        self.action = action
        self.fix = fix


@dataclass(frozen=True)
class Inventory:
    """The local disks, by what may be done with them."""

    members: list[Disk]  # of our array
    formatted: list[Disk]  # hold our filesystem with no array
    blank: list[Disk]
    foreign: list[Disk]


def classify(local: Sequence[Disk]) -> Inventory:
    inventory = Inventory([], [], [], [])
    for disk in local:
        if disk.is_blank:
            inventory.blank.append(disk)
        elif disk.signature == _OUR_FILESYSTEM:
            inventory.formatted.append(disk)
        elif disk.signature and _is_our_array(disk.signature):
            inventory.members.append(disk)
        else:
            inventory.foreign.append(disk)
    return inventory


def _is_our_array(signature: Signature) -> bool:
    # mdadm puts a host name and a colon before the name.
    return signature.type == "linux_raid_member" and signature.label.split(":")[-1] == LABEL


def prepare(host: Host, path: str, expected: int | None, wait_seconds: float = 0) -> list[Finding]:
    if not expected and not disks.local_names(host):
        return [passed("nvme-count", _DISKS, "none")]
    # First, so that it holds during the wait and whatever goes wrong afterwards.
    findings = _seal(host, path)
    found = _await_disks(host, expected or 0, wait_seconds)
    if expected and found < expected:
        fix = "redeploy the node, unless an ephemeral OS disk accounts for the difference"
        findings.append(warned("nvme-count", _DISKS, f"{found} found, {expected} expected", fix))
    if not found:
        return [*findings, failed("scratch", path, "there is no local disk", Action.REBOOT)]
    try:
        inventory = classify(disks.local_disks(host))
        findings += map(_left_alone, inventory.foreign)
        findings.append(_provide(host, inventory, path, all_here=found >= (expected or 0)))
    except _RefusalError as refusal:
        findings.append(failed("scratch", path, str(refusal), refusal.action, refusal.fix))
    except ToolMissingError as error:
        fix = "install mdadm and xfsprogs"
        findings.append(failed("scratch", path, str(error), Action.IGNORE, fix))
    except ToolError as error:
        fix = "run as root; see the kernel log, then restart the node"
        findings.append(failed("scratch", path, str(error), Action.REBOOT, fix))
    return findings


def _seal(host: Host, path: str) -> list[Finding]:
    try:
        seal.apply(host, path)
    except ToolError as error:
        message = f"jobs can write to the OS disk while nothing is mounted here: {error}"
        return [warned("scratch-seal", path, message, "run as root")]
    return []


def _await_disks(host: Host, expected: int, wait_seconds: float) -> int:
    deadline = host.uptime() + wait_seconds
    while (found := len(disks.local_names(host))) < expected and host.uptime() < deadline:
        host.sleep(1)
    if found:
        # udev may be assembling the array right now. Where there is no udev, nothing is.
        with contextlib.suppress(ToolError):
            host.run("udevadm", "settle", timeout=30)
    return found


def _left_alone(disk: Disk) -> Finding:
    content = f"holds {disk.signature.type}" if disk.signature else "is in use"
    fix = f"to use it for scratch, save its data and run wipefs --all {disk.path}"
    return warned("nvme-foreign", disk.path, f"{content}; left alone", fix)


def _provide(host: Host, inventory: Inventory, path: str, *, all_here: bool) -> Finding:
    elsewhere = "choose another path with ndforge:scratchPath or --path"
    mount = disks.mounted_at(host, path)
    if mount and not seal.is_seal(mount, path):
        is_device = mount.source.startswith("/dev/") and "[" not in mount.source
        if is_device and disks.probe(host, mount.source) == _OUR_FILESYSTEM:
            return passed("scratch", path, f"{mount.source} is already mounted")
        return warned("scratch", path, f"{mount.source} is mounted here", elsewhere, declined=True)
    if not (inventory.members or inventory.formatted or inventory.blank):
        fix = "free a disk, or mount your own array here"
        return warned("scratch", path, "not mounted: no local disk is free", fix, declined=True)
    if host.names(path):
        fix = f"run `umount {path}; chattr -i {path}` and move them, or {elsewhere}"
        raise _RefusalError("mounting would hide the files here", fix=fix)

    device, is_new = _device(host, inventory, all_here=all_here)
    if is_new:
        # It can show remains of an old filesystem, which a boot after a failed mkfs would mount.
        _run(host, "wipefs", "--all", device)
    signature = None if is_new else disks.probe(host, device)
    if signature is None:
        _run(host, "mkfs.xfs", *(["-f"] if is_new else []), "-K", "-L", LABEL, device)
    elif signature != _OUR_FILESYSTEM:
        raise _RefusalError(
            f"{device} holds {signature.type} that ndforge did not make",
            fix=f"mount it yourself, or save its data and run wipefs --all {device}",
        )
    _run(host, "mount", "-t", "xfs", "-o", "noatime", device, path)
    if signature is not None:
        return passed("scratch", path, f"mounted {device} with its data")
    _run(host, "chmod", "1777", path)
    return passed("scratch", path, f"formatted and mounted {device}")


def _device(host: Host, inventory: Inventory, *, all_here: bool) -> tuple[str, bool]:
    """The device for the filesystem, and whether it is an array made just now."""
    if inventory.members:
        # While a disk is absent, a blank one may be a spare and not the member that is missing.
        return _recover_array(host, inventory.members, inventory.blank if all_here else [])
    if inventory.formatted or len(inventory.blank) == 1:
        return (inventory.formatted or inventory.blank)[0].path, False
    return _create_array(host, inventory.blank), True


def _recover_array(host: Host, members: list[Disk], blank: list[Disk]) -> tuple[str, bool]:
    arrays = sorted({holder for disk in members for holder in disk.holders})
    for array in arrays:
        if disks.is_running(host, array):
            return f"/dev/{array}", False

    paths = [disk.path for disk in members]
    width = disks.array_width(host, members[0])
    # A disk that is merely absent may return with its stripes; one that came back blank cannot.
    if width is None or len(members) + len(blank) < width:
        raise _RefusalError(
            f"only {len(members)} of the array's {width or 'unknown number of'} disks are here",
            fix="restart the node; to give up the data, stop the array with mdadm --stop "
            f"and run wipefs --all {' '.join(paths)}",
            action=Action.REBOOT,
        )
    for array in arrays:
        _run(host, "mdadm", "--stop", f"/dev/{array}")
    if len(members) >= width:
        _run(host, "mdadm", "--assemble", _ARRAY, *paths)
        return _array_on(host, members[0]), False
    _run(host, "mdadm", "--zero-superblock", *paths)
    return _create_array(host, members + blank), True


def _create_array(host: Host, members: list[Disk]) -> str:
    layout = ("--level=0", "--metadata=1.2", f"--raid-devices={len(members)}")
    identity = (f"--name={LABEL}", "--homehost=any")
    paths = [disk.path for disk in members]
    _run(host, "mdadm", "--create", _ARRAY, "--run", *layout, *identity, *paths)
    return _array_on(host, members[0])


def _array_on(host: Host, member: Disk) -> str:
    """The kernel's name for the array, as udev makes the link in /dev/md later or never."""
    holders = host.names(f"/sys/block/{member.path.removeprefix('/dev/')}/holders")
    return f"/dev/{holders[0]}" if holders else _ARRAY


def _run(host: Host, *argv: str) -> None:
    host.run(*argv, timeout=_TIMEOUT_SECONDS)
