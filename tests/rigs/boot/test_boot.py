"""The custom data that the cluster component emits, booted with real cloud-init, systemd and mdadm.

There are four boots: the first, then three different futures of that node. The extension
comes only in the one with a failing mkfs, so all others show what the core does alone.
"""

import base64
import json
from types import SimpleNamespace

import pytest

from ndforge.arm.properties import dig
from ndforge.machine.extension import text_of
from ndforge_components import Cluster
from rigs.boot import image
from rigs.boot.machine import LOCAL_DISKS, Machine, source_digests
from support.builders import spec
from support.mocks import Deployment

STACK = {
    "preflight": "off",
    "scheduler": "none",
    "checkpointHook": "echo $NDFORGE_EVENT_ID $NDFORGE_EVENT_TYPE $TEAM >> /root/hook.log",
    "notifyCommand": "echo $NDFORGE_NOTIFY_KIND $NDFORGE_EVENT_ID >> $NEWS",
    "approveMaintenance": True,
    "environment": {"TEAM": "vision", "NEWS": "/root/notify.log"},
    "gate": {"bootWaitSeconds": 45, "toolTimeoutSeconds": 240},
    "cloudInit": """\
#cloud-config
bootcmd:
  - touch /scratch/early 2>> /root/early.log || true
runcmd:
  - printf mine > /scratch/from-runcmd
""",
}
FILES = {"from-runcmd": "mine", "kept": "through a reboot"}
SEALED = "Operation not permitted"


@pytest.fixture(scope="module")
def boots(tmp_path_factory):
    base = image.require()
    scale_set = Deployment().run(lambda: Cluster("c", spec(**STACK))).one("VirtualMachineScaleSet")
    profile, files = scale_set.inputs["virtualMachineProfile"], tmp_path_factory.mktemp("files")
    custom_data = base64.b64decode(dig(profile, "osProfile.customData"))
    script = dig(profile, "extensionProfile.extensions[1].protectedSettings.script")
    (files / "extension.sh").write_bytes(text_of(script))

    def machine(parent=None):
        return Machine(tmp_path_factory.mktemp("node"), base, custom_data, parent, files=files)

    node = machine()
    first = node.boot("first_boot")
    moved, broken = machine(node), machine(node)
    foreign_disk = moved.local_disks[2]
    moved.give_away(foreign_disk)
    foreign_content = foreign_disk.read_bytes()
    # In turn: a guest's timers run by the clock, so a slowed guest also has more to do.
    seen = {
        "first": first,
        "reboot": node.boot("reboot"),
        "redeploy": moved.boot("redeploy"),
        "failing_mkfs": broken.boot("failing_mkfs"),
    }
    return SimpleNamespace(
        seen=seen.get,
        foreign_disk_is_unchanged=foreign_disk.read_bytes() == foreign_content,
        other_nvme_bytes=set(node.other_nvme_disk.read_bytes()),
    )


def problems(gate):
    return {each["id"]: each["status"] for each in gate["findings"] if each["status"] != "pass"}


def is_an_array(scratch, disks=LOCAL_DISKS):
    device, _, filesystem = scratch["mount"].partition(" ")
    return (device[:7], filesystem, scratch["members"]) == ("/dev/md", "xfs", disks)


@pytest.mark.parametrize("name", ["first", "reboot", "redeploy"])
def test_the_node_boots_cleanly_and_is_healthy(boots, name):
    seen = boots.seen(name)
    assert (seen["cloud-init"]["errors"], seen["failed units"], seen["cycles"]) == ([], [], "")
    assert (seen["gate at boot"]["health"], problems(seen["gate at boot"])) == ("Healthy", {})


def test_the_first_boot_builds_scratch_before_the_users_commands(boots):
    scratch = boots.seen("first")["scratch"]
    assert is_an_array(scratch)
    assert (scratch["files"], scratch["mode"]) == ({"from-runcmd": "mine"}, "1777")


def test_if_the_extension_never_comes_a_command_says_what_it_lacks(boots):
    answer = boots.seen("reboot")["snapshot"]
    assert ("has not delivered the rest" in answer, answer[-6:]) == (True, "exit 3")


