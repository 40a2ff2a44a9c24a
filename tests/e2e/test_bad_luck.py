"""Short capacity, killed runs, lost state and two people at once."""

import base64
import contextlib
import gzip
import json
import shutil
import signal

from ndforge.arm.properties import dig
from ndforge.machine.extension import text_of
from ndforge.rehearsal.run import STATE
from support.builders import BROUGHT, KEY, codes, ssh_key
from support.rehearsed import Lab
from support.team import Team, changes_nodes, is_change

TWO_NODES = "Running and billing: 2 nodes"
PRICE = "$196.64 an hour"
SETS = "virtualMachineScaleSets"


def only_storage_is_left(lab):
    return {key.split("/")[4] for key in lab.azure()} <= {"lab-dev-storage", "lab-dev-home"}


def test_the_nodes_of_a_partial_allocation_are_named_priced_and_kept(new_team):
    team, ada = new_team, new_team.ada
    ada.set(nodes=4)
    team.scenario(hardwareFor=2)
    said = ada.is_refused("ndforge up --yes")
    assert f"{TWO_NODES} of Standard_ND96isr_H100_v5 (lab-dev-000004, lab-dev-000005)" in said
    assert "error: Azure has no free hardware" in said
    assert (PRICE in said, "ndforge:nodes: 2" in said) == (True, True)
    got = team.nodes()
    team.bo.set(nodes=2)
    assert "Impact: safe" in team.bo.must("ndforge up --yes")
    assert (team.nodes(), team.lab.nodes["sku"]["capacity"]) == (got, 2)


def test_after_a_killed_first_up_the_next_takes_the_nodes_back_and_destroy_removes_them(new_team):
    team, ada = new_team, new_team.ada
    team.once(changes_nodes, ada.die)
    assert ada.run("ndforge up --yes").code == -signal.SIGKILL
    got = team.nodes()
    assert "is running `pulumi up`" in team.bo.is_refused("ndforge up --yes")
    team.let_locks_expire()
    said = team.bo.must("ndforge up --yes")
    assert ("Taking lab-dev-nodes back" in said, "adds 2 nodes" in said) == (True, False)
    assert (len(got), team.nodes()) == (2, got)

    # Azure changes no extension of a stopped head, and takes a moment over a zone's links.
    ada.must("ndforge pause --head --force --yes")
    assert "CannotDeleteResource" in ada.must("ndforge destroy --yes")
    assert only_storage_is_left(team.lab)


def test_destroy_finds_nodes_of_which_the_state_has_no_trace(team):
    urn = "$(pulumi stack -s dev --show-urns | grep -o 'urn:.*::cluster-nodes')"
    team.ada.must(f'pulumi state delete -s dev --force --yes "{urn}"')
    said = team.ada.must("ndforge destroy --yes")
    assert ("gives 2 nodes back" in said, only_storage_is_left(team.lab)) == (True, True)


def test_a_stack_of_the_same_name_changes_nothing_and_says_what_runs(team):
    stranger, before = team.stranger(), team.lab.azure()
    for command in ("destroy", "up", "destroy", "resize 1 --force", "pause --force"):
        said = stranger.is_refused(f"ndforge {command} --yes")
        assert [words in said for words in (TWO_NODES, PRICE, "pulumi login", "--adopt")] == [
            True
        ] * 4
    assert team.lab.azure() == before


def test_a_cluster_whose_state_is_lost_for_good_can_be_adopted(lab):
    lab.configure(sshFrom=None, home="nas:/home", **BROUGHT)
    lab.pulumi_up()
    machines, resources = lab.stand_in_state["machines"], lab.azure().keys()
    shutil.rmtree(lab.root / STATE / "pulumi/.pulumi")
    lab.rehearse("ndforge up --yes --adopt && pulumi preview -s dev --expect-no-changes")
    assert (lab.stand_in_state["machines"], lab.azure().keys()) == (machines, resources)


def test_a_second_writer_is_refused_from_anywhere_even_beside_plain_pulumi(team):
    ada, bo, said = team.ada, team.bo, []
    commands = ("resize 6 --yes", "pause --force --yes --cluster lab-dev", "destroy --yes")
    ada.set(tags={"team": "a"})
    team.once(
        changes_nodes, lambda: said.extend(bo.run(f"ndforge {c}") for c in commands), before=True
    )
    ada.must("pulumi up -s dev --yes --skip-preview")
    assert [(each.code, "is running `pulumi up`" in each.said) for each in said] == [(1, True)] * 3

    plain = "pulumi up -s dev --yes --skip-preview"
    team.once(changes_nodes, lambda: said.append(ada.run(plain)), before=True)
    bo.must("ndforge resize 3 --yes")
    assert (said[-1].code > 0, "is running `ndforge resize`" in said[-1].said) == (True, True)
    assert (len(team.nodes()), team.lab.azure("deployments")) == (3, {})


def test_a_scale_set_that_reads_as_missing_is_not_shrunk(team):
    got, missing = team.nodes(), {"path": f"{SETS}/lab-dev-nodes", "status": 404}
    team.scenario(faults=[missing | {"code": "ResourceNotFound"}])
    team.ada.set(nodes=1)
    assert "though it lists it" in team.ada.is_refused("ndforge up --yes --refresh")
    assert "[not-read]" in team.ada.is_refused("pulumi up -s dev --yes --skip-preview")
    assert team.nodes() == got


