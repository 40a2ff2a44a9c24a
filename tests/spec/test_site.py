"""The keys for the scheduler, the users and the shares."""

import json

import pytest
from ruamel.yaml import YAML

from ndforge.changes import guard
from ndforge.errors import InputError
from ndforge_node.site import User
from support.builders import KEY, spec, ssh_key
from support.manual import examples

OTHER_KEY = ssh_key("ssh-ed25519", bytes(32))
ADA = {"name": "ada", "sshPublicKey": OTHER_KEY}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"scheduler": "pbs"}, ["scheduler", "'slurm' or 'none'"]),
        ({"slurmVersion": 25.11}, ["slurmVersion", "three numbers"]),
        ({"slurmVersion": "25.11.5", "scheduler": "none"}, ["no effect"]),
        ({"users": "ada"}, ["not a list", "- name: ada"]),
        ({"users": ["ada"]}, ["ndforge:users[0] is ada", "a map"]),
        ({"users": [{"name": "ada"}]}, ["ndforge:users[0].sshPublicKey is not set"]),
        ({"users": [{"key": KEY}]}, ["ndforge:users[0].name is not set"]),
        ({"users": [ADA | {"sshPublicKey": []}]}, ["has no SSH key"]),
        ({"users": [ADA | {"name": "a da; rm"}]}, ["users[0].name", "not a Linux user name"]),
        ({"users": [ADA | {"name": "slurm"}]}, ["the system uses"]),
        ({"users": [ADA | {"shell": "zsh"}]}, ["users[0].shell is zsh", "no such key"]),
        ({"users": [ADA, ADA | {"sudo": "maybe"}]}, ["users[1].sudo is maybe", "true or false"]),
        ({"users": [ADA | {"sshPublicKey": "absent.pub"}]}, ["[0].sshPublicKey", "no file"]),
        ({"users": [ADA | {"sshPublicKey": "BEGIN PRIVATE KEY secret"}]}, ["a private key"]),
        ({"users": [ADA | {"uid": 0}]}, ["users[0].uid is 0", "from 1000 up"]),
        ({"users": [ADA | {"uid": 65_534}]}, ["other than"]),
        ({"users": [ADA | {"uid": 1000}]}, ["azureuser has the id 1000"]),
        ({"users": [ADA, ADA | {"name": "Ada"}]}, ["listed twice"]),
        ({"users": [ADA | {"uid": 2000}, ADA | {"name": "bo", "uid": 2000}]}, ["both have"]),
        ({"home": "/export/home"}, ["10.0.0.4:/home"]),
        ({"home": "-o:/x"}, ["not a home"]),
        ({"homeGb": 50}, ["homeGb", "100"]),
        ({"homeGb": 500, "home": "nas:/home"}, ["no effect"]),
        ({"homeOptions": "ro; reboot"}, ["not mount options"]),
        ({"lustre": {"/lustre": "fast"}}, ["MGS address"]),
        ({"lustre": {"/usr/data": "10.0.0.4"}}, ["the system uses"]),
        ({"lustre": {"/scratch/big": "10.0.0.4"}}, ["lies in /scratch"]),
        ({"githubMirror": "https://me:secret@mirror"}, ["no password"]),
        ({"slurmConf": {"MaxJobCount": 9}, "scheduler": "none"}, ["slurmConf", "no effect"]),
        ({"slurmConf": {"Max JobCount": 9}}, ["'Max JobCount' is not the name"]),
        ({"slurmConf": {"A\nSlurmUser": "root"}}, ["is not the name"]),
        ({"slurmConf": {"include": "/etc/more.conf"}}, ["an Include"]),
        ({"slurmConf": "Include /etc/more.conf"}, ["an Include"]),
        ({"slurmConf": "MaxJobCount 9"}, ["has no =", "Name=value"]),
        ({"slurmConf": {"slurmuser": "root"}}, ["depends on ndforge's own slurmuser"]),
        ({"slurmConf": {"MaxJobCount": "9 ClusterName = x"}}, ["own ClusterName"]),
        ({"slurmConf": {"MailProg": "a\rb"}}, ["MailProg has a control"]),
        ({"slurmConf": "PartitionName=a \\\n  Nodes=ALL"}, ["ends with a backslash"]),
        ({"slurmConf": {"Licenses": "a#b"}}, ["write \\#"]),
        ({"slurmConf": {"JobSubmitPlugins": ["a", "b"]}}, ["only the last", "commas"]),
        ({"slurmConf": {"KillWait": 1, "killwait": 2}}, ["KillWait has several values"]),
        ({"slurmConf": {"PartitionName": {"a": "Nodes=ALL"}}}, ["cannot be a map"]),
        ({"slurmConf": {"NodeSet": ["a Nodes=ALL"] * 801}}, ["16,020", "limit is 16,000"]),
    ],
)
def test_a_bad_value_is_named_with_its_cause_and_fix(keys, words):
    with pytest.raises(InputError) as error:
        spec(**keys)
    assert [word for word in [*words, "fix: "] if word not in str(error.value)] == []
    assert "secret" not in str(error.value)


