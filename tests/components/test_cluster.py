import base64
import gzip
import json
import os
import random
import re
from pathlib import Path

import pulumi
import pulumi_azure_native as azure
import pulumi_random
import pytest

from ndforge.arm.properties import dig
from ndforge.changes import guard
from ndforge.changes.aks_request import INSIDE, pool_properties
from ndforge.engine.kinds import kind_of
from ndforge.engine.project import Project
from ndforge.machine import payload
from ndforge.machine.extension import text_of
from ndforge.rehearsal.cloud import Cloud
from ndforge.rehearsal.market import Market
from ndforge.rehearsal.scenario import Scenario
from ndforge.rehearsal.server import serving
from ndforge.spec import (
    BaseSpec,
    HeadSpec,
    NetworkSpec,
    PoolSpec,
    StorageSpec,
    aks_from_config,
    is_aks,
)
from ndforge_components import (
    BlobRole,
    Cluster,
    GpuPool,
    HeadNode,
    Identity,
    Network,
    Storage,
    deploy_stack,
)
from support.builders import BROUGHT, CORP, GB200, H100, H100_FAMILY, KEY, codes, config, spec
from support.mocks import CLIENT_ID, Deployment
from support.outside import ROOT

SCALE_SET = "VirtualMachineScaleSet"
PROFILE = "virtualMachineProfile"


def deploy(live=None, **keys):
    keys = {"preflight": "off", "sshFrom": "203.0.113.0/24"} | keys
    return Deployment(live or {}).run(lambda: Cluster("cluster", spec(**keys)))


def refused(live=None, **keys):
    deployment = Deployment(live or {})
    with pytest.raises(pulumi.RunError) as error:
        deployment.run(lambda: Cluster("cluster", spec(**{"preflight": "off"} | keys)))
    assert deployment.declared == []
    return str(error.value)


def running(**keys):
    """Azure's view of a cluster deployed with these keys."""
    first = deploy(**keys)
    kinds = (SCALE_SET, "VirtualMachine", "VirtualNetwork")
    return {f"get{kind}": each.inputs for kind in kinds for each in first.all(kind)}


def cloud_config(deployment):
    encoded = dig(deployment.one(SCALE_SET).inputs, f"{PROFILE}.osProfile.customData")
    return gzip.decompress(base64.b64decode(encoded)).decode()


@pytest.fixture
def azure_with(monkeypatch, tmp_path, request):
    def start(**scenario):
        cloud = Cloud(tmp_path / "azure.json", Market(Scenario(**scenario)))
        cloud.adopt(scenario.get("existing", {}))
        server = serving(cloud)
        monkeypatch.setenv("NDFORGE_ARM_ENDPOINT", server.__enter__())
        request.addfinalizer(lambda: server.__exit__(None, None, None))

    return start


def test_the_scale_set_is_one_fabric_that_azure_leaves_alone():
    nodes = deploy(zone=2).one(SCALE_SET).inputs
    interface = f"{PROFILE}.networkProfile.networkInterfaceConfigurations[0]"
    expected = {
        "singlePlacementGroup": True,
        "zones": ["2"],
        "orchestrationMode": "Uniform",
        "platformFaultDomainCount": 1,
        "overprovision": False,
        "upgradePolicy.mode": "Manual",
        "automaticRepairsPolicy.enabled": False,
        f"{interface}.enableAcceleratedNetworking": True,
        f"{interface}.ipConfigurations[0].publicIPAddressConfiguration": None,
        f"{PROFILE}.osProfile.linuxConfiguration.disablePasswordAuthentication": True,
        f"{PROFILE}.scheduledEventsProfile.terminateNotificationProfile.enable": True,
        f"{PROFILE}.extensionProfile.extensions[0].type": "ApplicationHealthLinux",
        f"{PROFILE}.extensionProfile.extensions[0].settings.requestPath": "/health",
    }
    assert {path: dig(nodes, path) for path in expected} == expected


