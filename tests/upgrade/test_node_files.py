"""Today's code takes over the files that the released agent has left on a node."""

import json
import shutil

import pytest

from ndforge_node import cli, drain, events, memory
from ndforge_node.imds import Imds
from ndforge_node.kubernetes.node import KubernetesNode
from ndforge_node.settings import Settings
from ndforge_node.site import Site
from ndforge_node.watcher import Watcher
from node.fakes import FakeHost, FakeImds, event, serving
from support.builders import KEY, ndforge


@pytest.fixture
def node(released_node, tmp_path):
    return shutil.copytree(released_node, tmp_path / "node", symlinks=True)


@pytest.fixture
def host(node):
    return FakeHost(node / "root")


def failures(report):
    found = [each for each in report["findings"] if each["status"] == "fail"]
    return {(each["id"], each["subject"], each["action"]) for each in found}


def test_the_settings_and_the_site_open(node):
    settings, site = Settings.load(node / "settings.json"), Site.load(node / "site.json")
    assert (settings.gate.max_link_downs, settings.gate.xids) == (5, {"13": "reboot"})
    assert (settings.hardware.gpus, settings.scratch_path) == (8, "/scratch")
    assert [(user.name, user.keys) for user in site.users] == [("azureuser", [KEY]), ("ada", [KEY])]
    assert (site.slurm.controller, site.shares[0].source) == ("10.42.0.4", "nas:/home")


def test_the_stored_verdict_is_shown_whole(node, host, capsys):
    code = cli.main(["gate", "--last", "--json", "--state-dir", str(node / "state")], host)
    stored = json.loads((node / "report.json").read_text())
    assert (code, json.loads(capsys.readouterr().out)) == (1, stored)


def test_the_gate_remembers_its_counters_and_why_scratch_was_declined(node, host):
    stored = json.loads((node / "state/counters.json").read_text())["readings"]
    assert memory.counters(node / "state", host) == stored != []
    assert memory.scratch_declined(node / "state", host) == "no local disk"


def test_the_node_stays_drained_and_the_hook_does_not_run_again(node, host):
    state = node / "state"
    assert [each.id for each in events.load(state, host).events] == ["AAAA-1"]
    assert list(drain.load(state)) == ["AAAA-1"]
    settings = Settings(checkpoint_hook="false", approve_maintenance=True)
    with serving(FakeImds()) as imds:
        imds.events = [event()]
        Watcher(host, Imds(imds.url), state, settings, host.uptime).poll()
    # Only a hook that has succeeded lets an event start, and today's would fail.
    assert (imds.approved, list(drain.load(state))) == (["AAAA-1"], ["AAAA-1"])


def test_a_snapshot_is_diagnosed_as_the_node_judged_itself(node):
    done = ndforge("diagnose", "--json", node / "snapshot.tar.gz")
    stored = failures(json.loads((node / "report.json").read_text()))
    assert len(stored) == 3
    assert (done.code, failures(json.loads(done.out))) == (1, stored)


def test_a_cordon_on_aks_stays_the_agents_own(node):
    cordoned = KubernetesNode.parse(json.loads((node / "kubernetes-node.json").read_text()))
    stored = failures(json.loads((node / "report.json").read_text()))
    assert cordoned.has_our_cordon
    assert {(each.id, each.subject, each.action) for each in cordoned.record.reasons} == stored
