"""What `ndforge-node nvme` does to synthetic disks. No real command runs."""

import json

import pytest

from ndforge_node import cli, disks, memory, scratch
from ndforge_node.checks import mount
from ndforge_node.commands import common
from ndforge_node.findings import worst
from ndforge_node.host import ToolExitError
from node.fakes import FakeHost
from support.outside import sample

LOCAL = "Microsoft NVMe Direct Disk v2"
REMOTE = "MSFT NVMe Accelerator v1.0"
OUR_MEMBER = "LABEL=any:ndforge\nTYPE=linux_raid_member"
OUR_FILESYSTEM = "LABEL=ndforge\nTYPE=xfs"
IMMUTABLE = ("chattr", "+i", "/scratch")
READ_ONLY_VIEW = ("mount", "-o", "bind,ro", "/scratch", "/scratch")


class DiskHost(FakeHost):
    def __init__(self, root):
        super().__init__(root)
        self.signatures = {}
        self.mounted = None
        self.tools = dict.fromkeys(["udevadm", "mkfs.xfs", "mkdir", "mount", "chmod"], "")
        self.tools.update(chattr="", wipefs="")
        self.tools.update(mdadm="MD_DEVICES=2", blkid=self._blkid, findmnt=self._findmnt)

    def add(self, name, model=LOCAL, signature=None, holder=None):
        self.write(f"/sys/block/{name}/device/model", model.ljust(40))
        self.signatures[f"/dev/{name}"] = signature
        if holder:
            self.write(f"/sys/block/{name}/holders/{holder}", "")

    def add_array(self, state, signature=None):
        self.write("/sys/block/md127/md/array_state", state)
        self.signatures["/dev/md127"] = signature

    @property
    def changes(self):
        """Each command that writes to or mounts a device, with the devices it names."""
        return [
            " ".join(argv[: 2 if argv[0] == "mdadm" else 1] + tuple(_devices(argv)))
            for argv in self.commands
            if argv[0] in ("mdadm", "mkfs.xfs", "mount")
            and "--examine" not in argv
            and argv != READ_ONLY_VIEW
        ]

    def _blkid(self, *args):
        answer = self.signatures[args[-1]] or ToolExitError("blkid", 2, "")
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _findmnt(self, *args):
        if self.mounted is None:
            raise ToolExitError("findmnt", 1, "")
        return f"{self.mounted}\n"


def _devices(argv):
    return (word.removeprefix("/dev/") for word in argv if word.startswith("/dev/"))


@pytest.fixture
def host(tmp_path):
    return DiskHost(tmp_path)


def prepare(host, expected=None, wait=0):
    findings = scratch.prepare(host, "/scratch", expected, wait)
    assert all(finding.action for finding in findings)
    return worst(findings)


def unit_and_gate(host):
    """The exit code, and the gate's verdict on the path with nothing mounted there."""
    code = cli.main(["nvme", "--disks", "2"], host)
    return code, mount.judge("", "/scratch", memory.scratch_declined(common.STATE_DIR, host)).status


def test_only_the_four_local_disks_are_used_beside_two_remote_ones(host):
    for index, model in enumerate([REMOTE, LOCAL, LOCAL, REMOTE, LOCAL, LOCAL]):
        host.add(f"nvme{index}n1", model)
    host.add("nvme1c1n1")
    assert prepare(host, expected=4) == "pass"
    assert host.changes == [
        "mdadm --create md/ndforge nvme1n1 nvme2n1 nvme4n1 nvme5n1",
        "mkfs.xfs md/ndforge",
        "mount md/ndforge",
    ]


@pytest.mark.parametrize(
    ("name", "count"),
    [("azure-nd-8-local-nvme-blank-in-container", 8), ("non-azure-8-nvme-all-in-use", 0)],
)
def test_real_model_strings_select_the_local_disks(host, name, count):
    for device in json.loads(sample(f"node/lsblk/{name}.json").read_text())["blockdevices"]:
        host.add(device["name"].removeprefix("/dev/"), device.get("model") or "")
    assert len(disks.local_names(host)) == count


@pytest.mark.parametrize("expected", [0, None])
def test_a_size_with_no_local_disk_changes_nothing(host, expected):
    host.add("nvme0n1", REMOTE)
    assert (prepare(host, expected, wait=30), host.commands) == ("pass", [])


def test_missing_disks_fail_the_unit_and_the_gate(host):
    host.add("nvme0n1", REMOTE)
    assert (unit_and_gate(host), host.changes) == ((1, "fail"), [])


def test_the_path_is_sealed_while_the_disks_are_awaited(host):
    sealed = []
    host.on_sleep = lambda: sealed.append(IMMUTABLE in host.commands)
    prepare(host, expected=2, wait=2)
    assert sealed == [True, True]


def test_a_failing_mkfs_fails_the_unit_and_the_gate_and_leaves_the_path_sealed(host):
    for name in ("nvme0n1", "nvme1n1"):
        host.add(name)
    host.tools["mkfs.xfs"] = ToolExitError("mkfs.xfs", 1, "Input/output error")
    assert (unit_and_gate(host), host.changes[-1]) == ((1, "fail"), "mkfs.xfs md/ndforge")
    assert {IMMUTABLE, ("wipefs", "--all", "/dev/md/ndforge")} <= set(host.commands)


def test_someone_elses_array_only_warns_and_leaves_the_path_sealed(host):
    for name in ("nvme0n1", "nvme1n1"):
        host.add(name, signature="LABEL=aks:0\nTYPE=linux_raid_member", holder="md0")
    assert (unit_and_gate(host), host.changes) == ((0, "warn"), [])
    assert IMMUTABLE in host.commands