def test_a_users_id_follows_from_the_name_alone():
    """It is stored in every file that the user owns."""
    [alone], [_, second] = spec(users=[ADA]).users, spec(users=[ADA | {"name": "bo"}, ADA]).users
    assert alone.account.uid == second.account.uid == 30_381


@pytest.mark.parametrize("spelling", ["sshPublicKeys", "ssh_key", "SSH-KEYS", "key", "Keys"])
def test_a_user_is_taken_in_any_spelling(spelling):
    typed = {"Name": " Ada", spelling: [KEY, f" {KEY} again"], "UID": "2001", "sudo": "Yes"}
    [user] = spec(users=json.dumps([typed])).users
    assert user.account == User("ada", 2001, [KEY], sudo=True)


def test_the_tag_of_the_users_and_mounts_is_the_one_that_running_clusters_have():
    users = [ADA | {"sudo": True}, {"name": "bo", "uid": 2001, "keys": [KEY, OTHER_KEY]}]
    tag = guard.site_tag(spec(users=users, lustre={"/lustre": "10.0.0.7"}))
    assert tag == {"ndforge-site": "54d6f3a9390f"}


SLURM_CONF = {
    "MaxJobCount": "20000",
    "DisableRootJobs": "YES",
    "MailProg": "",
    "PartitionName": 'debug Nodes=ALL MaxTime=30\nlong Nodes=ALL Comment="\\#2"',
}


@pytest.mark.parametrize(
    "typed",
    [
        SLURM_CONF,
        json.dumps(SLURM_CONF),
        {
            "MaxJobCount": 20_000,
            "DisableRootJobs": True,
            "MailProg": None,
            "PartitionName": ["debug Nodes=ALL MaxTime=30", 'long Nodes=ALL Comment="\\#2"\n'],
        },
        "# limits\r\nMaxJobCount = 20000  # for sweeps\r\n\r\nDisableRootJobs=YES\r\nMailProg=\r\n"
        'PartitionName=debug\tNodes=ALL MaxTime=30\r\npartitionname=long Nodes=ALL Comment="\\#2"',
        [f"{name}={line}" for name, value in SLURM_CONF.items() for line in value.split("\n")],
    ],
)
def test_slurm_conf_is_taken_as_a_map_or_as_lines(typed):
    assert spec(slurmConf=typed).slurm_conf == SLURM_CONF


def test_the_manuals_slurm_conf_is_accepted():
    [example] = examples("jobs.md", "yaml")
    typed = YAML(typ="safe").load(example)["config"]["ndforge:slurmConf"]
    assert spec(slurmConf=typed).slurm_conf["PartitionName"].count("Nodes=ALL") == 2
