"""A machine under QEMU, which can reach at most one other: its disks, and one boot at a time."""

import hashlib
import json
import shutil
import subprocess
import tarfile
from pathlib import Path

from ndforge.machine.archive import agent_release
from node import hardware
from support.outside import ROOT

LOCAL_DISKS = 8

_GUEST_FILES = Path(__file__).with_name("guest")
_DISK_BYTES = 96 << 20
_HIDDEN_BYTES = 16 << 20  # the offset in guest/hardware.sh
# It only keeps a broken boot from hanging. The head stays up through two boots of its node.
_PATIENCE_SECONDS = 1500
# The kernel's hardening and self-tests only cost time here.
_CHEAP_TO_EMULATE = "norandmaps mitigations=off init_on_alloc=0 cryptomgr.notests audit=0"


class Machine:
    def __init__(self, folder, image, custom_data, parent=None, name="gpu000000", files=None):
        """With a parent, its OS disk is a copy of the parent's. The local disks start blank.

        The guest finds a copy of the folder `files` in /rig.
        """
        self._cable = []
        self._address = ""
        self._folder = folder
        self._image = image
        self.local_disks = [folder / f"local{index}.raw" for index in range(LOCAL_DISKS)]
        self.other_nvme_disk = folder / "other.raw"
        self.os_disk = folder / "os.qcow2"
        for disk in (*self.local_disks, self.other_nvme_disk):
            with disk.open("wb") as file:
                file.truncate(_DISK_BYTES)
        if parent:
            shutil.copy(parent.os_disk, self.os_disk)
        else:
            base = ("-b", image / "os.raw", "-F", "raw")
            _run("qemu-img", "create", "-f", "qcow2", *base, self.os_disk)
        self._write_seed(custom_data, name)
        self._write_stand_ins(files)

    def connect(self, address, own_end, other_end):
        """The two ends of the cable are paths of sockets."""
        ends = f"local.type=unix,local.path={own_end},remote.type=unix,remote.path={other_end}"
        card = f"virtio-net-pci,netdev=cable,mac=02:00:00:00:00:{address[-2:].strip('.'):0>2}"
        self._cable = ["-netdev", f"dgram,id=cable,{ends}", "-device", card]
        self._address = f" net.ifnames=0 rig.address={address}"

    def give_away(self, disk):
        """Put someone else's filesystem on a local disk."""
        _run("mkfs.ext4", "-F", "-L", "theirs", "-E", f"offset={_HIDDEN_BYTES}", disk, "64M")

    def boot(self, scenario):
        """Play one of the scenarios in guest/, and return what the guest saw."""
        console, report = (self._folder / f"{scenario}.{name}" for name in ("console", "report"))
        kernel = "root=/dev/vda rw console=ttyS0 panic=-1 quiet " + _CHEAP_TO_EMULATE
        # On a busy host, emulation is slow enough to run into systemd's 90 seconds.
        kernel += f" systemd.default_timeout_start_sec={_PATIENCE_SECONDS}"
        command = [
            *("qemu-system-x86_64", "-accel", "tcg", "-machine", "q35", "-m", "1024"),
            *("-nic", "none", "-display", "none", "-vga", "none", "-monitor", "none", "-no-reboot"),
            *("-kernel", self._image / "vmlinuz", "-initrd", self._image / "initrd.img"),
            *("-append", f"{kernel} rig.scenario={scenario}{self._address}"),
            *self._cable,
            *("-serial", f"file:{console}", "-serial", f"file:{report}"),
        ]
        extras = (self._folder / "rig.tar", self._folder / "seed.iso")
        for disk in (self.os_disk, *extras, *self.local_disks):
            command += _attach(disk, "virtio-blk-pci")
        command += _attach(self.other_nvme_disk, "nvme")
        try:
            _run(*command)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{scenario} hung:\n{_text(console)}\n{_text(report)}") from None
        seen = {}
        for line in _text(report).splitlines():
            if line.startswith("seen "):
                seen |= json.loads(line.removeprefix("seen "))
        assert seen.get("finished"), f"{scenario} broke off:\n{_text(console)}\n{_text(report)}"
        return seen

    def _write_seed(self, custom_data, name):
        seed = self._folder / "seed"
        seed.mkdir()
        (seed / "user-data").write_bytes(custom_data)
        (seed / "meta-data").write_text(f"instance-id: i-0\nlocal-hostname: {name}\n")
        _run("genisoimage", "-o", self._folder / "seed.iso", "-V", "cidata", "-J", "-r", seed)

    def _write_stand_ins(self, files):
        rig = self._folder / "rig"
        shutil.copytree(_GUEST_FILES, rig)
        if files:
            shutil.copytree(files, rig, dirs_exist_ok=True)
        hardware.write_h100(rig / "h100")
        (rig / "outputs").mkdir()
        for argv, output in hardware.h100_tools().items():
            (rig / "outputs" / " ".join(argv)).write_text(output)
        with tarfile.open(self._folder / "rig.tar", "w") as archive:
            archive.add(rig, "rig")


def source_digests():
    """What a guest reports of an agent that is whole, and byte for byte the source."""
    source = ROOT / "cloud-init/ndforge_node"
    files = (f for f in source.rglob("*") if f.is_file() and f.suffix not in (".pyc", ".typed"))
    contents = {str(file.relative_to(source)): file.read_bytes() for file in files}
    contents["release"] = agent_release().encode()
    return {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}


def _attach(disk, device):
    kind = "qcow2" if disk.suffix == ".qcow2" else "raw"
    return [
        *("-drive", f"file={disk},if=none,id={disk.stem},format={kind},cache=unsafe"),
        *("-device", f"{device},drive={disk.stem},serial={disk.stem}"),
    ]


def _text(log):
    return log.read_text(errors="replace")


def _run(*argv):
    done = subprocess.run(
        argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_PATIENCE_SECONDS
    )
    assert done.returncode == 0, done.stderr
