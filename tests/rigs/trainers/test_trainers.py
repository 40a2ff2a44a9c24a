"""Real trainers under real torchrun and Slurm, with their saves in Azurite by the real azcopy."""

import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from rigs import blob
from rigs.cluster import rig
from rigs.cluster.namespaces import GATEWAY
from rigs.cluster.rig import USER, until
from rigs.trainers.torch_jobs import FSDP2, OFF_THE_BUS, PYTHON, TORCHRUN, packages, steps, train

# The command, and the file that it ends by writing.
TRAINERS = {
    "fsdp2": (FSDP2, "model.pt"),
    "huggingface": (
        "huggingface.py --model tiny --files 'u*.py' --block 16 --use_cpu --ddp_backend gloo "
        "--max_steps 30 --save_steps 10 --disable_tqdm true",
        "model.safetensors",
    ),
    "deepspeed": ("zero.py", "model.pt"),
    "lightning": ("lit.py", "model.pt"),
}


@pytest.fixture(scope="module")
def cluster():
    with rig.running(tools=packages()) as lab, blob.azurite(GATEWAY) as storage:
        shutil.copytree(Path(__file__).with_name("scripts"), lab.home / USER, dirs_exist_ok=True)
        for node in lab.nodes:
            node.write("/usr/local/bin/torchrun", TORCHRUN, 0o755)
        lab.head.sh(f"chown -R {USER} /home/{USER}")
        lab.sh(f"{PYTHON} python3 tiny_model.py")
        lab.store = storage.container("checkpoints")
        lab.results = {}
        yield lab


@pytest.fixture
def lab(cluster):
    cluster.heal()
    yield cluster
    print(cluster.logs(), cluster.sh("cat *.log; rm -f *.log hold"))


def start_and_hold(lab, run, command, nodes=2):
    lab.sh("touch hold")
    job = train(lab, run, command, nodes)
    lab.await_output(job, "running step 15.")
    lab.await_output(job, "is safe")
    return job


def fetch(lab, run, folder):
    """As a user would from outside the cluster."""
    command = ["checkpoint", "get", f"{USER}/{run}", folder, "--url", lab.store]
    subprocess.run([sys.executable, "-m", "ndforge", *command], env=blob.environment(), check=True)
    return folder


def undisturbed(lab, trainer):
    command, weights = TRAINERS[trainer]
    if trainer not in lab.results:
        job = train(lab, f"calm-{trainer}", command)
        assert (steps(lab.finish(job)), lab.job(job)) == (list(range(30)), "COMPLETED")
        lab.results[trainer] = lab.home / USER / f"runs/calm-{trainer}" / weights
    return lab.results[trainer].read_bytes()


@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_redeploy_costs_no_step_and_does_not_change_the_weights(lab, trainer, tmp_path):
    (command, weights), node = TRAINERS[trainer], lab.nodes[1]
    expected = undisturbed(lab, trainer)
    job = start_and_hold(lab, trainer, command)
    node.announce(f"MOVE-{trainer}", 600)
    lab.await_output(job, "told every rank")
    time.sleep(4 if trainer == "huggingface" else 1)  # the Trainer waits 3 s before it acts
    lab.sh("rm hold")
    until(lambda: node.imds.approved)
    assert lab.job(job) == "PENDING"
    node.redeploy()
    node.run_gate()

    output = lab.finish(job)
    assert lab.job(job) == "COMPLETED"
    assert re.search(r"resuming from \S*1[56]\b", output)
    assert "restored" not in output
    assert sorted(set(steps(output))) == list(range(30))
    assert len(steps(output)) <= 31
    assert (fetch(lab, trainer, tmp_path) / weights).read_bytes() == expected


def test_a_killed_node_and_a_wiped_shared_copy_cost_only_the_steps_since_the_last_save(lab):
    expected = undisturbed(lab, "fsdp2")
    job = start_and_hold(lab, "killed", FSDP2)
    [node] = [each for each in lab.nodes if each.name != lab.job(job, "BatchHost")]
    node.power_off()
    shutil.rmtree(lab.home / USER / "runs/killed")
    lab.sh("rm hold")
    node.power_on()
    node.boot()
    node.run_gate()

    output = lab.finish(job)
    assert (lab.job(job), "restored step-10 from storage" in output) == ("COMPLETED", True)
    assert steps(output) == [*range(16), *range(10, 30)]
    assert (lab.home / USER / "runs/killed/model.pt").read_bytes() == expected


def test_a_job_with_a_range_of_nodes_goes_on_with_one_from_what_two_saved(lab):
    undisturbed(lab, "fsdp2")
    job = start_and_hold(lab, "shrunk", FSDP2, nodes="1-2")
    lab.nodes[1].write("/rig/kernel.log", OFF_THE_BUS)
    lab.nodes[1].run_gate()
    until(lambda: lab.job(job) == "PENDING")
    lab.sh("rm hold")
    output = lab.finish(job)
    assert (steps(output), lab.job(job)) == ([*range(16), *range(10, 30)], "COMPLETED")
    assert "it began on 2 nodes, and got 1" in output
    # One rank adds the batch up in another order, so the last digits differ.
    loaded = (f'torch.load("runs/{run}/model.pt")' for run in ("shrunk", "calm-fsdp2"))
    compare = f"import torch; torch.testing.assert_close({', '.join(loaded)})"
    assert lab.head.run(f"{PYTHON} python3 -c '{compare}'", USER).returncode == 0
