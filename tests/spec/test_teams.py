"""The keys of accounting and monitoring."""

import json

import pytest
from ruamel.yaml import YAML

from ndforge.errors import InputError
from ndforge.machine import payload
from ndforge.machine.manifest import Manifest
from ndforge.naming import Names
from ndforge.spec.fields import Secret
from ndforge_node.site import Team
from support.builders import KEY, spec
from support.manual import examples

ADA = {"name": "ada", "sshPublicKey": KEY, "team": "Vision"}
RULES = "groups:\n  - name: é\n    rules: []\n"
PUSH = "https://7:hunter2@prometheus.example.com/push"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"teams": ["vision"]}, "map of teams"),
        ({"teams": {"a b": {}}}, "cannot be called"),
        ({"teams": {"root": {}}}, "cannot be called"),
        ({"teams": {"a": {"share": 0}}}, "share"),
        ({"teams": {"visoin": {"maxGpus": 8}}, "users": [ADA]}, "does not list"),
        ({"teams": {"a": {}}, "accounting": False}, "no effect"),
        ({"alertRules": "- alert: A\n  expr: up\n"}, "no list `groups`"),
        ({"alertRules": "groups: [\n\n}"}, "not valid YAML"),
        ({"alertRules": f"{RULES}#{'.' * 16_000}"}, "limit"),
        ({"metricsRemoteWrite": "prometheus:9090"}, "not a URL"),
        ({"metricsRemoteWrite": "http://[x"}, "not a URL"),
    ],
)
def test_a_mistake_is_named(keys, words):
    with pytest.raises(InputError, match=words):
        spec(**keys)


def test_a_team_needs_no_entry_and_an_own_store_of_accounts_is_left_alone():
    assert spec(users=[ADA]).all_teams == [Team("vision", 1, None, ["ada"])]
    assert not spec(
        slurmConf={"AccountingStorageType": "accounting_storage/slurmdbd"}
    ).has_accounting


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_rules_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "rules.yml").write_bytes(RULES.replace("\n", "\r\n").encode(encoding))
    assert spec(base=tmp_path, alertRules="rules.yml").alert_rules == RULES


def test_secrets_reach_the_head_and_not_its_user_data():
    wanted = spec(metricsRemoteWrite=Secret(PUSH), notifyCommand=Secret("curl hunter2"))
    head = payload.for_head(wanted, Names("lab"), payload.Links())
    assert "hunter2" not in Manifest.decode(head.user_data).to_json()
    assert json.loads(head.secrets["/etc/ndforge/secret-settings.json"])["remote_write"] == PUSH
    with pytest.raises(InputError, match="--secret") as refused:
        payload.check(spec(metricsRemoteWrite=PUSH))
    assert "hunter2" not in str(refused.value)


def test_the_manuals_teams():
    [text] = examples("monitoring.md", "yaml")
    config = {
        k.removeprefix("ndforge:"): v for k, v in YAML(typ="safe").load(text)["config"].items()
    }
    users = [user | {"sshPublicKey": KEY} for user in config.pop("users")]
    assert [team.max_gpus for team in spec(users=users, **config).all_teams] == [16, None]
