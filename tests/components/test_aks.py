from enum import Enum

import pulumi
import pytest
from azure.mgmt.containerservice import ContainerServiceClient, models

from ndforge.arm.properties import dig
from ndforge.changes.aks_request import PREVIEW_API_VERSION
from ndforge.engine.teardown import Teardown
from ndforge.rehearsal.market import Market
from ndforge.rehearsal.refusals import RefusalError
from ndforge.rehearsal.scenario import Scenario
from ndforge_components import AksCluster, AksGpuPools
from support.builders import CORP, H100
from support.mocks import Deployment
from support.pools import MIXED, OURS, SMALL, THEIRS, WHOLE, aks_spec, run_pools


def deploy(pools, cluster=None, component=AksCluster, **keys):
    spec = aks_spec(pools, **{"preflight": "off"} | keys)
    live = {"getManagedCluster": cluster} if cluster else {}
    return Deployment(live).run(lambda: component("gpu", spec))


def test_a_pod_must_name_its_slice_on_every_kind_of_pool():
    deployed = deploy({"a": WHOLE, "b": SMALL, "c": SMALL | {"mig": "3g"}, "d": MIXED})
    bodies = [each.inputs for each in deployed.all("AgentPool")]
    bodies.append(deployed.one("Resource").inputs["properties"])
    assert {each["nodeLabels"]["ndforge/slice"]: each["nodeTaints"] for each in bodies} == {
        name: [f"ndforge/slice={name}:NoSchedule"]
        for name in ("whole", "1g.10gb", "3g.40gb", "mixed")
    }
    assert {each.get("gpuInstanceProfile") for each in bodies} == {None, "MIG1g", "MIG3g"}


def test_the_typed_pool_is_sent_every_setting(stand_in):
    subnet = f"{CORP}/Microsoft.Network/virtualNetworks/hub/subnets/gpu"
    settings = {"zone": 2, "subnetId": subnet, "driver": "none", "maxSurge": 0, "osDiskGb": 512}
    cluster = run_pools(stand_in, {}, THEIRS)
    deployed = deploy({"a": WHOLE | settings}, cluster, AksGpuPools, aksClusterId=THEIRS)
    [pool] = [each for each in deployed.declared if each.kind != "AksGpuPools"]
    assert pool.options.protect
    assert (
        pool.inputs.items()
        >= {
            "resourceGroupName": "corp",
            "resourceName": "hub",
            "availabilityZones": ["2"],
            "vnetSubnetID": subnet,
            "osDiskSizeGB": 512,
            "gpuProfile": {"driver": "None"},
            "upgradeSettings": {"maxSurge": "0", "maxUnavailable": "1"},
        }.items()
    )


def departures(body, model, path=""):
    """Where a request leaves a model of Microsoft's SDK, which is generated from the API's spec."""
    fields = {each._rest_name: name for name, each in model()._attr_to_rest_field.items()}
    for key, value in body.items():
        field = model._attr_to_rest_field.get(fields.get(key))
        if field is None or "create" not in (field._visibility or ["create"]):
            yield f"{path}{key}"
            continue
        # The SDK reads a known word as a member of its enum, and any other as plain text.
        read, hint = (
            getattr(model({key: value}), fields[key]),
            str(model.__annotations__[fields[key]]),
        )
        if hasattr(read, "_attr_to_rest_field"):
            yield from departures(value, type(read), f"{path}{key}.")
        elif "_models." in hint:
            words = read if isinstance(read, list) else [read]
            yield from (f"{path}{key}={word}" for word in words if not isinstance(word, Enum))


def test_a_mixed_pool_is_what_the_published_api_describes():
    sent = deploy({"a": MIXED | {"zone": 1, "maxSurge": 0}}).one("Resource").inputs
    described = ContainerServiceClient(object(), "none", base_url="http://127.0.0.1:9")._config
    assert sent["apiVersion"] == described.api_version == PREVIEW_API_VERSION
    assert sent["properties"]["gpuProfile"]["nvidia"] == {
        "managementMode": "Managed",
        "migStrategy": "Mixed",
        "migProfiles": ["MIG3g", "MIG2g", "MIG1g", "MIG1g"],
    }
    assert not list(departures({"properties": sent["properties"]}, models.AgentPool))
    wrong = {"gpuProfile": {"nvidia": {"migProfiles": ["MIG5g"], "layout": 1}}, "eTag": "x"}
    assert len(list(departures({"properties": wrong}, models.AgentPool))) == 3


@pytest.mark.parametrize(("pool", "prefix"), [(SMALL, ""), (MIXED, "properties.")])
def test_an_old_pool_is_left_just_as_it_was_created(stand_in, pool, prefix):
    before = {"a": pool | {"zone": 1}}
    kind = "Resource" if prefix else "AgentPool"
    created = deploy(before).one(kind)
    now = deploy({"a": pool | {"mig": "7g"}}, run_pools(stand_in, before))
    [old] = [each for each in now.declared if each.name == created.name]
    assert (old.urn_type, old.options.protect) == (created.urn_type, True)
    sent = created.inputs.get("properties", created.inputs)
    address = {"agentPoolName", "resourceGroupName", "resourceName"}
    assert {prefix + key for key in sent.keys() - address} <= set(old.options.ignoreChanges)