def test_without_the_immutable_flag_a_read_only_view_seals_the_path(host):
    host.add("nvme0n1")
    del host.tools["chattr"]
    assert (prepare(host), READ_ONLY_VIEW in host.commands) == ("pass", True)


@pytest.mark.parametrize(
    ("mounted", "status"),
    [
        ("/dev/sda1[/scratch] ro,relatime", "pass"),
        ("/dev/sda1[/data] rw,errors=remount-ro", "warn"),
    ],
)
def test_only_our_own_view_is_mounted_over(host, mounted, status):
    host.add("nvme0n1")
    host.mounted = mounted
    assert (prepare(host), "mount nvme0n1" in host.changes) == (status, status == "pass")


def test_a_path_that_cannot_be_sealed_is_reported(host):
    del host.tools["chattr"], host.tools["mount"]
    assert scratch.prepare(host, "/scratch", 1)[0].id == "scratch-seal"


def test_a_late_disk_joins_the_array(host):
    host.add("nvme0n1")
    host.on_sleep = lambda: host.add("nvme1n1")
    prepare(host, expected=2, wait=30)
    assert host.changes[0] == "mdadm --create md/ndforge nvme0n1 nvme1n1"


@pytest.mark.parametrize(
    ("signature", "changes"),
    [(None, ["mkfs.xfs nvme0n1", "mount nvme0n1"]), (OUR_FILESYSTEM, ["mount nvme0n1"])],
)
def test_one_disk_needs_no_array(host, signature, changes):
    host.add("nvme0n1", signature=signature)
    assert (prepare(host), host.changes) == ("pass", changes)


@pytest.mark.parametrize(
    "foreign",
    [
        {"signature": "TYPE=ext4"},
        {"signature": "PTTYPE=gpt"},
        {"signature": "LABEL=node:not-ndforge\nTYPE=linux_raid_member"},
        {"holder": "dm-0"},
    ],
)
def test_someone_elses_disk_is_left_alone(host, foreign):
    host.add("nvme0n1", **foreign)
    assert (prepare(host), host.changes) == ("warn", [])
    host.add("nvme1n1")
    assert (prepare(host), host.changes) == ("warn", ["mkfs.xfs nvme1n1", "mount nvme1n1"])


def test_a_partitioned_disk_is_not_blank(host):
    host.add("nvme0n1")
    host.write("/sys/block/nvme0n1/nvme0n1p1/partition", "1")
    assert (prepare(host), host.changes) == ("warn", [])


def test_a_disk_that_cannot_be_opened_is_not_blank(host):
    host.add("nvme0n1", signature=ToolExitError("blkid", 2, "Permission denied"))
    assert (prepare(host), host.changes) == ("fail", [])


@pytest.mark.parametrize(
    ("content", "status", "changes"),
    [
        (OUR_FILESYSTEM, "pass", ["mount md127"]),
        (None, "pass", ["mkfs.xfs md127", "mount md127"]),
        ("TYPE=ext4", "fail", []),
    ],
)
def test_our_running_array_is_formatted_only_if_empty(host, content, status, changes):
    for name in ("nvme0n1", "nvme1n1"):
        host.add(name, signature=OUR_MEMBER, holder="md127")
    host.add_array("clean", content)
    assert (prepare(host), host.changes) == (status, changes)


def test_a_stopped_array_is_reassembled_with_its_data(host):
    for name in ("nvme0n1", "nvme1n1"):
        host.add(name, signature=OUR_MEMBER)
    host.signatures["/dev/md/ndforge"] = OUR_FILESYSTEM
    assert prepare(host) == "pass"
    assert host.changes == ["mdadm --assemble md/ndforge nvme0n1 nvme1n1", "mount md/ndforge"]


def test_an_array_is_rebuilt_only_once_its_absent_disk_is_back_blank(host):
    host.add("nvme0n1", signature=OUR_MEMBER, holder="md127")
    host.add_array("inactive")
    assert (prepare(host), host.changes) == ("fail", [])
    host.add("nvme1n1")
    assert prepare(host) == "pass"
    assert host.changes[:3] == [
        "mdadm --stop md127",
        "mdadm --zero-superblock nvme0n1",
        "mdadm --create md/ndforge nvme0n1 nvme1n1",
    ]


@pytest.mark.parametrize(("signature", "status"), [(OUR_FILESYSTEM, "pass"), ("TYPE=xfs", "warn")])
def test_a_mounted_path_changes_nothing(host, signature, status):
    host.add("nvme0n1")
    host.add_array("clean", signature)
    host.mounted = "/dev/md127 rw,noatime"
    assert (prepare(host), host.changes) == (status, [])
    assert not {IMMUTABLE, READ_ONLY_VIEW} & set(host.commands)


def test_files_are_never_hidden_under_the_mount(host):
    host.add("nvme0n1")
    host.write("/scratch/results", "")
    assert (prepare(host), host.changes) == ("fail", [])
    assert READ_ONLY_VIEW in host.commands


@pytest.mark.parametrize("path", ["/", "scratch", "/home/", "/usr/local", "/scratch/../var"])
def test_an_unusable_path_is_bad_input(host, path):
    host.add("nvme0n1")
    assert (cli.main(["nvme", "--path", path], host), host.commands) == (2, [])


def test_a_blank_spare_is_not_taken_for_a_member_that_is_only_late(host):
    host.add("nvme0n1", signature=OUR_MEMBER)
    host.add("nvme1n1")
    assert (prepare(host, expected=3), host.changes) == ("fail", [])
