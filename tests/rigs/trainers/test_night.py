"""A night with nobody at the keys: real Slurm, sshd and FSDP2, and the loop as it is shipped."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

from ndforge import scaffold
from ndforge.machine import repair_vm
from operate.looping import settings
from rigs.cluster import estate, rig
from rigs.cluster.rig import USER, until
from rigs.trainers.torch_jobs import FSDP2, OFF_THE_BUS, TORCHRUN, packages, steps, train
from support.builders import KEY, spec

BAD_MEMORY = {"ecc_errors/volatile/dram_uncorrectable": "2"}
IN_A_HURRY = f"""\
import sys, {repair_vm.MODULE} as service
service.main(*sys.argv[1:], service.Limits(tick=1, settle=3, first_pause=2, longest_pause=2))
"""


class Night(estate.Estate, rig.Queue):
    def __init__(self, folder, stack, keys):
        (folder / "tools").symlink_to(packages())
        self.stubborn, self.store = set(), f"/home/{USER}/store"
        super().__init__(folder, stack, keys)
        home = self.home / USER
        shutil.copytree(Path(__file__).with_name("scripts"), home, dirs_exist_ok=True)
        for name, text in scaffold.job_files(spec(**self.keys)).items():
            (home / name).write_text(text)
        self.head.sh(f"chown -R {USER} /home/{USER}")
        self.own = folder / "loop"
        for path, source in repair_vm.sources().items():
            (self.own / path).parent.mkdir(parents=True, exist_ok=True)
            (self.own / path).write_bytes(source)
        hook = f'echo "$NDFORGE_NOTIFY_MESSAGE" >>{self.own}/told'
        wanted = asdict(settings("replace", notify_command=hook))
        (self.own / "settings.json").write_text(json.dumps(wanted))
        (self.own / "told").touch()
        self.start_loop()
        stack.callback(self.kill_loop)

    def deploy(self):
        self.keys["users"] = [self.admin, {"name": USER, "sshPublicKey": KEY}]
        super().deploy()

    def _power_on(self, guest):
        super()._power_on(guest)
        if guest.instance_id:
            node = self.machines[guest.name]
            host = f"HOST{guest.instance_id}X{guest.hosts}"
            record = "PhysicalHostName".ljust(512, "\0") + host.ljust(2048, "\0")
            node.write("/var/lib/hyperv/.kvp_pool_3", record)
            node.write("/usr/local/bin/torchrun", TORCHRUN, 0o755)
            node.write("/rig/kernel.log", "Linux version 6.8.0\n")
            node.set_gpus(**BAD_MEMORY if guest.name in self.stubborn else {})

    def sh(self, script):
        return self.head.sh(script, USER)

    def start_loop(self):
        command = [sys.executable, "-c", IN_A_HURRY, "settings.json", str(self.own / "state")]
        with (self.own / "log").open("a") as log:
            variables = os.environ | self.environment
            self.loop = subprocess.Popen(command, cwd=self.own, env=variables, stderr=log)

    def kill_loop(self):
        self.loop.kill()
        self.loop.wait()

    def await_news(self, text):
        until(lambda: text in (self.own / "told").read_text() or self.loop.poll() is not None)
        assert self.loop.poll() is None

    def await_rest(self):
        until(lambda: self.sh("sinfo --noheader --Node --format %T").split() == ["idle"] * 3)

    def working(self, job):
        until(lambda: self.job(job) == "RUNNING")
        names = self.sh(f"scontrol show hostnames {self.job(job, 'NodeList')}").split()
        return [self.machines[name] for name in names]

    def change_history(self, change):
        self.kill_loop()
        file = self.own / "state/history.json"
        stored = json.loads(file.read_text())
        change(stored["content"])
        file.write_text(json.dumps(stored))
        self.start_loop()


@pytest.fixture(scope="module")
def shared():
    keys = {"nodes": 3, "autoRepair": "replace", "environment": {"NDFORGE_SHARED": "/home"}}
    with estate.running(Night, **keys) as lab:
        lab.finish(train(lab, "calm", FSDP2))
        yield lab


@pytest.fixture
def lab(shared):
    shared.await_rest()
    yield shared
    print(shared.logs(), (shared.own / "log").read_text(), shared.sh("cat *.log; rm -f *.log"))


def test_the_job_ends_with_the_weights_of_an_undisturbed_run(lab, tmp_path):
    # A GPU falls off the bus. The job goes on with the spare, and the node to another host.
    lab.sh("touch hold")
    job = train(lab, "night", f"{FSDP2}")
    lab.await_output(job, "running step 15.")
    lab.await_output(job, "is safe")
    fallen = lab.working(job)[1]
    fallen.write("/rig/kernel.log", OFF_THE_BUS)
    fallen.run_gate()
    lab.await_news(f"it will now redeploy {fallen.name}")
    until(lambda: steps(lab.output(job)).count(15) == 2)

    # Another stays bad after a reboot and a redeploy, and Azure has no hardware for a new one.
    stubborn = lab.working(job)[0]
    lab.stubborn.add(stubborn.name)
    lab.scenario(hardwareFor=3)
    stubborn.write("/rig/kernel.log", "NVRM: Xid (PCI:0001:00:00): 119, pid=0, Timeout\n")
    stubborn.set_gpus(**BAD_MEMORY)
    stubborn.run_gate()
    lab.await_news(f"{fallen.name}: it takes jobs")
    lab.sh("rm hold")
    lab.await_news("Allocation failed")

    # Hardware comes, and the loop is killed just as Azure has taken its request.
    @contextlib.contextmanager
    def killing(call):
        yield
        if "sku" in call.body:
            lab.hook = contextlib.nullcontext
            lab.kill_loop()
            lab.start_loop()

    lab.scenario()
    lab.hook = killing
    until(lambda: f"{stubborn.name}: it is gone" in (lab.own / "told").read_text())
    output = lab.finish(job)
    lab.await_rest()

    assert (lab.job(job), steps(output)[-1], len(lab.nodes)) == ("COMPLETED", 29, 3)
    calm, night = (lab.home / USER / f"runs/{run}/model.pt" for run in ("calm", "night"))
    assert night.read_bytes() == calm.read_bytes()
    asked = [call.path.rpartition("/")[2] for call in lab.calls if call.method == "POST"]
    assert [each for each in asked if each != "delete"] == ["redeploy", "restart", "redeploy"]
    fetched = lab.ndforge("repair", "evidence", "-o", tmp_path)
    assert re.search(r"To report HOST\dX1 for XID79FallenOffBus", fetched.err), fetched.err
    assert lab.head.run("ls /var/lib/ndforge-controller/repair/evidence", USER).returncode


def test_a_hung_rank_is_named_and_its_bad_node_is_mended(lab):
    lab.sh("touch hang")
    for node in lab.nodes:  # whichever is blamed then fails its own test
        node.write("/rig/nccl", '[ -z "$NCCL_SHM_DISABLE" ] || fault=crash\n')
    job = train(lab, "hung", f"--hang-after 8 {FSDP2}")
    output = lab.finish(job)
    [name] = re.findall(r"the odd one out is rank 1 on (\S+), in pace ", output)
    lab.await_news(f"it will now reboot {name}")
    assert (lab.job(job), steps(output)) == ("COMPLETED", [*range(16), *range(10, 30)])
    assert "fsdp2.py:" in lab.sh(f"cat hang-{job}-*.txt")
    calm, hung = (lab.home / USER / f"runs/{run}/model.pt" for run in ("calm", "hung"))
    assert hung.read_bytes() == calm.read_bytes()


def test_a_job_displaces_the_daily_test(lab):
    for node in lab.nodes:
        node.write("/rig/nccl", "fault=hang\n")
    lab.change_history(lambda it: it.update(check_due=dict.fromkeys(it["check_due"], 0)))
    until(lambda: re.search(r"ndforge-verify\S+ 2 RUNNING", lab.sh("squeue -h -o '%j %D %T'")))
    job = lab.submit("--nodes 3 --output /dev/null --wrap true")
    lab.await_news("a job needs the nodes")
    lab.finish(job)
    assert lab.job(job) == "COMPLETED"


def test_when_every_node_fails_at_once_it_stops_and_says_why(lab):
    before = len(lab.calls)
    lab.kill_loop()
    for node in lab.nodes:
        node.set_gpus(**BAD_MEMORY)
        node.run_gate()
    lab.start_loop()
    lab.await_news("the breaker has tripped: 3 nodes failed")
    until(lambda: "repair-breaker" in lab.ndforge("status").out, 1)
    assert [call for call in lab.calls[before:] if call.method != "GET"] == []
