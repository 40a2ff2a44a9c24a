"""What users type and import stays as it was released."""

import inspect
import re
from importlib import import_module

import pytest

import ndforge_components as components
from support import released
from support.builders import BROUGHT, KEY, spec
from support.mocks import Deployment
from upgrade import interface

PUBLIC_NAMES = {
    "ndforge_components": "Cluster GpuPool HeadNode Network Identity Storage Home StorageEndpoint "
    "AksCluster AksGpuPools BlobRole munge_key stack_spec deploy_stack",
    "ndforge.spec": "ClusterSpec PoolSpec HeadSpec NetworkSpec StorageSpec BaseSpec",
    "ndforge.spec.aks": "AksSpec",
    "ndforge.plan": "serve train checkpoint nic fabric mig cost load_model",
    "ndforge.plan.fabrics": "fabric fabric_csv fabric_links fabric_svg",
    "ndforge.aks.workloads": "parse read plan judge",
    "ndforge.errors": "InputError",
    "ndforge_policies": "serve",
}
MACHINE_KEYWORDS = "resource_group subnet_id identity_id environment home_share munge_key"
KEYWORDS = {
    "Cluster": "",
    "GpuPool": f"{MACHINE_KEYWORDS} controller",
    "HeadNode": MACHINE_KEYWORDS,
    "Network": "resource_group",
    "Identity": "resource_group existing_id",
    "Storage": "",
    "Home": "",
    "StorageEndpoint": "resource_group account_id subnet_id virtual_network_id dns_zone_id service",
    "AksCluster": "",
    "AksGpuPools": "",
}
# By the attribute of `Cluster` that holds the component.
ATTRIBUTES = {
    "pool": "scale_set scale_set_id",
    "head": "virtual_machine address public_address private_address",
    "network": "subnet_id virtual_network_id outbound_address",
    "identity": "identity_id client_id principal_id grant",
    "storage": "account account_id containers checkpoint_url data_url",
    "home": "account account_id share export",
}


def absent(thing, names):
    return [name for name in names.split() if not hasattr(thing, name)]


@pytest.mark.parametrize("module", PUBLIC_NAMES)
def test_the_public_names_can_be_imported(module):
    assert absent(import_module(module), PUBLIC_NAMES[module]) == []


@pytest.mark.parametrize("component", KEYWORDS)
def test_a_component_takes_its_documented_keywords(component):
    keywords = dict.fromkeys([*KEYWORDS[component].split(), "opts"])
    call = inspect.signature(getattr(components, component)).bind("name", "spec", **keywords)
    assert call.arguments == {"name": "name", "spec": "spec"} | keywords


def test_the_components_have_their_documented_attributes():
    def program():
        wanted = spec(preflight="off", sshFrom="203.0.113.0/24")
        cluster = components.Cluster("train", wanted)
        assert absent(cluster, "resource_group ssh checkpoint_url data_url") == []
        for part, names in ATTRIBUTES.items():
            assert absent(getattr(cluster, part), names) == []
        endpoint = components.StorageEndpoint(
            "files",
            wanted,
            resource_group="corp",
            account_id=BROUGHT["storageAccountId"],
            subnet_id=BROUGHT["subnetId"],
            virtual_network_id=cluster.network.virtual_network_id,
            service="file",
        )
        assert absent(endpoint, "endpoint address_without_dns") == []
        cluster.identity.grant("corp", components.BlobRole.READER, BROUGHT["storageAccountId"])
        cluster.home.export("10.42.0.9")

    grants = Deployment().run(program).all("RoleAssignment")
    assert BROUGHT["storageAccountId"] in [grant.inputs["scope"] for grant in grants]


def test_the_released_manuals_python_examples_still_run(arm):
    def examples(page):
        text = (released.root() / "docs" / page).read_text()
        return "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))

    for page, result in [("planning", "mine"), ("plan-fabric", "drawing"), ("plan-mig", "answer")]:
        exec(examples(f"{page}.md"), variables := {})
        assert variables[result]
    cluster = Deployment().run(lambda: exec(examples("components.md"), {}), {"lab:key": KEY})
    assert len(cluster.all("VirtualMachineScaleSet")) == 2
    assert len(Deployment().run(lambda: exec(examples("aks.md"), {})).all("AgentPool")) == 1


def test_every_released_command_flag_config_key_and_keyword_is_kept():
    then, now = released.ask(interface.__file__), interface.describe()
    # A sample of each kind of parser, so that a listing that finds nothing cannot pass.
    assert {
        "ndforge node sync --stack",
        "ndforge resize $NDFORGE_SSH_KEY",
        "ndforge plan train --no-recompute",
        "ndforge-node checkpoint push --keep",
        "ndforge-node slurm prolog",
        "agent.zip agent --tolerate",
    } <= set(then["commands"])
    lost = [line for kind, lines in then.items() for line in lines if line not in now[kind]]
    assert lost == []