def test_spot_nodes_have_no_terminate_notice():
    profile = deploy(spot=True, spotMaxPrice=30).one(SCALE_SET).inputs[PROFILE]
    assert (profile["priority"], profile["billingProfile"]) == ("Spot", {"maxPrice": 30})
    assert "scheduledEventsProfile" not in profile


def test_120_nodes_under_a_raised_limit_are_still_one_placement_group():
    nodes = deploy(nodes=120, nodeLimit=300).one(SCALE_SET).inputs
    assert (nodes["singlePlacementGroup"], nodes["tags"]["ndforge-node-limit"]) == (True, "300")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"size": "ND96isr_MI300X_v5"}, {"sku": "2404-rocm"}),
        ({"size": GB200}, {"sku": "2404-gb"}),
        ({"imageVersion": "24.04.2026071501"}, {"sku": "2404", "version": "24.04.2026071501"}),
        ({"image": f"{CORP}/Microsoft.Compute/images/own"}, {"sku": None, "version": None}),
    ],
)
def test_the_image_follows_from_the_size_unless_it_is_given(keys, expected):
    image = dig(deploy(**keys).one(SCALE_SET).inputs, f"{PROFILE}.storageProfile.imageReference")
    assert {key: image.get(key) for key in expected} == expected


def test_nodes_are_told_their_hardware_settings_storage_and_the_users_steps():
    steps = "#cloud-config\nruncmd: [touch /mine]\n"
    text = cloud_config(deploy(cloudInit=steps, environment={"NCCL_SOCKET_IFNAME": "eth1"}))
    for expected in ("ndv5-topo.xml", "eth1", CLIENT_ID, "/checkpoints", "touch /mine", H100):
        assert expected in text


@pytest.mark.parametrize("accepted", [True, False])
def test_the_custom_data_limit_holds_at_preview_while_values_are_unknown(monkeypatch, accepted):
    if not accepted:
        monkeypatch.setattr(payload, "AZURE_LIMIT_BYTES", 30_000)

    def program():
        unknown = pulumi.Output.from_input(pulumi.UNKNOWN)
        GpuPool("p", spec(), resource_group="g", subnet_id="s", environment={"LATER": unknown})

    if accepted:
        assert Deployment().run(program, preview=True).all(SCALE_SET)
    else:
        with pytest.raises(pulumi.RunError, match="at most 30,000"):
            Deployment().run(program, preview=True)


def test_cloud_init_that_fills_most_of_the_room_is_deployed():
    noise = random.Random(0).randbytes(14_000).hex()
    assert noise in cloud_config(deploy(cloudInit=f"#!/bin/sh\n# {noise}\n"))


def test_the_head_admits_ssh_from_the_listed_ranges_alone():
    groups = {each.name: each.inputs for each in deploy().all("NetworkSecurityGroup")}
    rules = sorted(groups["cluster-head-nsg"]["securityRules"], key=lambda rule: rule["priority"])
    assert [(rule["access"], rule.get("sourceAddressPrefixes")) for rule in rules] == [
        ("Allow", ["203.0.113.0/24"]),
        ("Deny", None),
    ]


@pytest.mark.parametrize("ranges", [None, "10.0.0.0/8"])
def test_the_head_has_no_public_address_unless_a_public_range_is_listed(ranges):
    addresses = deploy(sshFrom=ranges).all("PublicIPAddress")
    assert [each.name for each in addresses] == ["cluster-nat-ip"]


def test_the_identity_writes_checkpoints_reads_data_and_nothing_else():
    grants = {
        each.inputs["scope"].rpartition("/containers/")[2]: each.inputs["roleDefinitionId"][-36:]
        for each in deploy().all("RoleAssignment")
    }
    assert grants == {"checkpoints": BlobRole.CONTRIBUTOR.value, "data": BlobRole.READER.value}


