"""Each key is changed on mocks, and what happens to the resources must be what the key declares."""

import json
import re
from dataclasses import replace
from functools import cache
from typing import NamedTuple
from uuid import UUID

import pulumi
import pytest
from pydantic.alias_generators import to_camel

from ndforge.arm.properties import dig
from ndforge.changes import guard, impact, reference
from ndforge.changes.impact import Kind
from ndforge.changes.step import Step
from ndforge.control import staleness
from ndforge.control.inventory import Inventory
from ndforge.engine.kinds import kind_of
from ndforge.machine.manifest import Manifest
from ndforge.machine.sync import intended
from ndforge.naming import Names
from ndforge.preflight.stack import Running, judge_changes
from ndforge.spec import ClusterSpec
from ndforge.spec.aks import AksPoolSpec, AksSpec
from ndforge.spec.on_change import HEAD, NODES, Effect, declared
from ndforge_components import AksCluster, Cluster
from ndforge_node.findings import Status
from support.builders import BROUGHT, CORP, KEY, spec, ssh_key
from support.mocks import Deployment
from support.outside import ROOT
from support.pools import SMALL, THEIRS, WHOLE, aks_spec


class To(NamedTuple):
    """A key's new value, with the keys that are set both before and after."""

    value: object
    beside: dict = {}  # noqa: RUF012


ZONES = f"{CORP}/Microsoft.Network/privateDnsZones/privatelink"
SUBNET = BROUGHT["subnetId"]
OWN_SUBNETS = {"lustreTib": 4, "subnetId": SUBNET, "lustreSubnetId": SUBNET + "2"}
CLUSTER_CHANGES = {
    "region": To("westus3"),
    "name": To("other"),
    "tags": To({"team": "a"}),
    "sshPublicKey": To(ssh_key("ssh-ed25519", bytes(32))),
    "adminUsername": To("ada"),
    "allowRebuild": To(True),
    "sshFrom": To("198.51.100.0/24"),
    "allowSshFromAnywhere": To(True),
    "addressSpace": To("10.9.0.0/16"),
    "headSize": To("D8s_v5"),
    "storageResourceGroup": To("corp"),
    "size": To("ND96isr_H200_v5"),
    "nodes": To(3),
    "zone": To(1),
    "faultDomains": To(5),
    "nodeLimit": To(300),
    "allowShrinkTo": To(1),
    "image": To("someone:else:1"),
    "imageVersion": To("1.2.3"),
    "imagePlan": To(True),
    "osDiskGb": To(512),
    "spot": To(True),
    "spotMaxPrice": To(30, {"spot": True}),
    "spotEviction": To("delete", {"spot": True}),
    "checkpointHook": To("/bin/true"),
    "hookLeadSeconds": To(60),
    "approveMaintenance": To(True),
    "notifyCommand": To("/bin/true"),
    "gate": To({"maxLinkDowns": 9}),
    "environment": To({"A": "b"}),
    "cloudInit": To("#!/bin/sh\ntrue\n"),
    "scratchPath": To("/fast"),
    "scheduler": To("none", {"home": "azure-files"}),
    "home": To("nas:/export", {"home": "nas:/home"}),
    "slurmVersion": To("25.05.1"),
    "slurmConf": To({"MaxJobCount": 9}),
    "containers": To(False),
    "microsoftMirror": To("https://mirror.example.com"),
    "githubMirror": To("https://mirror.example.com"),
    "users": To([{"name": "ada", "sshPublicKey": KEY}]),
    "homeGb": To(200),
    "homeOptions": To("vers=3"),
    "lustre": To({"/lustre": "10.0.0.7"}),
    "lustreTib": To(8, {"lustreTib": 4}),
    "lustreSpeed": To(250, {"lustreTib": 8}),
    "lustreZone": To(2, {"lustreTib": 4}),
    "lustreSubnetId": To(SUBNET + "3", OWN_SUBNETS),
    "storageFrom": To("198.51.100.7"),
    "storageUsers": To(str(UUID(int=1)), {"storageUsers": str(UUID(int=2))}),
    "preflight": To(False),
    "resourceGroup": To("corp"),
    "subnetId": To(BROUGHT["subnetId"]),
    "identityId": To(BROUGHT["identityId"]),
    "storageAccountId": To(BROUGHT["storageAccountId"]),
    "blobDnsZoneId": To(f"{ZONES}.blob.core.windows.net"),
    "fileDnsZoneId": To(f"{ZONES}.file.core.windows.net"),
    "monitoring": To(False),
    "alertRules": To("groups: []\n# none\n"),
    "metricsRemoteWrite": To("https://prometheus.example.com/api/v1/write"),
    "accounting": To(False),
    "teams": To({"vision": {"share": 2}}),
    "autoRepair": To("reboot", {"sshFrom": []}),
    "repairSize": To("D4s_v5", {"autoRepair": "reboot"}),
    "usdPerNodeHour": To(50),
    "bastionId": To(f"{CORP}/Microsoft.Network/bastionHosts/door"),
    "assignRoles": To(False),
    "dataAccess": To("write"),
}
# These reach the machines as outputs of other resources, which `status` cannot foresee.
KNOWN_ONLY_TO_PULUMI = ("identityId", "storageAccountId")
GALLERY = f"{CORP}/Microsoft.Compute/galleries/hpc/images"
# Changes that bring about only one of the effects that their key declares.
PARTIAL_CHANGES = [
    ("image", To(f"{GALLERY}/new", {"image": f"{GALLERY}/old"}), Effect.NEEDS_REIMAGE),
    ("size", To("ND96isr_H200_v5", {"scheduler": "none"}), Effect.REBUILDS_NODES),
    (
        "storageAccountId",
        To(BROUGHT["storageAccountId"] + "2", {"storageAccountId": BROUGHT["storageAccountId"]}),
        Effect.NEEDS_SYNC,
    ),
]
AKS_CHANGES = {
    **{key: CLUSTER_CHANGES[key] for key in ("region", "name", "tags", "resourceGroup")},
    "pools": To({"a": WHOLE, "b": SMALL}),
    "aksClusterId": To(THEIRS),
    "systemSize": To("D8ds_v5"),
    "apiFrom": To("198.51.100.0/24"),
    "allowRebuild": To(True),
    "preflight": To(False),
}
POOL_CHANGES = {
    "size": To("ND96isr_H200_v5"),
    "nodes": To(3),
    "mig": To("1g"),
    "strategy": To("mixed", {"mig": "1g"}),
    "fabric": To(False),
    "zone": To(1),
    "subnetId": To(BROUGHT["subnetId"]),
    "driver": To("none"),
    "gpus": To(2, {"size": "ND46s_H100_v5", "gpus": 4}),
    "maxPods": To(60),
    "osDiskGb": To(512),
    "maxSurge": To(0),
    "labels": To({"team": "a"}),
    "allowShrinkTo": To(1),
}

