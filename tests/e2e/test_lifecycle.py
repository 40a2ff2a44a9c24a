import re
import shutil
from collections import Counter

import pytest

from ndforge.engine.project import Project
from ndforge.machine.extension import text_of
from support.builders import BROUGHT, H100, H100_FAMILY, codes, config
from support.outside import ROOT

STATE = ".ndforge/rehearsal/project/state.json"


def test_plain_up_creates_the_cluster_and_a_second_changes_nothing(deployed):
    assert deployed.nodes["sku"] == {"name": H100, "tier": "Standard", "capacity": 2}
    assert len(deployed.azure()) == 32
    assert "REHEARSAL" in deployed.pulumi_up("--skip-preview --expect-no-changes")
    assert Project.find(deployed.root).stack_settings("dev") == {
        "config": config(sshFrom="203.0.113.0/24")
    }


def test_growing_updates_in_place_within_the_quota_for_the_increase(deployed):
    deployed.configure(nodes=3, imageVersion="22.04.2026020202", hookLeadSeconds=600)
    output = deployed.rehearse("ndforge up --yes", quota={H100: 288})
    assert "updated VirtualMachineScaleSet cluster-nodes (2 -> 3 nodes)\n1 updated." in output
    assert deployed.nodes["sku"]["capacity"] == 3
    plan, deployment = output.split("Deploying")
    assert "Impact:\n  - adds 1 node, billed from the start\n  - needs a reimage" in plan
    assert "- needs `ndforge node sync` for running nodes to get the new settings" in plan
    assert "The cluster now needs `ndforge node sync`" in deployment


def test_the_repair_loop_comes_and_goes_and_no_other_machine_is_touched(deployed):
    before, machines = deployed.azure().keys(), deployed.stand_in_state["machines"]
    deployed.configure(autoRepair="replace")
    output = deployed.rehearse("ndforge up --yes")
    assert "- adds the repair loop's VM" in output
    assert "needs `ndforge node sync`" in output
    deployed.configure(autoRepair=False)  # as YAML reads a bare `off`
    deployed.pulumi_up()
    assert (deployed.azure().keys(), deployed.stand_in_state["machines"]) == (before, machines)


def test_a_shrink_is_refused_until_the_config_allows_it(deployed):
    deployed.configure(nodes=1)
    refusal = deployed.pulumi_up("", ok=False)
    assert "gives 1 node back to Azure and wipes its NVMe" in refusal
    assert deployed.nodes["sku"]["capacity"] == 2

    deployed.configure(nodes=1, allowShrinkTo=codes(refusal))
    refusal = deployed.pulumi_up("", ok=False, resizeTo=5)
    deployed.configure(nodes=1, allowShrinkTo=codes(refusal))
    output = deployed.rehearse("ndforge up --yes")
    assert "Impact:\n  - gives 4 nodes back to Azure and wipes their NVMe" in output
    assert deployed.nodes["sku"]["capacity"] == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"adminUsername": "ada"}, "allowRebuild"),
        ({"zone": 1, "preflight": "off"}, "allowRebuild"),
        ({"name": "renamed"}, "protect"),
        ({"resourceGroup": "elsewhere", "preflight": "off"}, "protect"),
    ],
)
def test_an_unasked_rebuild_changes_nothing_even_without_a_preview(deployed, change, words):
    deployed.configure(**change)
    deployed.rehearse("true")  # a group that the config brings is there
    before = deployed.azure()
    assert words in deployed.pulumi_up(ok=False)
    assert deployed.azure() == before


def test_nodes_added_outside_pulumi_survive_a_tag_change(deployed):
    deployed.configure(tags={"team": "a"})
    output = deployed.pulumi_up("", ok=False, resizeTo=10)
    assert "Azure has 10 nodes and the config says 2" in output
    assert deployed.nodes["sku"]["capacity"] == 10


def test_a_tag_after_a_refresh_deletes_nothing(deployed):
    before = deployed.azure().keys()
    deployed.rehearse("pulumi refresh --yes --skip-preview -s dev")
    deployed.configure(tags={"team": "a"})
    output = deployed.rehearse("ndforge up --yes")
    assert "delete" not in output
    assert "Impact: safe." in output
    assert "needs" not in output
    assert deployed.azure().keys() == before
    assert [each["tags"]["team"] for each in deployed.azure("virtualNetworks").values()] == ["a"]


def test_too_little_quota_creates_nothing(lab):
    output = lab.pulumi_up(ok=False, quota={H100: 96})
    assert f"request a limit of 192 for {H100_FAMILY} in eastus" in output
    assert lab.azure() == {}


def test_up_enforces_the_policy_config_before_it_creates_anything(lab):
    (lab.root / "policy.json").write_text('{"gpu-ceiling": {"maxGpus": 8}}')
    output = lab.rehearse("ndforge up --yes --policy-pack-config policy.json", ok=False)
    assert "16 GPUs, and the ceiling is 8" in output
    assert lab.azure() == {}


def test_bad_config_under_plain_pulumi_is_one_message(lab):
    lab.configure(nodez=3)
    assert "did you mean ndforge:nodes?" in lab.pulumi_up(ok=False)
    assert lab.azure() == {}


