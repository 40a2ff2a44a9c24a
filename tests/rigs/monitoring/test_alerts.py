"""Each of our rules under promtool: once where it must fire, and once where it must not."""

import json
import subprocess

import pytest
from ruamel.yaml import YAML

from ndforge_node.setup.metrics import RULES
from support.outside import program

JOB = 'slurm_job="7",user="ada"'
DISK = '{node="n1",mountpoint="/scratch"}'


def steady(value):
    return f"{value}+0x300"


def busy_gpus(*clocks):
    labels = (f'{{{JOB},node="n{number}",gpu="0"}}' for number in range(len(clocks)))
    return {
        f"ndforge_gpu_{name}{each}": steady(value)
        for each, clock in zip(labels, clocks, strict=True)
        for name, value in (("clock_hertz", clock), ("busy_ratio", 1))
    }


def idle(nodes, of):
    counts = {"idle_nodes": nodes, "nodes": of, "idle_usd_per_hour": nodes * 100}
    return {f"ndforge_{name}": steady(value) for name, value in counts.items()}


def disk(free):
    return {
        f"node_filesystem_size_bytes{DISK}": steady(1000),
        f"node_filesystem_avail_bytes{DISK}": free,
    }


def gate(stamps):
    return {
        'ndforge_node_answers{node="n1"}': steady(1),
        'ndforge_gate_timestamp_seconds{node="n1"}': stamps,
    }


SAVED = f"ndforge_job_saved_timestamp_seconds{{{JOB}}}"
BUSY = f"ndforge_gpu_busy_ratio{{{JOB}}}"
FAILS = 'ndforge_gate_status{node="n1",status="fail"}'
REPORTED = "ndforge_repair_report_timestamp_seconds"
BY_THE_MINUTE = "0+60x300"
OF_THE_JOB = {"slurm_job": "7", "user": "ada"}
# For each alert: the series that fire it after four hours, its labels and its words, and calm ones.
CASES = {
    "IdleNodes": (
        idle(3, 8),
        {},
        "3 of the nodes have been idle for over an hour. "
        "Idle nodes have cost $1205 in the last 24 hours.",
        [idle(5, 101), idle(1, 9) | {"ndforge_repair_at_work": steady(0)}],
    ),
    "JobLeavesGpusIdle": (
        {BUSY: steady(0)},
        OF_THE_JOB,
        "Job 7 of ada holds GPUs, and has hardly used them for 30 minutes.",
        [{BUSY: "1+0x220 0+0x80"}, {'ndforge_gpu_busy_ratio{gpu="1"}': steady(0)}],
    ),
    "SlowNode": (
        busy_gpus(2000, 1000, 2000),
        {"slurm_job": "7", "node": "n1"},
        "A GPU of n1 runs at 50% of the clock of its peers in job 7.",
        [busy_gpus(1980, 1755, 1980), busy_gpus(1000, 1000)],
    ),
    "GateFailed": (
        {FAILS: steady(1)},
        {"node": "n1"},
        "n1 has failed its gate for 15 minutes.",
        [{FAILS: "0+0x230 1+0x70"}],
    ),
    "GateStale": (
        gate("0+60x100 stale"),
        {"node": "n1"},
        "n1 has had no recent verdict of its gate for 30 minutes.",
        [gate(BY_THE_MINUTE)],
    ),
    "NoStoredSave": (
        {SAVED: steady(60)},
        OF_THE_JOB,
        "Job 7 of ada has stored no save for over 3 hours.",
        [{SAVED: steady(7200)}],
    ),
    "DiskFilling": (
        disk("440-1x300"),
        {"node": "n1", "mountpoint": "/scratch"},
        "/scratch on n1 is filling up, with 20% left.",
        [disk(steady(200)), disk("900-2x300")],
    ),
    "RepairNeedsAPerson": (
        {'ndforge_repair_needs_a_person{subject="cluster"}': steady(1)},
        {"subject": "cluster"},
        "The breaker of the repair loop has tripped.",
        [{"ndforge_repair_at_work": steady(1)}],
    ),
    "RepairLoopSilent": (
        {REPORTED: steady(0)},
        {},
        "The repair loop has stopped reporting, so no node may be repaired.",
        [{REPORTED: BY_THE_MINUTE}, {"ndforge_slurm_up": steady(1)}],
    ),
    "SlurmDown": (
        {"ndforge_slurm_up": steady(0)},
        {},
        "The controller of Slurm has not answered for 10 minutes.",
        [{"ndforge_slurm_up": "1+0x235 0+0x65"}],
    ),
}


@pytest.mark.parametrize(
    "name", [rule["alert"] for rule in YAML(typ="safe").load(RULES)["groups"][0]["rules"]]
)
def test_a_rule(name, tmp_path):
    def case(series, alerts):
        return {
            "interval": "1m",
            "input_series": [{"series": key, "values": it} for key, it in series.items()],
            "alert_rule_test": [{"eval_time": "4h", "alertname": name, "exp_alerts": alerts}],
        }

    firing, labels, words, calm = CASES[name]
    fired = [{"exp_labels": labels, "exp_annotations": {"summary": words}}]
    cases = [case(firing, fired), *(case(each, []) for each in calm)]
    (file := tmp_path / "test.yml").write_text(
        json.dumps({"rule_files": [str(RULES)], "tests": cases})
    )
    done = subprocess.run(
        [program("promtool"), "test", "rules", file], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