def test_up_waits_for_an_unfinished_operation_and_keeps_its_note(team):
    assert team.ada.run("ndforge node replace 1 --force --yes").code == 3
    noted = team.lab.nodes["tags"]
    team.ada.set(tags={"team": "a"})
    said = team.ada.is_refused("ndforge up --yes")
    assert ("ndforge node replace 1" in said, "billing: 3 nodes" in said) == (True, True)
    assert team.lab.nodes["tags"] == noted


def test_what_azure_and_a_tenant_have_changed_costs_no_node(team):
    got, tags = team.nodes(), team.lab.nodes["tags"]
    team.cloud.apply_tenant_policy()
    team.scenario(latestImage="22.04.2027010101")
    assert "Impact: safe" in team.ada.must("ndforge up --yes --refresh")

    team.cloud.change_outside(SETS, {"tags": {"owner": "finance"}})
    assert "rebuild" not in team.ada.must("pulumi up -s dev --yes --skip-preview")
    profile = team.lab.nodes["virtualMachineProfile"]
    assert team.lab.nodes["tags"].items() >= tags.items()
    assert profile["extensionProfile"]["extensions"][-1]["name"] == "AzureMonitorLinuxAgent"
    assert dig(profile, "storageProfile.imageReference.version") == "22.04.2026010101"
    assert team.nodes() == got


def test_secrets_travel_only_in_protected_settings_and_a_failed_setup_fails_up(team):
    secrets = {"environment.HF_TOKEN": "hf_0123456789", "notifyCommand": "curl hooks.invalid/T0P"}
    for key, value in secrets.items():
        team.ada.must(f"pulumi config set -s dev --secret --path 'ndforge:{key}' '{value}'")
    team.ada.set(nodes=3)
    team.scenario(setupFails=[4])
    done = team.ada.run("ndforge up --yes")
    assert (done.code, "FAIL    lab-dev-000004: " in done.said) == (1, True)

    [sent] = [call.body for call in team.calls if call.method == "PUT" and SETS in call.path]
    profile = sent["virtualMachineProfile"]
    script = text_of(dig(profile, "extensionProfile.extensions[1].protectedSettings.script"))
    packed = (profile["userData"], profile["osProfile"]["customData"])
    [state] = (team.lab.root / STATE).glob("pulumi/.pulumi/stacks/*/dev.json")
    elsewhere = [gzip.decompress(base64.b64decode(each)).decode() for each in packed]
    elsewhere += [state.read_text(), done.said, json.dumps(team.lab.azure())]
    for value in secrets.values():
        assert (value.encode() in script, any(value in text for text in elsewhere)) == (True, False)
    assert base64.b64encode(script).decode()[:2000] not in state.read_text()


def test_up_fails_until_a_removed_key_is_gone_from_every_machine(team):
    ada, ran, old = team.ada, [], ssh_key("ssh-ed25519", bytes(range(32)))
    ada.set(users=[{"name": "eve", "sshPublicKey": old}])
    ada.must("pulumi up -s dev --yes --skip-preview")

    def run_script(name, script):
        ran.append((name, old in script))
        return (1, "read-only file system") if len(ran) == 3 else (0, "")

    team.cloud.compute.run_script = run_script
    ada.set(users=[{"name": "ada", "sshPublicKey": KEY}])
    said = ada.is_refused("pulumi up -s dev --yes --skip-preview")
    assert "eve may keep the old access: read-only file system" in said
    ada.must("pulumi up -s dev --yes --skip-preview")
    assert set(ran) == {
        (name, True) for name in ("lab-dev-head", "lab-dev-000001", "lab-dev-000002")
    }
    assert len(ran) == 5


def test_a_consent_that_is_left_set_allows_no_second_rebuild(team):
    ada = team.ada
    ada.set(zone=1)
    ada.set(allowRebuild=codes(ada.is_refused("pulumi preview -s dev")))
    team.scenario(quota={"Standard_ND96isr_H100_v5": 192})  # too little for two sets
    assert "gives 2 nodes back" in ada.must("ndforge up --yes")
    got = team.nodes()
    assert "protected" in ada.is_refused(
        "pulumi destroy -s dev --yes --skip-preview -t '**::cluster-nodes'"
    )
    ada.set(zone=2)
    assert "zone changes from 1 to 2" in ada.is_refused("pulumi up -s dev --yes --skip-preview")
    assert (team.nodes(), team.lab.nodes["zones"]) == (got, ["1"])


def test_an_interrupted_smoke_test_leaves_nothing_and_spares_the_stacks_own_cluster(team):
    before = team.lab.azure()
    team.once(
        lambda call: is_change(call) and "smoke" in call.path,
        lambda: team.ada.signal(signal.SIGTERM),
    )
    done = team.ada.run("exec ndforge smoke-test --nodes 2 --yes")
    assert (done.code, PRICE in done.said, "was interrupted" in done.said) == (3, True, True)
    assert (team.lab.azure(), "PASS    removal" in done.said) == (before, True)


def test_a_killed_smoke_test_is_removed_later_even_in_an_odd_folder(tmp_path):
    with contextlib.ExitStack() as stack:
        team = Team(Lab.new(tmp_path / "team #2/100% gpu/lab"), stack)
        team.once(lambda call: is_change(call) and "-vnet" in call.path, team.ada.die)
        team.ada.run("ndforge smoke-test --yes")
        assert team.lab.azure()
        assert "nothing of smoke-" in team.ada.must("ndforge smoke-test --clean-up")
        assert team.lab.azure() == {}
        assert list((team.lab.root / STATE).glob("data/ndforge/smoke-tests/*")) == []
        assert [each.name for each in tmp_path.iterdir()] == ["team #2"]
