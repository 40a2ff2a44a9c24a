"""Real output gets the verdict that was recorded with it."""

import json

import pytest

from diagnose.pastes import A100, diagnosis, labelled, problems, verdict
from ndforge_node.checks import ib_counters, infiniband
from ndforge_node.findings import worst
from ndforge_node.host import Host
from ndforge_node.rules import Rules
from support.outside import sample

FOLDERS = ["nvidia-smi", "amd-smi", "ibstat", "dmesg", "nccl", "scheduled-events", "lspci", "topo"]
# Samples recorded as `info` have no verdict. These hold nothing to judge; the others must be read.
NOTHING_TO_JUDGE = ("list-h100", "rocm-smi", "static-mi210", "nccl-azure-nd")


def recorded(folder):
    entries = json.loads(sample("node/expected.json").read_text())
    found = {name: e["verdict"] for name, e in entries.items() if name.startswith(f"{folder}/")}
    assert found
    return found


def read(name):
    return sample(f"node/{name}").read_text()


@pytest.mark.parametrize("folder", FOLDERS)
def test_each_sample_gets_its_verdict(folder):
    for name, wanted in recorded(folder).items():
        if wanted == "info":
            judged = not any(part in name for part in NOTHING_TO_JUDGE)
            assert bool(diagnosis(read(name)).kinds) == judged, name
        else:
            assert verdict(read(name)) == wanted, name


@pytest.mark.parametrize("folder", FOLDERS)
def test_windows_and_slurm_change_no_finding(folder):
    for name in recorded(folder):
        text = read(name)
        dressed = labelled(text).replace("\n", "\r\n").encode("utf-16")
        assert diagnosis(dressed).findings == diagnosis(text).findings, name


def test_the_sysfs_tree_warns_of_its_stopped_counter(tmp_path):
    [(name, wanted)] = recorded("sysfs").items()
    (tmp_path / "sys/class").mkdir(parents=True)
    (tmp_path / "sys/class/infiniband").symlink_to(sample(f"node/{name}"))
    ports = infiniband.gather(Host(tmp_path))
    history = ib_counters.remember((), ports, 0, Rules())
    findings = [
        *infiniband.judge_count(ports, 8),
        *infiniband.judge_links(ports, 400),
        *ib_counters.judge(ports, history, Rules()),
    ]
    assert worst(findings).value == wanted


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("nccl/all_reduce-a100x8-1node-old-format.log", set()),
        ("nccl/all_reduce-azure-ndv4-2node-rdma-healthy.log", set()),
        ("nccl/all_reduce-azure-ndv4-2node-ipoib-sockets-3gbs.log", {("nccl-bandwidth", "fail")}),
        ("nccl/all_gather-a100x8-1node-old-format.log", {("nccl-bandwidth", "unknown")}),
        ("nvidia-smi/q-azure-nd96asr-a100x8-460-healthy.txt", set()),
        ("lspci/nn-azure-ndv4-a100x8-no-bridges.txt", set()),
        ("ibstat/ibstatus-a100-8ib-200-plus-ethernet-40.txt", set()),
        ("ibstat/ibstatus-azure-mlx5_an0-and-mlx5_ib0.txt", {("ib-ports", "fail")}),
        (
            "topo/smi-topo-azure-nc96-a100x4-nvlink-pairs.txt",
            {("gpu-count", "fail"), ("gpu-topology", "fail")},
        ),
    ],
)
def test_samples_against_an_a100_node(name, wanted):
    assert problems(read(name), A100) == wanted