def account_names(lab):
    """As `destroy --purge-data` wants them typed."""
    accounts = sorted(lab.azure("storageAccounts").values(), key=lambda each: each["kind"])
    return "".join(f"{each['name']}\n" for each in reversed(accounts))


def test_destroy_keeps_the_storage_and_the_home_and_the_next_up_attaches_them(deployed):
    accounts = deployed.azure("storageAccounts")
    assert deployed.rehearse("ndforge destroy --yes").count("still bills") == 2
    groups = Counter(key.split("/")[4] for key in deployed.azure())
    assert groups == {"lab-dev-storage": 5, "lab-dev-home": 3}
    deployed.configure(region="westus3")
    deployed.pulumi_up()
    assert deployed.azure("storageAccounts") == accounts
    links = (e["privateLinkServiceConnections"] for e in deployed.azure("Endpoints").values())
    assert {link["privateLinkServiceId"].lower() for [link] in links} == accounts.keys()


def test_only_typed_names_delete_the_storage(deployed):
    before, names = deployed.azure(), account_names(deployed)
    deployed.rehearse("pulumi destroy --yes --skip-preview -s dev", ok=False)
    deployed.rehearse("ndforge destroy", ok=False)
    only_one = f"{names.split()[0]}\nyes\n"
    assert "home" in deployed.rehearse(
        "ndforge destroy --yes --purge-data", stdin=only_one, ok=False
    )
    assert deployed.azure() == before
    deployed.rehearse("ndforge destroy --purge-data", stdin=names)
    assert deployed.azure() == {}


def test_destroy_spares_a_group_with_other_data_and_protects_what_survives_a_failure(deployed):
    names = account_names(deployed)
    group = deployed.nodes["id"].partition("/providers/")[0]
    other = f"{group}/providers/Microsoft.Storage/storageAccounts/precious"
    fault = {"method": "DELETE", "path": "ScaleSets", "status": 409}
    purge = "ndforge destroy --purge-data"
    deployed.rehearse(purge, stdin=names, ok=False, faults=[fault], existing={other: {}})
    survivors = deployed.azure()
    deployed.rehearse("pulumi destroy --yes -s dev", ok=False)
    assert deployed.azure() == survivors
    assert "also holds precious" in deployed.rehearse(purge, stdin=names)
    assert list(deployed.azure()) == [group.lower(), other.lower()]


def test_the_munge_key_is_stored_only_encrypted_and_outlasts_a_new_head(deployed):
    def key():
        state = deployed.rehearse(
            "pulumi stack export --show-secrets -s dev >state.json; cat state.json"
        )
        return re.search(r'"base64": {[^}]*"plaintext": "\\"([\w+/]{128})', state)[1]

    before, kept = key(), deployed.azure("/disks") | deployed.azure("/networkInterfaces")
    gzipped = re.findall(r"H4sI[\w+/=]+", (deployed.root / STATE).read_text())
    [script] = {each[:200] for each in gzipped if before.encode() in text_of(each)}
    stored = [*(deployed.root / ".ndforge/rehearsal").glob("pulumi/.pulumi/stacks/*/*.json")]
    stored.append(deployed.root / ".ndforge/rehearsal/azure.json")
    assert [text in file.read_text() for text in (before, script) for file in stored] == [False] * 4

    deployed.configure(slurmVersion="25.11.6")
    deployed.configure(slurmVersion="25.11.6", allowRebuild=codes(deployed.pulumi_up(ok=False)))
    assert "2 replaced" in deployed.pulumi_up()
    assert len(deployed.azure("virtualMachines/extensions")) == 1
    assert kept == deployed.azure("/disks") | deployed.azure("/networkInterfaces")
    assert key() == before


def test_a_company_keeps_all_that_it_brought(lab):
    brought = {"sshFrom": None, "home": "nas:/home", **BROUGHT}
    lab.configure(**brought)
    lab.rehearse("true")
    theirs = lab.azure()
    assert "no public address" in lab.pulumi_up()
    deployed = lab.azure()
    assert len(deployed) == len(theirs) + 5
    lab.configure(name="renamed", nodes=1, allowRebuild=True, **brought)
    lab.pulumi_up(ok=False)
    assert lab.azure() == deployed
    lab.rehearse("ndforge destroy --yes")
    assert lab.azure() == theirs


@pytest.mark.parametrize("stack", ["h200-large", "mi300x", "gb200-rack"])
def test_the_example_stacks_deploy_under_the_pack(lab, stack):
    shutil.copy(ROOT / "stacks" / f"Pulumi.{stack}.yaml", lab.root / "stacks" / "Pulumi.dev.yaml")
    lab.pulumi_up("--skip-preview --policy-pack policies")
    assert lab.nodes["sku"]["capacity"] == Project.find(ROOT).config(stack)["ndforge:nodes"]


def test_a_rehearsal_sees_no_real_credentials_or_backend(lab, monkeypatch):
    for name in ("ARM_CLIENT_SECRET", "PULUMI_ACCESS_TOKEN", "PULUMI_BACKEND_URL", "ARM_USE_MSI"):
        monkeypatch.setenv(name, "the-real-one")
    output = lab.rehearse("env; az account show", ok=False)
    assert "the-real-one" not in output
    assert "the Azure CLI is switched off" in output
