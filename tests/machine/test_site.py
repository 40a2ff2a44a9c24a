"""The scheduler, users and shares: their keys, and what the machines are given."""

import base64
import gzip
import json
import shutil
import subprocess

import pulumi
import pytest
from google.protobuf.json_format import MessageToJson
from ruamel.yaml import YAML

from ndforge import catalogue, scaffold
from ndforge.arm.properties import dig
from ndforge_components import Cluster, GpuPool
from ndforge_node.site import Site
from support.builders import BROUGHT, GB200, KEY, codes, spec, ssh_key
from support.mocks import ENDPOINT_ADDRESS, HEAD_ADDRESS, MUNGE_KEY, Deployment

OTHER_KEY = ssh_key("ssh-ed25519", bytes(32))
ADA = {"name": "ada", "sshPublicKey": OTHER_KEY}
MI300X = "Standard_ND96isr_MI300X_v5"


def deploy(live=None, **keys):
    return Deployment(live or {}).run(lambda: Cluster("c", spec(preflight="off", **keys)))


def running(**keys):
    first = deploy(**keys)
    return {f"get{k}": first.one(k).inputs for k in ("VirtualMachine", "VirtualMachineScaleSet")}


def machines(deployment):
    scale_set = deployment.one("VirtualMachineScaleSet").inputs
    return deployment.one("VirtualMachine").inputs, scale_set["virtualMachineProfile"]


def user_data(machine):
    return base64.b64decode(dig(machine, "osProfile.customData"))


def files(machine):
    config = YAML(typ="safe").load(gzip.decompress(user_data(machine)))
    return {file["path"]: file["content"] for file in config["write_files"]}


def site(machine):
    return json.loads(files(machine)["/etc/ndforge/site.json"])


def test_more_keys_than_custom_data_holds_are_refused():
    def key(number):
        return ssh_key(
            "ssh-rsa", b"\1\0\1", b"\0" + pow(3, number + 9_000, 1 << 4096).to_bytes(512)
        )

    with pytest.raises(pulumi.RunError, match=r"(?s)ndforge:users, .*ED25519"):
        deploy(users=[{"name": f"u{number}", "sshPublicKey": key(number)} for number in range(50)])


def test_the_head_and_the_nodes_get_the_same_accounts_and_shares(tmp_path):
    (tmp_path / "ada.pub").write_text(f"{OTHER_KEY} ada@laptop\r\n")
    users = [{"Name": "Ada", "ssh_keys": ["ada.pub", KEY], "sudo": "yes"}]
    head, node = machines(deploy(base=tmp_path, users=users, lustre={"/lustre/": "10.0.0.7"}))
    heads_own = {key: site(head)[key] for key in ("monitoring", "accounting")}
    assert site(head) == site(node) | heads_own | {"slurm": site(node)["slurm"] | {"gres": None}}
    (tmp_path / "site.json").write_text(files(node)["/etc/ndforge/site.json"])
    told = Site.load(tmp_path / "site.json")
    assert [(user.name, user.keys, user.sudo) for user in told.users] == [
        ("azureuser", [KEY], False),
        ("ada", [OTHER_KEY, KEY], True),
    ]
    assert [share.path for share in told.shares] == ["/home", "/lustre"]
    assert told.shares[1].source == "10.0.0.7@tcp:/lustrefs"
    assert (told.slurm.controller, told.slurm.gres) == (HEAD_ADDRESS, "gpu:h100:8")


def test_the_home_is_a_private_nfs_share_that_nothing_of_the_cluster_holds():
    deployment = deploy(allowRebuild=True, homeGb=512)
    kept = {each.kind: each for each in deployment.declared if ":Home$" in each.urn_type}
    account, share = kept["StorageAccount"].inputs, kept["FileShare"].inputs
    assert (account["kind"], account["publicNetworkAccess"]) == ("FileStorage", "Disabled")
    assert (share["enabledProtocols"], share["shareQuota"]) == ("NFS", 512)
    for each in kept.values():
        assert each.options.protect
        assert all(":Home$" in urn for urn in each.options.dependencies)
    name = account["accountName"]
    source = site(machines(deployment)[1])["shares"][0]["source"]
    assert source == f"{name}.file.core.windows.net:/{name}/home"


def test_in_a_network_whose_dns_is_not_ours_the_home_is_mounted_by_address():
    deployment = deploy(**BROUGHT)
    assert site(machines(deployment)[0])["shares"][0]["source"].startswith(f"{ENDPOINT_ADDRESS}:/")


def test_the_users_own_export_needs_no_share():
    deployment = deploy(home="nas.corp:/vol/home/", homeOptions="vers=3, nconnect=8")
    [share] = site(machines(deployment)[1])["shares"]
    assert (share["source"], share["options"]) == ("nas.corp:/vol/home", "vers=3,nconnect=8")
    assert deployment.all("FileShare") == []


def test_no_scheduler_leaves_plain_nodes():
    deployment = deploy(scheduler="none")
    assert not [each for each in deployment.declared if "munge-key" in each.name]
    assert deployment.all("Disk") == deployment.all("FileShare") == []
    for machine in machines(deployment):
        assert not any("slurm" in path or "site" in path for path in files(machine))


def test_a_pool_that_stands_alone_waits_for_no_controller():
    whole = spec(approveMaintenance=True, users=[ADA])
    deployment = Deployment().run(lambda: GpuPool("p", whole, resource_group="g", subnet_id="s"))
    told = site(deployment.one("VirtualMachineScaleSet").inputs["virtualMachineProfile"])
    assert (told["slurm"], told["shares"], len(told["users"])) == (None, [], 2)