def test_an_extension_that_comes_a_boot_late_completes_the_agent(boots):
    assert boots.seen("failing_mkfs")["agent"] == source_digests()


def test_the_path_is_sealed_before_the_agent_is_even_unpacked(boots):
    [complaint] = boots.seen("first")["write before the agent"]
    assert SEALED in complaint


def test_the_gate_follows_the_images_own_setup_and_yields_to_jobs(boots):
    seen = boots.seen("first")
    assert seen["order"][:2] == ["Finished sku-customizations", "Starting ndforge-gate"]
    assert int(seen["nice"]) > 0


def test_a_failing_gate_and_its_recovery_reach_azure_and_the_notify_command(boots):
    seen = boots.seen("first")
    bad = seen["gate with a bad GPU"]
    assert (bad["health"], problems(bad)) == ("Unhealthy", {"gpu-ecc": "fail"})
    assert seen["gate after the repair"]["health"] == "Healthy"
    assert seen["news of the gate"] == ["gate-failed", "gate-recovered"]


def test_only_the_due_event_reaches_the_hook_once_through_a_restart_and_a_reboot(boots):
    for name in ("first", "reboot"):
        assert boots.seen(name)["hook runs"] == ["SOON Reboot vision"]
    approved = {
        json.loads(a)["StartRequests"][0]["EventId"] for a in boots.seen("first")["approvals"]
    }
    assert approved == {"SOON"}


def test_events_drain_the_node_until_they_are_gone(boots):
    seen = boots.seen("first")
    assert [cause["event_id"] for cause in seen["drain"]["causes"]] == ["SOON", "DISTANT"]
    assert problems(seen["gate with an event"]) == {"maintenance": "fail"}
    assert {"notice SOON", "drain SOON", "notice DISTANT"} <= set(seen["news of events"])
    assert boots.seen("reboot")["drain"] == {"format": 1, "drained": False, "causes": []}


@pytest.mark.parametrize("moment", ["scratch", "reassembled"])
def test_a_reboot_or_a_stopped_array_keeps_the_data(boots, moment):
    scratch = boots.seen("reboot")[moment]
    assert is_an_array(scratch)
    assert scratch["files"] == FILES


def test_an_unmounted_path_takes_no_writes_and_fails_the_gate(boots):
    seen = boots.seen("reboot")
    assert SEALED in seen["write while unmounted"]
    assert problems(seen["gate while unmounted"]) == {"scratch": "fail"}


def test_a_path_that_holds_files_is_refused_and_made_read_only(boots):
    seen = boots.seen("reboot")
    assert "would hide the files" in seen["path in use"]
    assert "Read-only file system" in seen["write below a path in use"]
    assert seen["path in use again"] == seen["path in use"]


def test_blank_disks_are_rebuilt_around_a_foreign_one(boots):
    seen = boots.seen("redeploy")
    assert is_an_array(seen["scratch"], LOCAL_DISKS - 1)
    assert (seen["scratch"]["files"], seen["write"]) == ({}, "")
    assert "holds ext4; left alone" in seen["scratch"]["log"]
    assert boots.foreign_disk_is_unchanged


def test_a_blank_nvme_disk_of_another_model_stays_blank(boots):
    assert boots.other_nvme_bytes == {0}


def test_a_failing_mkfs_fails_the_unit_and_the_gate_and_leaves_the_path_unwritable(boots):
    seen = boots.seen("failing_mkfs")
    gate = seen["gate at boot"]
    assert (seen["failed units"], seen["scratch"]["mount"]) == (["ndforge-nvme.service"], "")
    assert (gate["health"], problems(gate)) == ("Unhealthy", {"scratch": "fail"})
    assert SEALED in seen["write"]
    assert ("are not mounted here" in seen["stage"], seen["stage"][:6]) == (True, "exit 2")
    assert is_an_array(seen["repaired"])


def test_missing_disks_fail_and_leave_the_path_unwritable(boots):
    seen = boots.seen("failing_mkfs")
    assert "there is no local disk" in seen["no disks"]
    assert seen["no disks"].endswith("exit 1")
    assert SEALED in seen["write with no disks"]