def test_storage_is_private_protected_and_apart_from_the_cluster():
    deployment = deploy(allowRebuild=True, home="none")
    account = deployment.one("StorageAccount").inputs
    assert (account["publicNetworkAccess"], account["allowSharedKeyAccess"]) == ("Disabled", False)
    assert account["resourceGroupName"] != deployment.one(SCALE_SET).inputs["resourceGroupName"]
    kept = [each for each in deployment.declared if ":Storage$" in each.urn_type]
    assert len(kept) == 5
    for each in kept:
        assert each.options.protect
        assert all(":Storage$" in urn for urn in each.options.dependencies)


def test_tags_reach_every_resource_that_takes_them():
    untagged = {
        each.kind
        for each in deploy(tags={"team": "a"}).declared
        if each.options.custom and dig(each.inputs, "tags.team") != "a"
    }
    for kind in untagged:
        modules = (azure.network, azure.storage, azure.authorization, azure.compute, pulumi_random)
        [module] = [module for module in modules if hasattr(module, kind)]
        assert not hasattr(getattr(module, f"{kind}Args"), "tags")


def test_a_company_that_brings_everything_gets_only_machines():
    deployment = deploy(sshFrom=None, scheduler="none", **BROUGHT)
    created = {each.kind for each in deployment.declared if each.options.custom}
    assert created == {
        SCALE_SET,
        "VirtualMachine",
        "VirtualMachineExtension",
        "NetworkInterface",
        "RandomBytes",
    }
    assert "https://corpdata.blob.core.windows.net/checkpoints" in cloud_config(deployment)
    assert any("roles-not-assigned" in warning for warning in deployment.warnings)


def test_roles_on_what_a_company_brings_are_assigned_on_request():
    scopes = [
        each.inputs["scope"] for each in deploy(assignRoles=True, **BROUGHT).all("RoleAssignment")
    ]
    assert len(scopes) == 2
    assert all(scope.startswith(BROUGHT["storageAccountId"]) for scope in scopes)


def test_a_companys_dns_is_never_shadowed():
    deployment = deploy(subnetId=BROUGHT["subnetId"])
    assert deployment.all("PrivateEndpoint")
    assert not deployment.all("PrivateZone") + deployment.all("NatGateway")


@pytest.mark.parametrize(
    ("build", "kind"),
    [
        (lambda: Network("a", NetworkSpec(region="eastus"), resource_group="g"), "NatGateway"),
        (lambda: Storage("a", StorageSpec(region="eastus")), "StorageAccount"),
        (
            lambda: Storage("a", StorageSpec(region="eastus", storage_resource_group="g")),
            "StorageAccount",
        ),
        (
            lambda: Identity("a", BaseSpec(region="eastus"), resource_group="g"),
            "UserAssignedIdentity",
        ),
        (
            lambda: HeadNode(
                "a",
                HeadSpec(region="eastus", ssh_public_key=KEY),
                resource_group="g",
                subnet_id="s",
            ),
            "VirtualMachine",
        ),
        (
            lambda: GpuPool(
                "a",
                PoolSpec(size=H100, nodes=2, region="eastus", ssh_public_key=KEY),
                resource_group="g",
                subnet_id="s",
            ),
            SCALE_SET,
        ),
    ],
)
def test_each_component_works_alone(build, kind):
    assert Deployment().run(build).one(kind).inputs["tags"] == {"ndforge-cluster": "a-dev"}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"nodes": 1}, "to ndforge:allowShrinkTo"),
        ({"nodes": 1, "allowShrinkTo": 1}, "to ndforge:allowShrinkTo"),
        ({"nodes": 1, "allowRebuild": True}, "to ndforge:allowShrinkTo"),
        ({"zone": 1, "allowRebuild": True}, "to ndforge:allowRebuild"),
        ({"faultDomains": 5}, "faultDomains changes from 1 to 5"),
        ({"adminUsername": "ada"}, "adminUsername changes from azureuser to ada"),
        ({"zone": 1}, "zone changes from none to 1"),
        ({"size": "ND96isr_H200_v5"}, "allowRebuild"),
        ({"spot": True}, "spot changes"),
        ({"image": "microsoft-dsvm:ubuntu-hpc:2204"}, "image changes"),
        ({"sshPublicKey": KEY[:-4] + "AAAA"}, "replaces the head node"),
        ({"region": "westus3", "allowRebuild": True}, "cannot move"),
        ({"addressSpace": "10.9.0.0/16", "allowRebuild": True}, "cannot move"),
        ({"subnetId": BROUGHT["subnetId"]}, "cannot move"),
    ],
)
def test_a_change_that_costs_machines_is_refused_even_with_preflight_off(keys, words):
    assert words in refused(running(), **keys)


