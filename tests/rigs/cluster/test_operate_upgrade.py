"""Machines that the released code set up take today's agent and Slurm settings by a sync."""

import json
import re
import shutil
from dataclasses import replace

import pytest

from ndforge.machine import slurm_config
from ndforge.naming import Names
from ndforge_node.setup.slurm_conf import ACCOUNTING_FILE
from operate.deployed import NAME
from rigs.cluster import estate, namespaces, rig
from rigs.cluster.estate import ADMIN
from rigs.cluster.rig import until
from support import released
from support.builders import spec
from support.outside import ROOT

SLURM_CONF = "/etc/slurm/slurm.conf"
GRES_CONF = "/etc/slurm/gres.conf"
WAITING_STEP = "touch started.$(hostname); until [ -e go ]; do sleep 0.2; done; hostname"
# The second step starts after the sync, from a batch script that began before it.
JOB = f"#!/bin/sh -e\nsrun bash -c '{WAITING_STEP}'\nsrun echo again\n"


class ReleasedEstate(estate.Estate):
    extras = {}  # noqa: RUF012 - the release has no such keys

    def deploy(self):
        (own := self.folder / "released").mkdir()
        script = released.script("deploy.py")
        self.extension_scripts = released.ask(script, own, json.dumps(self.keys))
        shutil.copy(own / "azure.json", self.folder)
        self._follow(self.guests())
        until(lambda: self.sh("sinfo -hN --format %T").split() == ["idle"] * len(self.nodes))

    def up_with_todays_code(self, **keys):
        """Azure runs a changed extension on the head at once, and on a node when it is updated."""
        self.extension_scripts = self.todays_extension_scripts()
        self.up(**keys)
        rig.run_extension(self.head, self.extension_scripts["head"])
        rig.run_extension(self.nodes[0], self.extension_scripts["node"])


@pytest.fixture
def lab():
    with estate.running(ReleasedEstate, nodes=2) as lab:
        yield lab
        print(lab.logs())


def sync(lab):
    done = lab.ndforge("node", "sync")
    assert done.code == 0, done.out + done.err


def assert_status_is_clean(lab, accounting_waits=False):
    """Under a running job, an old Slurm's accounting must wait, and `status` must say so."""
    waits = accounting_waits and rig.slurm_version() < "23.11"
    report = lab.json("status")
    problems = [each["message"] for each in report["findings"] if each["status"] != "pass"]
    assert ["only while no job runs" in each for each in problems] == [True] * waits, problems
    assert report["status"] == ("warn" if waits else "pass")
    assert waits or lab.ndforge("report", "--since", "1h").code == 0
    assert [row["needs_sync"] for row in report["nodes"] if row["needs_sync"]] == []


def in_effect(lab, *parameters):
    shown = dict(re.findall(r"(?m)^(\w+) += (.*)", lab.sh("scontrol show config")))
    return [shown[parameter] for parameter in parameters]


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in files
        if "__pycache__" not in path.parts
    }


def agent_of(machine):
    return files_in(machine.path("/opt/ndforge/ndforge_node"))


def assert_has_the_source(machine):
    source, installed = files_in(ROOT / "cloud-init/ndforge_node"), agent_of(machine)
    del source["py.typed"], installed["release"]
    assert installed == source


def daemons(lab):
    return [each.sh("pgrep -x 'munged|slurmd|slurmctld'") for each in lab.machines.values()]


def test_a_job_and_edits_by_hand_outlast_the_sync_and_slurm_conf_reaches_the_controller(lab):
    lab.head.sh(f"sed -i s/SlurmdTimeout=180/SlurmdTimeout=240/ {SLURM_CONF}")
    lab.head.append(SLURM_CONF, "# Ada's arrays are large.\nMaxArraySize=5001\n")
    lab.head.sh("scontrol reconfigure")
    home = lab.home / ADMIN
    (home / "job.sh").write_text(JOB)
    job = lab.sh("sbatch --parsable --nodes 2 --mem=0 --output job.log job.sh")
    until(lambda: len(list(home.glob("started.*"))) == 2)
    running, agents = daemons(lab), list(map(agent_of, lab.machines.values()))

    lab.up_with_todays_code(slurmConf={"KillWait": 45})
    assert list(map(agent_of, lab.machines.values())) == agents
    assert all("agent" in row["needs_sync"] for row in lab.json("status")["nodes"])
    sync(lab)

    for machine in lab.machines.values():
        assert_has_the_source(machine)
    assert_status_is_clean(lab, accounting_waits=True)
    assert "# Ada's arrays are large.\nMaxArraySize=5001\n" in lab.head.path(SLURM_CONF).read_text()
    settings = ("SlurmdTimeout", "MaxArraySize", "KillWait")
    assert in_effect(lab, *settings) == ["240 sec", "5001", "45 sec"]

    lab.up(slurmConf={"KillWait": 50})
    sync(lab)
    assert in_effect(lab, *settings) == ["240 sec", "5001", "50 sec"]
    assert_status_is_clean(lab, accounting_waits=True)

    assert (lab.sh(f"squeue -h -j {job} -o %T"), daemons(lab)) == ("RUNNING", running)
    (home / "go").touch()
    until(lambda: not lab.sh("squeue --noheader"))
    record = lab.sh(f"scontrol show job {job}").split()
    assert {"JobState=COMPLETED", "Restarts=0", "ExitCode=0:0"} <= set(record)
    names = [node.name for node in lab.nodes]
    assert sorted((home / "job.log").read_text().split()) == ["again", "again", *names]
    lab.head.sh("ndforge-node setup")
    assert_status_is_clean(lab)
    assert sorted(lab.sh("srun --nodes 2 --mem 0 hostname").split()) == names


def test_an_unedited_head_ends_like_a_new_one_and_a_refused_setting_is_taken_back(lab):
    gres = lab.head.path(GRES_CONF).read_text()
    lab.up_with_todays_code()
    sync(lab)
    config = slurm_config.of(spec(**lab.keys), Names(NAME), lab.head.address)
    accounting = lab.head.path(str(ACCOUNTING_FILE)).read_text().split()  # as any head's setup adds
    config = replace(config, settings=[*config.settings, *accounting])
    fresh = slurm_config.first_files(config)
    if rig.slurm_version() < "23.11":  # its slurmd would exit on the new flags
        files = config.files | {"gres.conf": gres}
        fresh = slurm_config.first_files(replace(config, files=files))
    if not namespaces.own_cgroups():  # the rig has then edited these two
        del fresh[SLURM_CONF], fresh["/etc/slurm/ndforge.conf"]
    assert {path: lab.head.path(path).read_text() for path in fresh} == fresh

    job = lab.start_job(lab.nodes[0])
    # scontrol refuses the first by itself. The second reaches the controller.
    for setting in ({"SelectType": "select/typo"}, {"SchedulerType": "sched/typo"}):
        lab.up(slurmConf=setting)
        refused = lab.ndforge("node", "sync")
        assert (refused.code, "Slurm refused the new settings" in refused.out) == (1, True), refused
        assert in_effect(lab, "SelectType", "SchedulerType") == [
            "select/cons_tres",
            "sched/backfill",
        ]
        assert lab.json("status")["status"] != "pass"

    lab.up(slurmConf=None)
    sync(lab)
    assert_status_is_clean(lab)
    assert lab.sh(f"squeue -h -j {job} -o %T") == "RUNNING"
    assert lab.sh(f"srun --nodelist {lab.nodes[1].name} --mem 0 hostname") == lab.nodes[1].name