# What Azure does on an update of each property. The first match counts.
ON_UPDATE = {
    r"sku\.capacity|count": Effect.RESIZES,
    r"hardwareProfile": Effect.RESTARTS_HEAD,
    r"virtualMachineProfile\.billingProfile": Effect.NEEDS_PAUSE,
    r"virtualMachineProfile\.storageProfile": Effect.NEEDS_REIMAGE,
    r"networkRuleSet|publicNetworkAccess": Effect.CHANGES_ACCESS,
    r"securityRules|apiServerAccessProfile|.*osProfile\.linux": Effect.CHANGES_ACCESS,
    r"tags|shareQuota|nodeLabels|upgradeSettings": Effect.IN_PLACE,
    r"identity|privateDnsZoneConfigs": Effect.REPLACES_PARTS,
}
# The manifest in the user data says what a change of these needs.
DELIVERY = r".*(userData|customData|protectedSettings)"
# What the impact must then say.
IMPACTS = {
    Effect.REBUILDS_NODES: Kind.LOSS,
    Effect.REBUILDS_HEAD: Kind.LOSS,
    Effect.NEW_POOL: Kind.GROWTH,
    Effect.RESIZES: Kind.GROWTH,
    Effect.NEEDS_PAUSE: Kind.OUTAGE,
    Effect.RESTARTS_HEAD: Kind.OUTAGE,
    Effect.NEEDS_REIMAGE: Kind.REIMAGE,
    Effect.NEEDS_SYNC: Kind.SYNC,
    Effect.REPLACES_PARTS: Kind.OUTAGE,
    Effect.CHANGES_ACCESS: Kind.NOTE,
}


RECORDED = {
    NODES: [each.path for each in guard.fixed_in_pool(spec())],
    HEAD: [each.path for each in guard.fixed_in_head(spec())],
}


def differences(old, new, path=""):
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() | new.keys():
            yield from differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif old != new:
        yield path


def resources(deployment):
    return {
        f"urn:pulumi:dev::lab::{each.urn_type}::{each.name}": each
        for each in deployment.declared
        if each.options.custom
    }


