"""What `verify` reads: a run's output, Azure's health checks' log, and stored baselines."""

import json
import subprocess
from pathlib import Path

import pytest

from control.fabric import GIB, H100, names, printed
from ndforge import catalogue
from ndforge.control.fabric import rounds, runs, stages
from ndforge.control.fabric.baselines import Baselines, Key
from ndforge.control.fabric.stages import Stage
from ndforge.errors import InputError
from ndforge.operate.verify import health_checks
from ndforge_node.findings import Action, Status, worst
from support.outside import ROOT

A, B = PAIR = tuple(names(2))
SAMPLES = ROOT.parent / "shared" / "samples" / "node" / "nccl"
STORED, STORED_ID = Path(__file__).with_name("baselines-format-1"), "bce0ed7fe1ab"
COMPLETED = "Health checks completed with exit code: {}.\n"
FAILURE = "ERROR:  nhc:  Health check failed:  check_ib_bw_gdr: 190 Gbps. FaultCode: NHC2003\n"


def read(output, nodes=PAIR):
    return runs.read(output, nodes, 1, H100)


class TestARun:
    def test_its_speed_is_that_of_the_largest_message(self):
        run = read(printed(PAIR, 370))
        assert (run.is_sound, run.gbs, list(run.curve)) == (True, 370, [1024, 2**26, 16 * GIB])

    @pytest.mark.parametrize(
        ("output", "error"),
        [
            ("", "no result row"),
            ("# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 0\n", "no result row"),
            ("bash: /opt/all_reduce_perf: No such file or directory\n", "No such file"),
            (f"{A}: Test CUDA failure common.cu:1 'busy'\nsrun: error: task 0\n", "CUDA failure"),
            (printed(PAIR, 370).rpartition(" 17179869184")[0], "no footer"),
            (printed([A], 0, gpus=1) * 16, "MPI did not join them"),
            (printed([A], 479), "8 GPUs took part, and not 16"),
            ("it did not end within 300 s\nsrun: error: task 0\n", "did not end"),
            ("error: \x1b[2Jcleared\n", "?[2J"),
        ],
    )
    def test_one_without_its_whole_table_is_an_error_and_has_no_speed(self, output, error):
        run = read(output)
        assert error in run.error
        assert run.gbs is None

    def test_tcp_is_pinned_on_its_node_also_if_the_run_never_ends(self):
        log = [(A, "INFO Using network IB"), (B.upper(), "INFO Using network Socket")]
        run = read(printed(PAIR, 3, log=log).partition("#")[0])
        assert [(each.id, each.subject) for each in run.faults] == [("nccl-network", B)]

    def test_tcp_is_no_fault_on_a_size_without_infiniband(self):
        output = printed([A], 320, log=[(A, "INFO Using network Socket")])
        assert runs.read(output, (A,), 1, catalogue.lookup("ND96is_MI300X_v5")).is_sound

    def test_wrong_sums_spoil_it(self):
        assert not read(printed(PAIR, 370, wrong=2)).is_sound

    @pytest.mark.skipif(not SAMPLES.is_dir(), reason="there is no ../shared/samples")
    def test_a_captured_run_gives_its_curve(self):
        [file] = SAMPLES.glob("*2node-healthy-info-interleaved.log")
        ranks = printed(PAIR, 0).partition("#   ")[0]  # the capture starts after them
        run = read(ranks + file.read_text())
        assert (run.gbs, len(run.curve)) == (189.2, 31)


def test_an_mi300x_runs_rccl_and_only_runs_of_several_nodes_are_rings():
    assert "/opt/rccl-tests/" in stages.script(catalogue.lookup("ND96isr_MI300X_v5"), Stage.PAIRS)
    assert [stage for stage in Stage if "=Ring" not in stages.script(H100, stage)] == [Stage.ALONE]


def test_a_round_starts_all_its_runs_at_once_and_thins_out_their_logs():
    launch = """launch() {
      if [ $1 = last ]; then touch "$work/go"; else until [ -e "$work/go" ]; do sleep .2; done; fi
      echo "$*"
      for n in 1 2 3; do
        echo "$1:7:7 [$n] NCCL INFO Using network Socket"; echo "$1:7:7 [$n] NCCL INFO Trees"
      done
    }"""
    groups = [*((f"a{n}", f"b{n}") for n in range(149)), ("last", "it's")]
    request = rounds.RunRound(rounds.Task("", 8, 60), groups, launch)
    outputs = request.parse(subprocess.check_output(["bash", "-c", request.script], timeout=60))
    assert outputs == [f"{a} {b}\n{a}:7:7 [1] NCCL INFO Using network Socket\n" for a, b in groups]


class TestAzuresHealthChecks:
    @pytest.mark.parametrize(
        ("log", "status", "said"),
        [
            (COMPLETED.format(0), Status.PASS, "passed"),
            (
                "The vm SKU 'standard_nd128isr_gb300_v6' is currently not supported by Azure health"
                " checks.\n",
                Status.UNKNOWN,
                "do not support",
            ),
            ("", Status.UNKNOWN, "did not finish"),
            ("Azure Healthcheck log\ndocker: no such image\n", Status.UNKNOWN, "no such image"),
            (COMPLETED.format(127), Status.UNKNOWN, "status 127"),
            (FAILURE + COMPLETED.format(0), Status.FAIL, "NHC2003"),
            (
                f"WARNING:  nhc:  Nearing a failure threshold:  49 GB/s\n{COMPLETED.format(0)}",
                Status.WARN,
                "49 GB/s",
            ),
        ],
    )
    def test_only_a_log_that_ends_well_passes(self, log, status, said):
        findings = list(health_checks.judge({A: log}))
        assert worst(findings) is status
        assert said in findings[0].message

    def test_a_failure_names_its_node_unless_all_fail(self):
        one, _ = health_checks.judge({A: COMPLETED.format(0), B: FAILURE})
        assert (one.subject, one.action) == (B, Action.REBOOT)
        [every] = health_checks.judge({A: FAILURE, B: FAILURE})
        assert (every.status, every.action) == (Status.FAIL, Action.IGNORE)


class TestBaselines:
    def test_format_1_opens_and_is_found_by_the_same_key(self):
        key = Key(H100.name, "24.04.2025100801", "580.65.06", stages.settings(H100))
        baseline = Baselines(STORED).load(key.id)
        assert (baseline.id, baseline.key) == (STORED_ID, key)
        figures = [baseline.figure(stage, 2) for stage in Stage]
        assert [it and it.curve[max(it.curve)] for it in figures] == [None, 370, None, 362]

    @pytest.mark.parametrize("given", ["", "../" + STORED_ID, "abc"])
    def test_an_id_that_names_none_gives_none(self, given):
        assert Baselines(STORED / "below").load(given) is None

    @pytest.mark.parametrize(
        "change",
        [
            {"format": 2},
            {"figures": []},
            {"figures": {"pairs": {"nodes": 2, "curve": {}}}},
            {"figures": {"pairs": {"nodes": 2, "curve": {"8": "NaN"}}}},
        ],
    )
    def test_one_that_cannot_be_used_is_refused_by_name(self, tmp_path, change):
        name = f"{STORED_ID}.json"
        (tmp_path / name).write_text(json.dumps(json.loads((STORED / name).read_text()) | change))
        with pytest.raises(InputError, match=name):
            Baselines(tmp_path).load(STORED_ID)
        assert Baselines(tmp_path).latest_of(H100.name) is None