def test_a_template_carries_the_same_request_where_the_generic_resource_cannot(stand_in):
    keys = {"tags": {"note": "[reference('x')]"}}
    direct = deploy({"a": MIXED}, **keys).one("Resource").inputs["properties"]
    stand_in.market = Market(Scenario(genericPools=False))
    deployed = deploy({"a": MIXED}, preflight="enforce", **keys).one("Deployment")
    [pool] = deployed.inputs["properties"]["template"]["resources"]
    tags = direct["tags"] | {"note": "[[reference('x')]", "ndforge-template": "true"}
    assert (pool["apiVersion"], pool["properties"]) == (
        PREVIEW_API_VERSION,
        direct | {"tags": tags},
    )

    cluster = {"agentPoolProfiles": [pool["properties"] | {"name": pool["name"].partition("/")[2]}]}
    assert deploy({"a": MIXED}, cluster).one("Deployment").name == deployed.name
    old = deploy({"a": SMALL}, cluster).one("Deployment")
    assert all(dig(deployed.inputs, path.rpartition(".")[0]) for path in old.options.ignoreChanges)
    assert len(old.options.ignoreChanges) >= len(direct)


def test_destroy_knows_that_a_templates_pool_goes_only_with_its_cluster():
    def stored(kind, **inputs):
        urn = f"urn:pulumi:dev::lab::ndforge:index:AksGpuPools${kind}::x"
        return {"urn": urn, "type": kind, "custom": True, "inputs": inputs}

    request = {"template": {"resources": [{"properties": {"count": 3}}]}}
    pool = stored("azure-native:resources:Deployment", properties=request)
    cluster = stored("azure-native:containerservice:ManagedCluster")
    cluster["urn"] = cluster["urn"].replace("AksGpuPools", "AksCluster")
    assert (Teardown([pool]).pools_left_running, Teardown([pool]).nodes) == ([pool], 0)
    assert (Teardown([pool, cluster]).pools_left_running, Teardown([pool, cluster]).nodes) == (
        [],
        3,
    )


def test_the_cluster_is_sent_only_its_system_pool_as_it_runs(stand_in):
    cluster = run_pools(stand_in, {"a": SMALL}, system={"count": 5})
    sent = deploy({"a": SMALL}, cluster).one("ManagedCluster")
    assert [(each["name"], each["count"]) for each in sent.inputs["agentPoolProfiles"]] == [
        ("system", 5)
    ]
    assert not sent.options.ignoreChanges


def test_an_old_pool_is_emptied_only_once_the_new_one_is_there(stand_in):
    cluster = run_pools(stand_in, {"a": SMALL})
    now = deploy({"a": SMALL | {"mig": "7g"}}, cluster, allowRebuild=True)
    old, new = sorted(now.all("AgentPool"), key=lambda each: each.inputs["count"])
    assert (old.inputs["count"], old.options.protect, new.options.protect) == (0, False, True)
    assert any(urn.endswith(new.name) for urn in old.options.dependencies)


@pytest.mark.parametrize(
    ("pools", "keys", "said"),
    [
        ({"a": SMALL | {"nodes": 1}}, {}, r"\[shrink\]"),
        ({"a": SMALL}, {"region": "westus3"}, r"\[move\]"),
        ({"a": SMALL}, {"aksClusterId": THEIRS.replace("/0000", "/1111")}, "subscriptionId 1111"),
        ({"a": SMALL, "b": WHOLE}, {"preflight": "enforce"}, r"\[aks-feature\]"),
    ],
)
def test_a_refusal_comes_before_anything_is_declared(stand_in, pools, keys, said):
    deployment = Deployment({"getManagedCluster": run_pools(stand_in, {"a": SMALL})})
    stand_in.market = Market(Scenario(unregistered=["AKSInfinibandSupport"]))
    with pytest.raises(pulumi.RunError, match=said):
        deployment.run(lambda: AksCluster("gpu", aks_spec(pools, **{"preflight": "off"} | keys)))
    assert deployment.declared == []


def test_a_cluster_that_cannot_be_read_is_not_taken_for_empty():
    with pytest.raises(pulumi.RunError, match="could not read"):
        deploy({"a": SMALL}, OSError('Status=403 Code="AuthorizationFailed"'))


def test_pools_alone_need_a_cluster():
    with pytest.raises(pulumi.RunError, match="set aks_cluster_id"):
        deploy({"a": SMALL}, component=AksGpuPools)


def layout(*profiles, version=PREVIEW_API_VERSION):
    return {"gpuProfile": {"nvidia": {"migProfiles": list(profiles)}}, "apiVersion": version}


@pytest.mark.parametrize(
    ("name", "body", "code"),
    [
        ("Upper", {}, "InvalidParameter"),
        ("a", {"vmSize": "Standard_ND40rs_v2", "gpuInstanceProfile": "MIG1g"}, "InvalidParameter"),
        ("a", layout("MIG3g", "MIG3g", "MIG1g"), "InvalidParameter"),
        ("a", layout("MIG3g", version="2025-09-01"), "InvalidParameter"),
        ("a", layout("MIG3g") | {"gpuInstanceProfile": "MIG3g"}, "InvalidParameter"),
        ("a", {"count": 1000}, "OperationNotAllowed"),
        ("system", {}, "PropertyChangeNotAllowed"),
    ],
)
def test_the_stand_in_refuses_what_aks_does(stand_in, name, body, code):
    run_pools(stand_in, {})
    with pytest.raises(RefusalError) as refusal:
        stand_in.put(f"{OURS}/agentPools/{name}", {"vmSize": H100, "count": 1} | body)
    assert refusal.value.code == code
