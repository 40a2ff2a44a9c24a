import base64

import pytest
from pulumi.runtime.proto import provider_pb2 as rpc

from ndforge.engine.project import Project
from ndforge.rehearsal.cloud import Cloud
from ndforge.rehearsal.market import Market
from ndforge.rehearsal.mirror import update_mirror
from ndforge.rehearsal.plugin import struct
from ndforge.rehearsal.provider import Provider
from ndforge.rehearsal.refusals import RefusalError
from ndforge.rehearsal.scenario import Scenario
from support.builders import GB200, H100, SUBSCRIPTION, ndforge

GROUP = f"{SUBSCRIPTION}/resourceGroups/g"
NODES = f"{GROUP}/providers/Microsoft.Compute/virtualMachineScaleSets/nodes"
NETWORK = f"{GROUP}/providers/Microsoft.Network/virtualNetworks/net"
HEAD = f"{GROUP}/providers/Microsoft.Compute/virtualMachines/head"
SUBNET = f"{NETWORK}/subnets/gpu"


def nodes(capacity=2, size=H100, **more):
    inputs = {"location": "eastus", "sku": {"name": size, "capacity": capacity}}
    return inputs | {"subnet": {"id": SUBNET}} | more


def with_custom_data(size):
    encoded = base64.b64encode(bytes(size)).decode()
    return nodes(virtualMachineProfile={"osProfile": {"customData": encoded}})


def custom_script(characters=4):
    handler = {"publisher": "Microsoft.Azure.Extensions", "type": "CustomScript"}
    return handler | {"protectedSettings": {"script": "A" * characters}}


def with_extensions(*extensions):
    return nodes(virtualMachineProfile={"extensionProfile": {"extensions": list(extensions)}})


@pytest.fixture
def cloud(tmp_path):
    scenario = Scenario(quota={H100: 288}, restricted=[{"size": H100, "zones": [3]}])
    cloud = Cloud(tmp_path / "azure.json", Market(scenario))
    cloud.adopt({SUBNET: None})
    return cloud


@pytest.mark.parametrize(
    ("resource", "properties", "code"),
    [
        (NODES, nodes(4), "OperationNotAllowed"),
        (NODES, nodes(zones=["3"]), "SkuNotAvailable"),
        (NODES, with_custom_data(65_536), "InvalidParameter"),
        (NODES, with_extensions(custom_script(262_148)), "InvalidParameter"),
        (NODES, with_extensions(custom_script(), custom_script()), "BadRequest"),
        (NODES, nodes(size=GB200, singlePlacementGroup=True), "BadRequest"),
        (NODES, nodes(subnet={"id": f"{NETWORK}/subnets/other"}), "InvalidResourceReference"),
        (NODES.replace("/g/", "/other/"), nodes(), "ResourceGroupNotFound"),
        (f"{GROUP}/providers/Microsoft.Storage/storageAccounts/No-Good", {}, "AccountNameInvalid"),
    ],
)
def test_it_refuses_to_create_what_azure_refuses(cloud, resource, properties, code):
    with pytest.raises(RefusalError) as refusal:
        cloud.put(resource, properties)
    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda cloud: cloud.put(NODES, nodes(zones=["1"])), "PropertyChangeNotAllowed"),
        (lambda cloud: cloud.put(NODES, nodes(4)), "OperationNotAllowed"),
        (lambda cloud: cloud.delete(NETWORK), "InUseSubnetCannotBeDeleted"),
        (lambda cloud: cloud.put(NETWORK, {"subnets": []}), "InUseSubnetCannotBeDeleted"),
    ],
)
def test_it_refuses_changes_that_azure_refuses(cloud, change, code):
    cloud.put(NODES, with_custom_data(65_535))
    with pytest.raises(RefusalError) as refusal:
        change(cloud)
    assert refusal.value.code == code
    assert cloud.get(NODES)["sku"]["capacity"] == 2


