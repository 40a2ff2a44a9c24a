"""The head's and a node's custom data and extension, booted side by side with Debian's Slurm."""

import base64
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ndforge.arm.properties import dig
from ndforge.machine import slurm_config
from ndforge.machine.manifest import Manifest
from ndforge.operate.health import sync
from ndforge_components import Cluster
from rigs.boot import image, mirror
from rigs.boot.machine import Machine
from support.builders import spec
from support.mocks import HEAD_ADDRESS, Deployment
from support.outside import program

NODE_ADDRESS = "10.42.0.10"
MIRROR = "http://127.0.0.1:8000"


def deploy(key, monkeypatch):
    # Debian's release, behind the pinned one's package names, predates one of the settings.
    files = slurm_config.files

    def for_debian(*arguments):
        return {k: v.replace("MaxBatch", "#MaxBatch") for k, v in files(*arguments).items()}

    monkeypatch.setattr(slurm_config, "files", for_debian)
    stack = spec(
        preflight="off",
        sshPublicKey=key,
        users=[{"name": "ada", "sshPublicKey": key, "sudo": True}],
        microsoftMirror=MIRROR,
        githubMirror=MIRROR,
        gate={"bootWaitSeconds": 45, "toolTimeoutSeconds": 240},
    )
    return Deployment().run(lambda: Cluster("c", stack))


def order_a_sync(manifest, folder):
    changed = {
        path: text.replace('"max_link_downs": 2', '"max_link_downs": 7')
        for path, text in manifest.files.items()
    }
    script, stdin = sync.order(replace(manifest, files=changed))
    (folder / "sync.sh").write_text(script)
    (folder / "sync.json").write_bytes(stdin)


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    base, files = image.require(), tmp_path_factory.mktemp("files")
    mirror.write(files / "mirror")
    keygen = [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", files / "key"]
    subprocess.run(keygen, check=True)
    with pytest.MonkeyPatch.context() as monkeypatch:
        deployed = deploy(str(files / "key.pub"), monkeypatch)

    def machine(name, profile, extension):
        (files / "extension.sh").write_bytes(
            base64.b64decode(extension["protectedSettings"]["script"])
        )
        custom_data = base64.b64decode(dig(profile, "osProfile.customData"))
        return Machine(tmp_path_factory.mktemp(name), base, custom_data, name=name, files=files)

    extension = deployed.one("VirtualMachineExtension").inputs
    head = machine("lab-dev-head", deployed.one("VirtualMachine").inputs, extension)
    profile = deployed.one("VirtualMachineScaleSet").inputs["virtualMachineProfile"]
    order_a_sync(Manifest.decode(profile["userData"]), files)
    node = machine("lab-dev-000000", profile, dig(profile, "extensionProfile.extensions[1]"))
    with tempfile.TemporaryDirectory() as cable, ThreadPoolExecutor() as pool:
        head.connect(HEAD_ADDRESS, f"{cable}/head", f"{cable}/node")
        node.connect(NODE_ADDRESS, f"{cable}/node", f"{cable}/head")
        heads = pool.submit(head.boot, "head")
        return {"node": node.boot("node"), "again": node.boot("node_again"), "head": heads.result()}


@pytest.mark.parametrize("name", ["head", "node"])
def test_it_is_set_up_when_its_extension_ends_though_the_containers_fail(seen, name):
    machine = seen[name]
    assert (machine["cloud-init"]["errors"], machine["cycles"]) == ([], "")
    assert "PASS    slurm: done" in machine["extension"]
    assert list(machine["problems"]) == ["setup-containers"]
    assert "pinned checksum" in machine["problems"]["setup-containers"]


@pytest.mark.parametrize("name", ["head", "node"])
def test_the_pinned_release_is_installed_and_not_the_newest(seen, name):
    assert (seen[name]["packages"], seen[name]["apt timer"]) == ([mirror.PINNED] * 4, "masked")


def test_a_node_waits_for_a_late_key_and_says_so(seen):
    problems, slurmd = seen["node"]["without the key"]
    assert ("has not delivered the key" in problems["setup-munge"], slurmd) == (True, "inactive")
    assert seen["node"]["login note"].startswith("FAIL    munge: ")


def test_users_have_the_same_ids_and_log_in_to_a_shared_home(seen):
    assert seen["head"]["ids"] == seen["node"]["ids"] == ["11100", "1000", "30381"]
    assert (seen["head"]["admin"], seen["head"]["sudo"]) == (
        ["nfs", "azureuser:700", "root:755"],
        "0",
    )
    assert all(word in seen["node"]["home"] for word in ("nfs4 ", "vers=4.1", "nconnect=4"))


@pytest.mark.parametrize("job", ["first-job", "second-job"], ids=["first boot", "after a reboot"])
def test_sbatch_runs_with_gpus_nccl_settings_and_unlimited_locked_memory(seen, job):
    wanted = f"{NODE_ADDRESS} 30381 unlimited 0,1 /opt/microsoft/ndv5/topo.xml"
    assert seen["head"][job].splitlines()[-1] == wanted


def test_the_queue_is_on_the_durable_disk(seen):
    assert (seen["head"]["left on the OS disk"], seen["head"]["queue is kept"]) == ("", True)


def test_a_reboot_needs_no_mirror_and_slurmd_starts_once(seen):
    again = seen["again"]
    assert (list(again["problems"]), again["slurmd starts"]) == (["setup-containers"], 1)


def test_a_sync_restarts_the_agent_with_new_settings_and_leaves_slurmd_alone(seen):
    node = seen["node"]
    assert node["restarted by the sync"] == ["ndforge-setup", "ndforge-watch", "ndforge-health"]
    assert (node["link downs"], node["sync is unfinished"]) == (7, False)
