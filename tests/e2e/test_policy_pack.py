"""The pack on other people's programs."""

import json
import re

from ndforge_node.findings import Status
from ndforge_policies import RULES
from support.builders import ndforge
from support.policy_samples import MAX_GPUS, SAMPLES, aks_cluster, pool, scale_set

# It declares resources by type and inputs. A value of ["later", X] is unknown at preview.
PROGRAM = """
import json, pulumi

def declare(kind, name, inputs, after=None):
    options = pulumi.ResourceOptions(version="3.29.0", depends_on=after)
    return pulumi.CustomResource(kind, name, {"location": "eastus", **inputs}, options)

def resolved(value):
    if isinstance(value, dict):
        return {key: resolved(item) for key, item in value.items()}
    if isinstance(value, list) and value[:1] == ["later"]:
        return group.id.apply(lambda _: value[1])
    if isinstance(value, list) and value[:1] == ["secret"]:
        return pulumi.Output.secret(value[1])
    return list(map(resolved, value)) if isinstance(value, list) else value

CORP = {"resourceGroupName": "corp"}
last = group = declare("azure-native:resources:ResourceGroup", "corp", CORP)
for name, (kind, inputs) in json.load(open("resources.json")).items():
    last = declare(kind, name, resolved(CORP | inputs), last)
"""
EVERY_RULE_ON = {"gpu-ceiling": {"maxGpus": MAX_GPUS}, "no-exemptions": "mandatory"}


def run(lab, resources, command="preview", config=None, pack="policies", ok=False):
    """The engine's policy events as `(resource, rule, level)`, and all that it printed."""
    (lab.root / "stacks" / "__main__.py").write_text(PROGRAM)
    (lab.root / "stacks" / "resources.json").write_text(json.dumps(resources))
    (lab.root / "config.json").write_text(json.dumps(config or {}))
    flags = f"--policy-pack {pack} --policy-pack-config config.json --event-log {lab.root}/events"
    select = "pulumi stack select --create dev"
    output = lab.rehearse(f"{select} && PULUMI_DEBUG_COMMANDS=1 pulumi {command} {flags}", ok=ok)
    events = map(json.loads, (lab.root / "events").read_text().splitlines())
    violations = [event["policyEvent"] for event in events if "policyEvent" in event]
    return {
        (v["resourceUrn"].rpartition("::")[2], v["policyName"], v["enforcementLevel"])
        for v in violations
    }, output


def samples(side):
    """In the pack's order, so the ceiling's own sample comes after all other GPUs but one."""
    return {
        rule if resource is stacks[side][-1] else f"before-{rule}": resource
        for rule, stacks in SAMPLES.items()
        for resource in stacks[side]
    }


def test_every_rule_catches_its_sample_at_its_own_level(lab):
    found, _ = run(lab, samples(0), config=EVERY_RULE_ON)
    levels = {rule.id: "advisory" if rule.status is Status.WARN else "mandatory" for rule in RULES}
    past_the_ceiling = ("no-exemptions", "gpu-ceiling", "mandatory")
    assert found == {(rule, rule, level) for rule, level in levels.items()} | {past_the_ceiling}


def test_every_rule_allows_its_sample_even_when_all_are_mandatory(lab):
    found, _ = run(lab, samples(1), config={"all": "mandatory"} | EVERY_RULE_ON, ok=True)
    assert found == set()


def test_an_exported_pack_takes_levels_limits_and_exemptions_from_its_config(lab, tmp_path):
    assert ndforge("policy", "export", tmp_path / "pack").code == 0
    exempt = {
        f"ndforge-exempt-{rule}": "inference" for rule in ("one-zone", "single-placement-group")
    }
    resources = {
        "exempt": scale_set(zones=["1", "2"], singlePlacementGroup=False, tags=exempt),
        "large": scale_set(capacity=200, overprovision=True),
        "hidden": scale_set(
            ["secret", "Standard_HB176rs_v4"], subnet=["later", "x"], zones=["1", "2"]
        ),
        "aks": aks_cluster(
            late=pool(availabilityZones=["later", ["1"]], vnetSubnetID=["later", "x"]),
            train=pool(count=1, enableAutoScaling=True, maxCount=8, availabilityZones=["1", "2"]),
            apart=pool(count=400, tags={"ndforge-exempt-node-limit": "inference"}),
        ),
    }
    config = {
        "one-zone": {"allowExemptions": False},
        "node-limit": {"maxNodes": 200},
        "no-overprovisioning": "mandatory",
    }
    found, output = run(lab, resources, config=config, pack=tmp_path / "pack")
    assert found == {
        ("exempt", "one-zone", "mandatory"),
        ("large", "no-overprovisioning", "mandatory"),
        ("hidden", "one-zone", "mandatory"),
        ("aks", "one-zone", "mandatory"),
        ("aks", "one-zone", "advisory"),
    }
    assert "aks, pool train: it spans zones 1, 2" in output
    assert "aks, pool late is not verified" in output


def test_two_zones_are_stopped_before_the_create_with_no_preview(lab):
    found, _ = run(lab, {"theirs": scale_set(zones=["1", "2"])}, "up --yes --skip-preview")
    assert found == {("theirs", "one-zone", "mandatory")}
    assert not lab.azure("virtualMachineScaleSets")


def test_zones_unknown_at_preview_are_not_verified_and_then_stopped_before_the_create(lab):
    _, output = run(lab, {"theirs": scale_set(zones=["later", ["1", "2"]])}, "up --yes")
    assert re.search("not verified.*it spans zones 1, 2", output, re.DOTALL)
    assert lab.azure("resourceGroups")
    assert not lab.azure("virtualMachineScaleSets")