def test_a_machine_takes_one_custom_script_of_limited_size(cloud):
    cloud.put(HEAD, {"location": "eastus", "hardwareProfile": {"vmSize": "Standard_D4s_v5"}})
    cloud.put(f"{HEAD}/extensions/monitor", {"publisher": "Microsoft.Azure.Monitor"})
    cloud.put(f"{HEAD}/extensions/munge", custom_script())
    cloud.put(f"{HEAD}/extensions/munge", custom_script(262_144))
    with pytest.raises(RefusalError, match="at most 262144"):
        cloud.put(f"{HEAD}/extensions/munge", custom_script(262_148))
    with pytest.raises(RefusalError, match="Multiple VMExtensions"):
        cloud.put(f"{HEAD}/extensions/second", custom_script())


@pytest.mark.parametrize(
    ("kind", "old", "new", "path", "change"),
    [
        (
            "VirtualMachineExtension",
            custom_script(4),
            custom_script(8),
            "protectedSettings.script",
            rpc.PropertyDiff.UPDATE,
        ),
        (
            "VirtualMachineScaleSet",
            with_extensions({"name": "health"}),
            with_extensions({"name": "health"}, custom_script()),
            "virtualMachineProfile.extensionProfile.extensions[1]",
            rpc.PropertyDiff.ADD,
        ),
    ],
)
def test_a_new_script_replaces_nothing(kind, old, new, path, change):
    urn = f"urn:pulumi:dev::p::azure-native:compute:{kind}::name"
    diff = Provider().Diff(rpc.DiffRequest(urn=urn, old_inputs=struct(old), news=struct(new)), None)
    changes = {key: each.kind for key, each in diff.detailedDiff.items()}
    assert (changes, list(diff.replaces)) == ({path: change}, [])


def test_rehearsed_nodes_use_quota_until_they_are_deleted(cloud):
    def cores():
        return next(row for row in cloud.usages("eastus") if row["name"]["value"] == "cores")

    cloud.put(NODES, nodes(3))
    assert cores()["currentValue"] == 288
    cloud.delete(GROUP)
    assert cores()["currentValue"] == 0


def test_the_mirror_holds_nothing_real_and_keeps_edits_until_the_source_changes(tmp_path):
    root, mirror = tmp_path / "project", tmp_path / "mirror"
    root.mkdir()
    (root / "Pulumi.yaml").write_text("name: p\nbackend:\n  url: azblob://real\n")
    (root / "notes.txt").write_text("linked")
    stack, copy = root / "Pulumi.dev.yaml", mirror / "Pulumi.dev.yaml"
    stack.write_text(
        "encryptionsalt: v1:salt\nconfig:\n  ndforge:nodes: 2\n  ndforge:sshPublicKey: ../id.pub\n"
        "  azure-native:clientSecret: hush\n  p:token:\n    secure: v1:cipher\n"
    )

    def update():
        update_mirror(Project.find(root), mirror, root)
        return Project.find(mirror)

    assert update().settings == {"name": "p"}
    assert update().stack_settings("dev") == {
        "config": {"ndforge:nodes": 2, "ndforge:sshPublicKey": str(tmp_path / "id.pub")}
    }
    assert (mirror / "notes.txt").read_text() == "linked"
    copy.write_text("config:\n  ndforge:nodes: 9\n")
    assert update().config("dev") == {"ndforge:nodes": 9}
    stack.write_text("config:\n  ndforge:nodes: 3\n")
    assert update().config("dev") == {"ndforge:nodes": 3}
    stack.unlink()
    assert update().stack_files() == {}


def test_a_bad_scenario_is_explained(tmp_path):
    (tmp_path / "s.yaml").write_text("qouta: {cores: 1}\n")
    result = ndforge("rehearse", "--scenario", tmp_path / "s.yaml", "--", "true")
    assert (result.code, "qouta" in result.err, "its keys are quota" in result.err) == (
        2,
        True,
        True,
    )


def test_pulumi_may_not_be_sent_out_of_the_mirror():
    assert ndforge("rehearse", "--", "pulumi", "-C", "/elsewhere", "up").code == 2