def plan(before, after):
    """The steps that Pulumi would take, and whether one of them removes a protected resource."""
    old, new = resources(before), resources(after)
    steps = [Step("create", urn, {}, new[urn].inputs) for urn in new.keys() - old.keys()]
    steps += [Step("delete", urn, old[urn].inputs) for urn in old.keys() - new.keys()]
    for urn in old.keys() & new.keys():
        was, now = old[urn], new[urn]
        ignored = now.options.ignoreChanges
        paths = {
            it
            for it in differences(was.inputs, now.inputs)
            if it.removesuffix("[0]") not in ignored
        }
        if paths:
            step = Step("update", urn, was.inputs, now.inputs, tuple(paths))
            kind = kind_of(now.urn_type.rpartition("$")[2])
            fixed = [*kind.path_inputs, *kind.force_new, *now.options.replaceOnChanges]
            # In a rebuild, so do the tags that record what Azure has no property for.
            fixed += RECORDED.get(now.kind, ())
            is_replaced = any(map(step.touches, fixed))
            steps.append(replace(step, action="replace") if is_replaced else step)
    removed = [step for step in steps if step.action in ("replace", "delete")]
    return steps, any(
        old[step.urn].options.protect for step in removed if step.kind not in (NODES, HEAD)
    )


def effects_of(step):
    if step.is_of_the_repair_loop:
        yield Effect.CHANGES_THE_LOOP
    elif step.action == "update":
        for path in step.paths:
            if path.endswith("userData"):
                old, new = map(Manifest.decode, step.values(path))
                yield (
                    Effect.NEEDS_SYNC if old.first_boot == new.first_boot else Effect.NEEDS_REIMAGE
                )
            elif not re.match(DELIVERY, path):
                yield next(effect for each, effect in ON_UPDATE.items() if re.match(each, path))
    elif step.is_aks_pool:
        yield Effect.NEW_POOL
    else:
        rebuilds = {NODES: Effect.REBUILDS_NODES, HEAD: Effect.REBUILDS_HEAD}
        yield rebuilds.get(step.kind, Effect.REPLACES_PARTS)


def gravest(effects):
    """Leave out each effect that a graver one includes."""
    effects = set(effects)
    if Effect.CANNOT_MOVE in effects:
        return {Effect.CANNOT_MOVE}
    if Effect.REBUILDS_NODES in effects:
        return effects & {Effect.REBUILDS_NODES, Effect.REBUILDS_HEAD}
    if Effect.NEEDS_REIMAGE in effects:
        effects.discard(Effect.NEEDS_SYNC)
    return effects - {Effect.IN_PLACE, Effect.NOTHING} or effects or {Effect.NOTHING}


def outcome(before, after):
    """What the change does, after checking that the impact says so too."""
    steps, is_refused = plan(before, after)
    if is_refused:
        return {Effect.CANNOT_MOVE}
    effects = gravest(effect for step in steps for effect in effects_of(step))
    live = {
        step.urn: impact.Live(2, image_of(step.old)) for step in steps if step.is_pool and step.old
    }
    assert all(impact.judge([step], live) for step in steps if step.label.endswith("c-repair"))
    others = [step for step in steps if not step.is_of_the_repair_loop]
    said = {each.kind for each in impact.judge(others, live)}
    wanted = {IMPACTS[effect] for effect in effects if effect in IMPACTS}
    if effects & {Effect.REBUILDS_NODES, Effect.REPLACES_PARTS}:
        assert wanted <= said
    else:
        assert wanted <= said <= wanted | ({Kind.SYNC} if Kind.REIMAGE in wanted else set())
    return effects


def image_of(scale_set):
    image = dig(scale_set, "virtualMachineProfile.storageProfile.imageReference")
    return image.get("id") or image["version"]


def declarations(model, key):
    return [change.effect for name, change in declared(model) if name == key]


def cluster_spec(keys):
    return spec(**{"preflight": "off", "sshFrom": "203.0.113.0/24"} | keys)


class WithAnotherIdentity(Deployment):
    """An identity that the user brings has a client id of its own."""

    def new_resource(self, args):
        id_, outputs = super().new_resource(args)
        return id_, (outputs | {"clientId": "theirs"} if args.resource_id else outputs)


@cache
def deployed(keys_as_json):
    return WithAnotherIdentity().run(lambda: Cluster("c", cluster_spec(json.loads(keys_as_json))))


def status_sees_a_change(running, wanted):
    inventory = Inventory(running.scale_set, [])
    manifests = map(Manifest.decode, (inventory.user_data, running.head["userData"]))
    differs = any(intended(each, wanted, Names("lab-dev")) != each for each in manifests)
    return differs or staleness.disk_differs(wanted, inventory)


def is_not_the_loops(declared):
    return "RepairLoop" not in declared.urn_type