@pytest.mark.parametrize(
    "keys",
    [{}, {"nodes": 4}, {"imageVersion": "1.2.3"}, {"headSize": "D8s_v5"}, {"tags": {"a": "b"}}],
)
def test_a_change_that_azure_makes_in_place_goes_ahead_protected(keys):
    deployment = deploy(running(), **keys)
    assert deployment.one(SCALE_SET).options.protect
    assert deployment.warnings == []


@pytest.mark.parametrize("key", ["allowShrinkTo", "allowRebuild"])
def test_a_consent_that_covers_nothing_is_warned_about(key):
    assert any(f"{key} has 1, which" in warning for warning in deploy(**{key: 1}).warnings)


def test_a_consent_covers_one_change_of_the_machines_that_run_then():
    live = running()
    [code] = codes(refused(live, zone=1))
    assert not deploy(live, zone=1, allowRebuild=code).one(SCALE_SET).options.protect
    assert "zone changes" in refused(live, zone=2, allowRebuild=code)
    assert deploy(live, allowRebuild=code).one(SCALE_SET).options.protect
    live[f"get{SCALE_SET}"]["uniqueId"] = "of a later scale set"
    assert "zone changes" in refused(live, zone=1, allowRebuild=code)


def test_the_heads_consent_never_unlocks_the_nodes():
    live, key = running(), KEY[:-4] + "AAAA"
    [code] = codes(refused(live, sshPublicKey=key))
    allowed = deploy(live, sshPublicKey=key, allowRebuild=code)
    assert [allowed.one(kind).options.protect for kind in ("VirtualMachine", SCALE_SET)] == [
        False,
        True,
    ]
    assert "zone changes" in refused(live, sshPublicKey=key, zone=1, allowRebuild=code)


def test_a_pool_on_its_own_is_guarded_too():
    def program():
        alone = spec(nodes=1, scheduler="none")
        GpuPool("p", alone, resource_group=pulumi.Output.from_input("g"), subnet_id="s")

    deployment = Deployment(running(scheduler="none"))
    with pytest.raises(pulumi.RunError, match="allowShrinkTo"):
        deployment.run(program)
    assert not deployment.all(SCALE_SET)


@pytest.mark.parametrize("code", ["AuthorizationFailed", "SubscriptionNotFound"])
def test_a_scale_set_that_cannot_be_read_is_not_taken_for_absent(code):
    live = {f"get{SCALE_SET}": OSError(f'Status=404 Code="{code}"')}
    assert "might cost nodes" in refused(live)


def test_too_little_quota_declares_nothing_and_says_what_to_request(azure_with):
    azure_with(quota={H100: 96})
    assert f"request a limit of 192 for {H100_FAMILY}" in refused(preflight="enforce")
    assert any("96 vCPUs short" in warning for warning in deploy(preflight="warn").warnings)


def test_unknown_quota_stops_creation_and_growth_but_nothing_else(azure_with):
    azure_with(faults=[{"path": "usages", "status": 403}])
    assert "could not check" in refused(preflight="enforce")
    assert "could not check" in refused(running(), preflight="enforce", nodes=3)
    assert deploy(running(), preflight="enforce").all(SCALE_SET)


def test_quota_is_checked_for_the_increase_only(azure_with):
    azure_with(quota={H100: {"limit": 288, "used": 192}})
    assert deploy(running(), preflight="enforce", nodes=3).all(SCALE_SET)
    assert "96 vCPUs short" in refused(running(), preflight="enforce", nodes=4)