def test_the_munge_key_travels_only_as_a_secret_in_protected_settings():
    deployment = deploy()
    head, node = machines(deployment)
    [extension] = [e for e in dig(node, "extensionProfile.extensions") if e["name"] == "munge"]
    encoded = extension["protectedSettings"]["script"]
    assert (
        deployment.one("VirtualMachineExtension").inputs["protectedSettings"]["script"] == encoded
    )
    assert not any(MUNGE_KEY.encode() in gzip.decompress(user_data(m)) for m in (head, node))
    for each in deployment.declared:
        sent = MessageToJson(each.options.object, indent=None, sort_keys=True)
        wrapped = f'"{pulumi.runtime.rpc._special_secret_sig}", "value": "{encoded}"'
        assert (MUNGE_KEY in sent, sent.count(encoded)) == (False, sent.count(wrapped))
    assert MUNGE_KEY in gzip.decompress(base64.b64decode(encoded)).decode()


@pytest.mark.parametrize(
    ("change", "losers"),
    [
        ({"scheduler": "none"}, ["nodes", "head"]),
        ({"home": "nas:/home"}, ["nodes", "head"]),
        ({"slurmVersion": "25.11.6"}, ["head"]),
    ],
)
def test_what_all_machines_must_agree_on_is_not_changed_under_them(change, losers):
    with pytest.raises(pulumi.RunError, match=f"{next(iter(change))} changes from") as error:
        deploy(running(), **change)
    assert [name for name in ("nodes", "head") if f"lab-dev-{name}:" in str(error.value)] == losers


def test_leaving_slurm_does_not_take_the_home_with_it():
    with pytest.raises(pulumi.RunError, match="set ndforge:home: azure-files"):
        deploy(running(), scheduler="none", allowRebuild=True)
    keys = {"scheduler": "none", "home": "azure-files"}
    with pytest.raises(pulumi.RunError) as refusal:
        deploy(running(), **keys)
    assert deploy(running(), **keys, allowRebuild=codes(str(refusal.value))).all("Home")


def test_a_new_user_on_a_running_cluster_is_warned_of():
    assert any("new-machines-only" in each for each in deploy(running(), users=[ADA]).warnings)
    assert deploy(running(users=[ADA]), users=[ADA]).warnings == []


def test_the_head_gets_the_users_apt_mirror_and_none_of_their_commands():
    mine = (
        "#cloud-config\napt: {primary: [{arches: [default], uri: 'http://m'}]}\nruncmd: [gpu-only]"
    )
    text = gzip.decompress(user_data(machines(deploy(cloudInit=mine))[0]))
    assert (b"http://m" in text, b"gpu-only" in text) == (True, False)


def test_growing_changes_neither_the_controller_nor_the_nodes():
    assert list(map(user_data, machines(deploy(nodes=2)))) == list(
        map(user_data, machines(deploy(nodes=90)))
    )


@pytest.mark.parametrize("size", [catalogue.lookup("ND96isr_H100_v5").name, GB200, MI300X])
def test_custom_data_leaves_room_for_the_users_own(size):
    assert max(len(user_data(machine)) for machine in machines(deploy(size=size))) < 48 * 1024


@pytest.mark.parametrize(
    ("size", "gres"),
    [
        (MI300X, "Type=mi300x File=/dev/dri/renderD[128,136,144,152,160,168,176,184]"),
        (GB200, "Type=gb200 File=/dev/nvidia[0-3]"),
        ("NC40ads_H100_v5", "Type=h100 File=/dev/nvidia0"),
    ],
)
def test_gpus_come_from_the_catalogue(size, gres):
    head, _ = machines(deploy(size=size))
    vendor = "amd" if size == MI300X else "nvidia"
    assert files(head)["/etc/slurm/gres.conf"] == f"Name=gpu {gres} Flags={vendor}_gpu_env\n"


def test_containers_get_infiniband_the_topology_file_and_the_nvme():
    given = files(machines(deploy(scratchPath="/nvme"))[1])
    assert given["/etc/enroot/environ.d/50-ndforge.env"] == "MELLANOX_VISIBLE_DEVICES=all\n"
    mounted = [
        line.split()[0] for line in given["/etc/enroot/mounts.d/50-ndforge.fstab"].splitlines()
    ]
    assert mounted == ["/nvme", "/opt/microsoft"]
    assert given["/etc/enroot/enroot.conf.d/ndforge.conf"].count("_PATH /nvme/enroot/") == 4


@pytest.mark.parametrize(("processor", "explained"), [(62, True), (183, False)])
def test_an_x86_image_on_a_grace_node_is_explained(tmp_path, processor, explained):
    hook = files(machines(deploy(size=GB200))[1])["/etc/enroot/hooks.d/00-ndforge-x86.sh"]
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bash").write_bytes(b"\x7fELF".ljust(18, b"\0") + bytes([processor, 0]))
    environment = {"ENROOT_ROOTFS": str(tmp_path), "PATH": "/usr/bin:/bin"}
    done = subprocess.run([shutil.which("sh"), "-c", hook], env=environment, capture_output=True)
    assert (bool(done.returncode), b"built for x86-64" in done.stderr) == (explained, explained)


@pytest.mark.parametrize(
    ("size", "gpus", "image"), [(GB200, 4, "nvcr.io#nvidia/pytorch:"), (MI300X, 8, "rocm/pytorch:")]
)
def test_the_batch_template_is_filled_in_for_the_cluster(size, gpus, image):
    script = scaffold.job_files(spec(size=size, nodes=18))["train.sbatch"]
    assert f"#SBATCH --nodes=18-2048\n#SBATCH --gpus-per-node={gpus} " in script
    assert f"${{IMAGE-{image}" in script