def cluster_outcome(key, to):
    keys = to.beside | {key: to.value}
    before, after = deployed(json.dumps(to.beside)), deployed(json.dumps(keys))
    kinds = [NODES, HEAD] if "subnetId" in to.beside else [NODES, HEAD, "VirtualNetwork"]
    running = Running(*(next(filter(is_not_the_loops, before.all(kind))).inputs for kind in kinds))
    findings = judge_changes(cluster_spec(keys), Names("lab-dev"), running)
    refusals = {(each.id, each.subject) for each in findings if each.status is Status.FAIL}
    if any(name == "move" for name, _ in refusals):
        return {Effect.CANNOT_MOVE}
    effects = outcome(before, after)
    guarded = {Effect.REBUILDS_NODES: "lab-dev-nodes", Effect.REBUILDS_HEAD: "lab-dev-head"}
    assert refusals == {("rebuild", guarded[each]) for each in effects & guarded.keys()}
    if not refusals and key not in KNOWN_ONLY_TO_PULUMI:
        is_stale = bool(effects & {Effect.NEEDS_SYNC, Effect.NEEDS_REIMAGE})
        assert status_sees_a_change(running, cluster_spec(keys)) == is_stale
    return effects


def aks_outcome(before, after):
    def deploy(keys, cluster=None):
        stack = aks_spec(**{"pools": {"a": WHOLE}, "preflight": "off"} | keys)
        return Deployment({"getManagedCluster": cluster or {}}).run(lambda: AksCluster("c", stack))

    theirs = {"location": "eastus"} if "aksClusterId" in before else None
    first = deploy(before, theirs)
    [pool] = [each for each in first.declared if "AksGpuPools$" in each.urn_type]
    running = {"name": pool.inputs["agentPoolName"], "provisioningState": "Succeeded"} | pool.inputs
    cluster = theirs or first.one("ManagedCluster").inputs
    cluster = cluster | {"agentPoolProfiles": [*cluster.get("agentPoolProfiles", ()), running]}
    # Under another name or group, the program finds no cluster.
    is_found = all(before.get(key) == after.get(key) for key in ("name", "resourceGroup"))
    try:
        second = deploy(after, cluster if is_found else None)
    except pulumi.RunError as error:
        assert "[move]" in str(error)
        return {Effect.CANNOT_MOVE}
    # Pulumi ignores the changes to an old pool, so only its presence counts.
    second.declared = [
        pool if each.name == pool.name and each.options.ignoreChanges else each
        for each in second.declared
    ]
    return outcome(first, second)


@pytest.mark.parametrize(
    ("model", "changes"),
    [(ClusterSpec, CLUSTER_CHANGES), (AksSpec, AKS_CHANGES), (AksPoolSpec, POOL_CHANGES)],
)
def test_every_key_declares_what_a_change_does_and_is_changed_below(model, changes):
    keys = set(map(to_camel, model.model_fields))
    assert {key for key, _ in declared(model)} == keys
    assert changes.keys() == keys


@pytest.mark.parametrize("key", CLUSTER_CHANGES)
def test_a_clusters_key_does_what_it_declares(key):
    assert cluster_outcome(key, CLUSTER_CHANGES[key]) == gravest(declarations(ClusterSpec, key))


@pytest.mark.parametrize(("key", "to", "effect"), PARTIAL_CHANGES)
def test_an_effect_with_a_condition_comes_only_under_it(key, to, effect):
    assert cluster_outcome(key, to) == {effect}
    assert effect in declarations(ClusterSpec, key)


@pytest.mark.parametrize("key", AKS_CHANGES)
def test_an_aks_stacks_key_does_what_it_declares(key):
    assert aks_outcome({}, {key: AKS_CHANGES[key].value}) == gravest(declarations(AksSpec, key))


@pytest.mark.parametrize("key", POOL_CHANGES)
def test_an_aks_pools_key_does_what_it_declares(key):
    to = POOL_CHANGES[key]
    before, after = (
        {"aksClusterId": THEIRS, "pools": {"a": WHOLE | to.beside | change}}
        for change in ({}, {key: to.value})
    )
    assert aks_outcome(before, after) == gravest(declarations(AksPoolSpec, key))


@pytest.mark.parametrize("name", ["configuration.md", "aks.md"])
def test_the_manual_says_what_each_key_declares(name):
    page = (ROOT / "docs" / name).read_text()
    assert reference.updated(page) == page, "run `make docs`"


@pytest.mark.parametrize(("heading", "model"), reference.MODELS.items())
def test_the_manual_has_a_row_for_every_key(heading, model):
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("configuration.md", "aks.md"))
    rows = "".join(table[3] for table in reference.TABLE.finditer(pages) if table[2] == heading)
    listed = re.findall(r"`(\w+)`", " ".join(row.split("|")[1] for row in rows.splitlines()))
    assert sorted(listed) == sorted(map(to_camel, model.model_fields))
