"""tests/rigs has real hangs, under real Slurm and py-spy."""

import random

import pytest

from ndforge_node.host import Host
from ndforge_node.jobs import activity, stacks
from ndforge_node.jobs.stacks import Rank
from node import traces
from node.traces import TRAINING, Phase

WAITS = "all_reduce (torch/distributed/distributed_c10d.py:3000)"
LOADS = "__next__ (torch/utils/data/dataloader.py:700)"


def first_stall(*phases, nodes=2):
    seconds, stall = next(traces.stalls(phases, nodes, random.Random(0)))
    return seconds / 60, stall.doubts


def ranks(*frames, per_node=2):
    return [
        Rank(number, f"n{number // per_node}", threads={"MainThread": [frame]} if frame else {})
        for number, frame in enumerate(frames)
    ]


def test_no_healthy_job_is_taken_for_hung_and_every_hang_is_found_in_ten_minutes():
    false_alarms, minutes = zip(*map(traces.trial, range(20)), strict=True)
    assert not any(false_alarms)
    assert max(minutes) <= 10


def test_gpus_that_wait_at_full_utilisation_are_no_progress():
    assert first_stall(Phase(10, TRAINING), Phase(60)) == (15, ())


def test_start_up_has_half_an_hour():
    assert first_stall(Phase(60)) == (30, ())


def test_a_sign_that_disagrees_or_cannot_be_read_is_a_doubt():
    training = Phase(10, TRAINING)
    assert first_stall(training, Phase(60, prints_every=1)) == (18, ("it still prints",))
    assert first_stall(training, Phase(60, None)) == (18, ("its GPUs cannot be read",))
    assert first_stall(training, Phase(60, None, alone=True)) == (15, ())


@pytest.mark.parametrize(
    ("frames", "odd"),
    [
        ((WAITS, WAITS, WAITS, LOADS), [3]),
        ((WAITS, WAITS, LOADS, LOADS), [2, 3]),
        ((WAITS, WAITS, WAITS, None), [3]),
        ((WAITS, WAITS, WAITS, WAITS, None, None), []),
        ((WAITS, WAITS, WAITS, WAITS), []),
        ((WAITS, WAITS, LOADS, "forward (model.py:3)"), []),
    ],
)
def test_the_ranks_that_differ_are_named_only_if_they_stand_out(frames, odd):
    assert [rank.number for rank in stacks.odd_ones(ranks(*frames))] == odd


def test_amd_gpus_and_the_fabric_are_read_from_sysfs(tmp_path):
    gpu, port = "bus/pci/drivers/amdgpu/0002:00:00.0", "class/infiniband/mlx5_ib0/ports/1/counters"
    for path, value in {
        f"{gpu}/gpu_busy_percent": 100,
        f"{gpu}/mem_busy_percent": 40,
        f"{gpu}/hwmon/hwmon3/power1_input": 600_000_000,
        f"{gpu}/hwmon/hwmon3/power1_cap": 750_000_000,
        f"{port}/port_xmit_data": 10,
        f"{port}/port_rcv_data": 5,
    }.items():
        (tmp_path / "sys" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sys" / path).write_text(f"{value}\n")
    found = activity.read(Host(tmp_path), "7")
    assert (found.gpus, found.fabric_bytes) == ([(100, 40, 0.8)], 60)
    (tmp_path / "sys" / gpu / "mem_busy_percent").unlink()
    assert activity.read(Host(tmp_path), "7").gpus is None