@pytest.mark.parametrize(
    ("subnet", "network", "words"),
    [
        ({"addressPrefix": "10.0.0.0/29", "ipConfigurations": [{"id": "x"}]}, {}, "too small"),
        (None, {}, "does not exist"),
        ({"addressPrefix": "10.0.0.0/24"}, {"location": "westus"}, "is in westus"),
        (
            {"addressPrefixes": ["10.0.0.0/24"]},
            {"addressSpace": {"addressPrefixes": ["10.0.0.0/8", "172.16.0.0/20"]}},
            "reserves that range",
        ),
    ],
)
def test_a_companys_subnet_is_checked(azure_with, subnet, network, words):
    hub = {BROUGHT["subnetId"].removesuffix("/subnets/gpu"): network}
    azure_with(existing=hub | ({BROUGHT["subnetId"]: subnet} if subnet else {}))
    assert words in refused(preflight="enforce", **BROUGHT)


@pytest.mark.parametrize("service", ["blob", "file"])
def test_a_dns_zone_that_is_in_the_group_already_is_shared(azure_with, service):
    zone = f"{CORP}/Microsoft.Network/privateDnsZones/privatelink.{service}.core.windows.net"
    azure_with(existing={zone: None})
    assert f"{service}DnsZoneId: {zone}" in refused(preflight="enforce", resourceGroup="corp")
    shared = deploy(preflight="enforce", resourceGroup="corp", **{f"{service}DnsZoneId": zone})
    assert service not in shared.one("PrivateZone").inputs["privateZoneName"]
    assert len(shared.all("VirtualNetworkLink")) == 2


def test_a_contributor_is_told_the_grants_that_an_owner_must_make(azure_with):
    azure_with(mayAssignRoles=False)
    message = refused(preflight="enforce")
    later = deploy(preflight="enforce", assignRoles=False, home="none")
    assert "Role Based Access Control Administrator" in message
    for container, role in [("checkpoints", "Contributor"), ("data", "Reader")]:
        account = later.one("StorageAccount").inputs["accountName"]
        assert re.search(f"Data {role}' --scope .*/{account}/.*/containers/{container}", message)
    assert deploy(running(), preflight="enforce", nodes=3).all(SCALE_SET)


def test_another_subscription_than_the_networks_is_refused():
    with pytest.raises(pulumi.RunError, match="you are working in elsewhere"):
        deploy({"getClientConfig": {"subscriptionId": "elsewhere"}})


def test_the_dns_zone_gets_only_the_tags_that_it_can_take():
    deployment = deploy(home="none", tags={"Cost Center": "1"} | {f"t{n}": "x" for n in range(20)})
    tags = deployment.one("PrivateZone").inputs["tags"]
    assert (len(tags), "Cost Center" in tags, "ndforge-cluster" in tags) == (15, False, True)
    assert any("Cost Center" in warning for warning in deployment.warnings)


def test_a_users_list_keeps_the_admin():
    assert "users:\n  - default\n" in cloud_config(deploy(cloudInit="#cloud-config\nusers: [ada]"))


def test_ssh_from_anywhere_on_request_is_declared_to_the_policy_pack():
    groups = deploy(sshFrom="*", allowSshFromAnywhere=True).all("NetworkSecurityGroup")
    assert all("ndforge-exempt-no-ssh-from-anywhere" in each.inputs["tags"] for each in groups)


def test_preflight_asks_in_an_explicit_providers_subscription(azure_with):
    azure_with(faults=[{"path": "/subscriptions/theirs/", "status": 403, "code": "TheirsAsked"}])

    def program():
        theirs = pulumi.ResourceOptions(providers=[azure.Provider("theirs")])
        Cluster("cluster", spec(), opts=theirs)

    live = {"getClientConfig": {"subscriptionId": "theirs"}, "getClientToken": {"token": "t"}}
    with pytest.raises(pulumi.RunError, match="TheirsAsked"):
        Deployment(live).run(program)


