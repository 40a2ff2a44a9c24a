"""The head's and a node's custom data and extension, booted side by side with Debian's Slurm."""

import base64
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from ndforge.arm.properties import dig
from ndforge.machine import sync
from ndforge.machine.extension import text_of
from ndforge.machine.manifest import Manifest
from ndforge_components import Cluster
from rigs.boot import image, mirror
from rigs.boot.machine import Machine, source_digests
from support.builders import spec
from support.mocks import HEAD_ADDRESS, Deployment
from support.outside import program

NODE_ADDRESS = "10.42.0.10"
MIRROR = "http://127.0.0.1:8000"


def deploy(key, **keys):
    stack = spec(
        preflight="off",
        sshPublicKey=key,
        users=[{"name": "ada", "sshPublicKey": key, "sudo": True}],
        microsoftMirror=MIRROR,
        containers=False,
        monitoring=False,
        accounting=False,
        gate={"bootWaitSeconds": 45, "toolTimeoutSeconds": 240} | keys.pop("gate", {}),
        **keys,
    )
    return Deployment().run(lambda: Cluster("c", stack))


def order_syncs(key, folder):
    for name, kind, keys in [
        ("node", "VirtualMachineScaleSet", {"gate": {"maxLinkDowns": 7}}),
        ("refused", "VirtualMachine", {"slurmConf": {"SchedulerType": "sched/typo"}}),
        ("taken", "VirtualMachine", {"slurmConf": {"KillWait": 61}}),
    ]:
        inputs = deploy(key, **keys).one(kind).inputs
        user_data = inputs.get("virtualMachineProfile", inputs)["userData"]
        script, stdin = sync.order(Manifest.decode(user_data))
        (folder / "sync.sh").write_text(script)
        (folder / f"{name}.bundle").write_bytes(stdin)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    base, files = image.require(), tmp_path_factory.mktemp("files")
    mirror.write(files / "mirror")
    keygen = [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", files / "key"]
    subprocess.run(keygen, check=True)
    deployed = deploy(str(files / "key.pub"))
    order_syncs(str(files / "key.pub"), files)

    def machine(name, profile, extension):
        (files / "extension.sh").write_bytes(text_of(extension["protectedSettings"]["script"]))
        custom_data = base64.b64decode(dig(profile, "osProfile.customData"))
        return Machine(tmp_path_factory.mktemp(name), base, custom_data, name=name, files=files)

    extension = deployed.one("VirtualMachineExtension").inputs
    head = machine("lab-dev-head", deployed.one("VirtualMachine").inputs, extension)
    profile = deployed.one("VirtualMachineScaleSet").inputs["virtualMachineProfile"]
    node = machine("lab-dev-000000", profile, dig(profile, "extensionProfile.extensions[1]"))
    with tempfile.TemporaryDirectory() as cable, ThreadPoolExecutor() as pool:
        head.connect(HEAD_ADDRESS, f"{cable}/head", f"{cable}/node")
        node.connect(NODE_ADDRESS, f"{cable}/node", f"{cable}/head")
        heads = pool.submit(head.boot, "head")
        return {"node": node.boot("node"), "again": node.boot("node_again"), "head": heads.result()}


@pytest.mark.parametrize("name", ["head", "node"])
def test_it_is_set_up_when_its_extension_ends(seen, name):
    machine = seen[name]
    assert (machine["cloud-init"]["errors"], machine["cycles"]) == ([], "")
    assert ('"status": "pass"' in machine["extension"], machine["problems"]) == (True, {})


@pytest.mark.parametrize("name", ["head", "node"])
def test_the_pinned_release_is_installed_and_not_the_newest(seen, name):
    assert (seen[name]["packages"], seen[name]["apt timer"]) == ([mirror.PINNED] * 4, "masked")


def test_a_node_waits_for_a_late_extension_with_its_gate_running_and_says_so(seen):
    problems, gate = seen["node"]["before the extension"]
    assert ("has not delivered the rest" in problems["setup"], gate) == (True, "pass")
    assert seen["node"]["login note"].startswith("UNKNOWN this machine: ")


def test_the_agents_files_are_byte_for_byte_the_sources(seen):
    """The head's extension comes before cloud-init, and the node's long after it."""
    node = seen["node"]
    assert (
        seen["head"]["agent"] == node["agent"] == node["agent after the sync"] == source_digests()
    )


def test_slurm_conf_reaches_the_running_controller_beside_an_edit_by_hand(seen):
    assert seen["head"]["taken"] == ["exit 0", "61 sec", "777 sec", "sched/backfill"]
    assert seen["head"]["job after the syncs"].split() == ["RUNNING", "0"]


def test_a_setting_that_the_controller_refuses_fails_the_sync_and_is_taken_back(seen):
    answer, *_, scheduler = seen["head"]["refused"]
    assert ("Slurm refused" in answer, answer[-6:], scheduler) == (
        True,
        "exit 1",
        "sched/backfill",
    )


def test_users_have_the_same_ids_and_log_in_to_a_shared_home(seen):
    assert seen["head"]["ids"] == seen["node"]["ids"] == ["11100", "1000", "30381"]
    assert (seen["head"]["admin"], seen["head"]["sudo"]) == (
        ["nfs", "azureuser:700", "root:755"],
        "0",
    )
    assert all(word in seen["node"]["home"] for word in ("nfs4 ", "vers=4.1", "nconnect=4"))


@pytest.mark.parametrize("job", ["first-job", "second-job"], ids=["first boot", "after a reboot"])
def test_sbatch_runs_with_gpus_nccl_settings_and_unlimited_locked_memory(seen, job):
    wanted = f"{NODE_ADDRESS} 30381 unlimited 0,1 /opt/microsoft/ndv5-topo.xml"
    assert seen["head"][job].splitlines()[-1] == wanted


def test_the_queue_is_on_the_durable_disk(seen):
    assert (seen["head"]["left on the OS disk"], seen["head"]["queue is kept"]) == ("", True)


def test_a_reboot_needs_no_mirror_and_slurmd_starts_once(seen):
    again = seen["again"]
    assert (list(again["problems"]), again["slurmd starts"]) == ([], 1)


def test_a_sync_restarts_the_agent_with_new_settings_and_leaves_slurmd_alone(seen):
    node = seen["node"]
    assert node["restarted by the sync"] == ["ndforge-setup", "ndforge-watch", "ndforge-health"]
    assert (node["link downs"], node["sync is unfinished"]) == (7, False)
