"""The repair loop's VM, its rights, and what it is sent."""

import ast
import base64
import gzip
import json
import re
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ndforge.arm.properties import dig
from ndforge.errors import InputError
from ndforge.machine import repair_vm
from ndforge.machine.manifest import Manifest
from ndforge.machine.repair_settings import public_key
from ndforge.machine.sync import intended
from ndforge.naming import Names
from ndforge.preflight.quota import SCALE_SETS, demands
from ndforge.preflight.stack import Running, plan_for
from ndforge_components import Cluster
from support.builders import spec
from support.mocks import LOOP_ADDRESS, MUNGE_KEY, Deployment
from support.outside import ROOT

WANTED = spec(preflight="off", autoRepair="replace", sshFrom="203.0.113.0/24")


@pytest.fixture(scope="module")
def parts():
    declared = Deployment().run(lambda: Cluster("c", WANTED)).declared
    return {each.name: each for each in declared if "azure-native" in each.urn_type}


def inputs(parts, name):
    return parts[f"c-{name}"].inputs


def test_only_the_loops_vm_has_its_identity_and_nothing_can_connect_to_it(parts):
    identities = {
        name: str(each.inputs.get("identity"))
        for name, each in parts.items()
        if each.kind in ("VirtualMachine", "VirtualMachineScaleSet")
    }
    assert [name for name, ids in identities.items() if "repair-identity" in ids] == ["c-repair"]
    [rule] = inputs(parts, "repair-nsg")["securityRules"]
    assert (rule["access"], rule["protocol"], rule["sourceAddressPrefix"]) == ("Deny", "*", "*")
    assert "publicIPAddress" not in inputs(parts, "repair-nic")["ipConfigurations"][0]
    rules = sorted(inputs(parts, "head-nsg")["securityRules"], key=lambda rule: rule["priority"])
    assert [rule.get("sourceAddressPrefix") for rule in rules] == [None, LOOP_ADDRESS, "*"]


def test_it_may_change_only_the_scale_set(parts):
    assert inputs(parts, "repair-mend-role")["scope"].endswith("ScaleSets/lab-dev-nodes")
    on_the_group = dig(inputs(parts, "repair-watch"), "permissions[0].actions")
    assert all(each.endswith("/read") or "/deployments/" in each for each in on_the_group)


def test_machines_get_the_public_key_and_never_the_secret(parts):
    for profile in (inputs(parts, "head"), inputs(parts, "nodes")["virtualMachineProfile"]):
        manifest = Manifest.decode(profile["userData"])
        site = json.loads(manifest.files["/etc/ndforge/site.json"])
        assert site["repair_key"] == public_key(MUNGE_KEY)
        assert not re.search(f"REPAIR_KEY|{MUNGE_KEY}", manifest.to_json())
        assert intended(manifest, WANTED, Names("lab-dev")) == manifest
    script = inputs(parts, "repair-loop")["protectedSettings"]["script"]
    assert len(script) < 0.95 * 256 * 1024
    assert MUNGE_KEY.encode() in gzip.decompress(base64.b64decode(script))


def test_the_vm_gets_the_tested_release_of_each_library_that_the_loop_imports():
    pins = [line for line in repair_vm.REQUIREMENTS.read_text().splitlines() if "==" in line]
    assert set(pins) <= set((ROOT / "constraints.txt").read_text().splitlines())
    pinned = {canonicalize_name(pin.partition("==")[0]) for pin in pins}
    needs = (Requirement(text) for name in pinned for text in metadata.requires(name) or ())
    needed = (it.name for it in needs if not it.marker or it.marker.evaluate({"extra": ""}))
    assert set(map(canonicalize_name, needed)) <= pinned
    sources = (text for path, text in repair_vm.sources().items() if path.endswith(".py"))
    imports = (it for text in sources for it in ast.parse(text).body if hasattr(it, "names"))
    tops = {getattr(it, "module", it.names[0].name).partition(".")[0] for it in imports}
    libraries = tops - sys.stdlib_module_names - {"ndforge", "ndforge_node"}
    assert {it.split("_")[0] for it in libraries} <= {name.split("-")[0] for name in pinned}


def test_preflight_counts_the_vm_and_no_second_scale_set():
    plan = plan_for(WANTED, Running())
    assert [group.wanted.size for group in plan.others] == ["Standard_D2s_v5"]
    assert [each.wanted for each in demands(plan, {}) if each.row == SCALE_SETS] == [1]


@pytest.mark.parametrize("keys", [{"scheduler": "none"}, {"assignRoles": False}])
def test_a_cluster_on_which_it_could_not_work_is_refused(keys):
    with pytest.raises(InputError, match="autoRepair"):
        spec(autoRepair="reboot", **keys)