def test_a_misspelt_key_stops_the_stock_program():
    with pytest.raises(pulumi.RunError, match="did you mean ndforge:nodes"):
        Deployment().run(deploy_stack, config(nodez="3"))


EXAMPLES = [
    (stack, scheduler)
    for stack in sorted(Project.find(ROOT).stack_files())
    for scheduler in ([None] if is_aks(Project.find(ROOT).config(stack)) else ["none", "slurm"])
]


@pytest.mark.parametrize(("stack", "scheduler"), EXAMPLES)
def test_an_upgrade_replaces_nothing_in_the_example_stacks(stack, scheduler):
    """A snapshot line may be added, but never changed: it is in users' state files."""
    stack_config = Project.find(ROOT).config(stack) | {"ndforge:preflight": "off"}
    stack_config |= {"ndforge:scheduler": scheduler} if scheduler else {}
    deployment = Deployment().run(deploy_stack, stack_config, "ndforge", stack)
    if is_aks(stack_config):  # with the pools as format 1 left them, as they keep their kind
        pools = aks_from_config(stack_config, project="ndforge", stack=stack).gpu_pools
        made = [
            pool_properties(p, stack, {"ndforge-cluster": f"ndforge-{stack}"}) | {"name": p.name}
            for p in pools
        ]
        live = {"getManagedCluster": {"agentPoolProfiles": made}}
        deployment = Deployment(live).run(deploy_stack, stack_config, "ndforge", stack)
    now = {}
    for each in deployment.declared:
        kind = kind_of(each.urn_type.rpartition("$")[2])
        paths = [*kind.path_inputs, *kind.force_new, *each.options.replaceOnChanges]
        if each.kind in ("VirtualMachine", SCALE_SET):  # the guard asks for a rebuild over these
            fixed = guard.fixed_in_pool if each.kind == SCALE_SET else guard.fixed_in_head
            paths += [setting.path for setting in fixed(spec())] + ["singlePlacementGroup"]
        if each.kind == "VirtualMachine":
            paths.append("storageProfile")
        if "AksGpuPools$" in each.urn_type:  # pods select by these, and old pools are found by them
            inside = INSIDE[each.kind]
            paths += [inside + key for key in ("gpuProfile", "nodeLabels", "nodeTaints", "tags")]
        now[f"{each.urn_type}::{each.name}"] = {
            path: dig(each.inputs, path) for path in paths if dig(each.inputs, path) is not None
        }
    snapshot = (
        Path(__file__).with_name("snapshots") / f"{stack}{'-slurm' * (scheduler == 'slurm')}.json"
    )
    stored = json.loads(snapshot.read_text()) if snapshot.exists() else {}
    if os.environ.get("NDFORGE_EXTEND_SNAPSHOTS"):
        stored = now | stored
        snapshot.write_text(json.dumps(stored, indent=1, sort_keys=True) + "\n")
    assert now == stored


def test_a_secret_output_goes_only_into_the_protected_settings():
    def program():
        variables = {
            "HF_TOKEN": pulumi.Output.secret("hf_hush"),
            "TEAM": pulumi.Output.from_input("a"),
        }
        Cluster("cluster", spec(preflight="off"), environment=variables)

    deployment = Deployment().run(program)
    nodes = deployment.one(SCALE_SET).inputs
    [_, extension] = dig(nodes, f"{PROFILE}.extensionProfile.extensions")
    plain = gzip.decompress(base64.b64decode(dig(nodes, f"{PROFILE}.userData"))).decode()
    assert ("hf_hush" in plain + cloud_config(deployment), "TEAM='a'" in plain) == (False, True)
    assert b"hf_hush" in text_of(extension["protectedSettings"]["script"])


def test_the_second_private_endpoint_waits_for_the_first():
    deployment = deploy()
    blob, file = sorted(deployment.all("PrivateEndpoint"), key=lambda each: each.name)
    [home] = [each for each in deployment.all("StorageEndpoint") if "home" in each.name]
    assert any(
        urn.endswith(blob.name) for urn in (*home.options.dependencies, *file.options.dependencies)
    )
