import json
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ndforge import catalogue, plan
from ndforge.plan.models.sources import PRESETS, load_model
from support.builders import GB200, H100, imported_by, ndforge

H200, MI300X = "Standard_ND96isr_H200_v5", "Standard_ND96isr_MI300X_v5"
ROUND_70B = load_model("llama-3.1-70b", parameters=70e9)
GB = 10**9


@pytest.mark.parametrize(
    ("model", "precision", "memory", "size", "degree", "kv_gb", "tokens", "per_vm"),
    [
        (ROUND_70B, "16-bit", "nominal", H100, 4, 148.0, 451_660, 2),
        (ROUND_70B, "16-bit", "nominal", H200, 2, 113.8, 347_290, 4),
        (ROUND_70B, "16-bit", "nominal", MI300X, 1, 32.8, 100_097, 8),
        (ROUND_70B, "16-bit", "nominal", H200, 1, -13.1, 0, 0),
        (ROUND_70B, "fp8", "nominal", H200, 1, 54.82, 167_282, 8),
        ("llama-3.1-70b", "16-bit", "reported", H100, 4, 166.77, 508_934, 2),
        ("llama-3.1-70b", "16-bit", "reported", H200, 2, 130.25, 397_495, 4),
        ("llama-3.1-405b", "16-bit", "reported", H100, 8, -195.96, 0, 0),
        ("llama-3.1-405b", "fp8", "reported", H100, 8, 205.69, 398_557, 1),
        ("deepseek-v3", "fp8", "reported", H200, 8, 412.45, 733_662, 1),
    ],
)
def test_worked_cases(model, precision, memory, size, degree, kv_gb, tokens, per_vm):
    chosen = {"precision": precision, "gpu_memory": memory, "tensor_parallel": degree}
    [option] = plan.serve(model, size=size, context=2000, **chosen).options
    split = option.split
    assert round(split.kv_room_bytes / GB, 2) == kv_gb
    assert (split.tokens_per_replica, split.replicas_per_vm) == (tokens, per_vm)
    assert split.sequences_per_replica == tokens // 2000
    assert option.fits == bool(tokens)


def test_500_sequences_take_three_vms_in_pairs_and_two_when_split_wider():
    demand = {"size": H200, "context": "8k", "sequences": 500}
    pairs = plan.serve("llama-3.1-70b", tensor_parallel=2, **demand).recommended.split
    assert (pairs.sequences_per_replica, pairs.replicas, pairs.vms) == (48, 11, 3)
    best = plan.serve("llama-3.1-70b", **demand).recommended.split
    assert (best.tensor_parallel, best.vms) == (4, 2)


@pytest.mark.parametrize(("precision", "gpus"), [("16-bit", 2), ("fp8", 1)])
def test_four_long_sequences_of_70b_need_two_h200_or_one_in_fp8(precision, gpus):
    served = plan.serve(
        ROUND_70B, size=H200, context="32k", per_replica=4, precision=precision, gpu_memory="141GB"
    )
    assert round(4 * served.kv_bytes_per_sequence / GB, 2) == 42.95
    assert served.recommended.split.tensor_parallel == gpus


def test_every_size_is_compared_at_three_precisions():
    options = plan.serve("qwen3-32b").options
    assert {(each.size, each.precision) for each in options} == {
        (size, precision) for size in catalogue.SIZES for precision in ("16-bit", "fp8", "4-bit")
    }


def test_a_model_is_recommended_in_the_precision_that_it_ships_in():
    served = plan.serve("deepseek-v3")
    assert (served.recommended.precision, served.status) == ("fp8", "pass")
    assert [each.id for each in plan.serve("gpt2", precision="int4").findings[1:]] == [
        "serve-quantised"
    ]


def test_a_split_stays_inside_the_nvlink_domain_and_divides_the_heads():
    def degrees(model, size):
        return [each.tensor_parallel for each in plan.serve(model, size=size).options[0].splits]

    assert degrees("llama-3.1-70b", H100) == [1, 2, 4, 8]
    assert degrees("llama-3.1-70b", GB200) == [1, 2, 4, 8, 16, 32, 64]
    assert degrees("llama-3.1-70b", "NC96ads_A100_v4") == [1, 2]
    assert degrees("gpt2", H100) == [1, 2, 4]


def test_a_head_is_copied_where_there_are_more_gpus_than_kv_heads():
    model = load_model("llama-3.1-70b")
    assert model.kv_values(1, 16) == model.kv_values(1, 8) == model.kv_values(1) // 8


@pytest.mark.parametrize(("size", "words"), [(MI300X, ["ROCm"]), (GB200, ["Arm64", "racks of 18"])])
def test_a_recommendation_says_what_it_implies(size, words):
    said = ndforge("plan", "serve", "--model", "llama-3.1-405b", "--size", size).out
    assert all(word in said.partition("Recommended")[2] for word in words)


def test_a_replica_never_spans_racks():
    served = plan.serve("llama-3.1-405b", size=GB200, tensor_parallel=16, sequences=5 * 240)
    split = served.recommended.split
    assert split.vms == 18 * -(-split.replicas // 4)
    assert split.replicas > 4


def test_the_v100_is_recommended_only_on_request():
    demand = {"model": "llama-3.1-70b", "context": "128k"}
    cheapest = min(
        (each for each in plan.serve(**demand, precision="bf16").options if each.usd_per_hour),
        key=lambda each: each.usd_per_hour,
    )
    assert cheapest.size == "Standard_ND40rs_v2" != plan.serve(**demand).recommended.size
    assert plan.serve(**demand, size=cheapest.size).recommended == cheapest


def test_when_nothing_fits_each_way_out_does():
    asked = ["plan", "serve", "--model", "llama-3.1-70b", "--size", "NC80adis_H100_v5", "--json"]
    refused = ndforge(*asked)
    [finding] = json.loads(refused.out)["findings"]
    assert (refused.code, finding["id"]) == (1, "serve-fit")
    ways = dict(re.findall(r"(--\w+) (\w+)", finding["fix"]))
    assert ways.keys() == {"--precision", "--context"}
    assert [ndforge(*asked, *way).code for way in ways.items()] == [0, 0]
    assert ndforge(*asked, "--context", int(ways["--context"]) + 1).code == 1


def test_too_large_for_one_vm_suggests_a_pipeline():
    [finding] = plan.serve("llama-3.1-405b", size=H100).findings
    assert f"2 pipeline stages over 2 x {H100}" in finding.fix


def test_the_bar_shows_how_a_gpu_is_spent():
    flags = "--weights 36GB --layers 1 --kv-heads 1 --head-dim 1000 --context 4000000"
    said = ndforge("plan", "serve", *flags.split(), "--size", H100, "--gpu-memory", "nominal").out
    assert "[####==...-]" in said


@pytest.mark.parametrize(
    "flags",
    [
        "--context=0",
        "--context=-1",
        "--sequences=nan",
        "--sequences=1e30",
        "--precision=fp3",
        "--tensor-parallel=3",
        "--gpu-memory=141",
        "--gpu-memory=lots",
        "--reserve=100%",
        "--hourly-price=80",
        "--weights=140",
    ],
)
def test_a_bad_value_names_its_flag(flags):
    refused = ndforge("plan", "serve", "--model", "llama-3.1-70b", flags)
    assert (refused.code, refused.out) == (2, "")
    assert refused.err.startswith(f"error: {flags.replace('=', ' is ')}: ")


def test_planning_loads_nothing_heavy():
    heavy = {"pulumi", "azure", "rich", "ruamel", "requests", "msgspec"}
    assert not heavy & imported_by("plan", "train", "--model", "70B")


DEMANDS = st.fixed_dictionaries(
    {
        "model": st.sampled_from(list(PRESETS)),
        "context": st.integers(1, 300_000),
        "sequences": st.integers(1, 5000),
        "per_replica": st.integers(1, 20),
        "precision": st.sampled_from(["16-bit", "fp8", "4-bit"]),
    }
)


@settings(max_examples=50)
@given(DEMANDS)
def test_a_plan_fits_its_memory_and_holds_the_demand(demand):
    served, model = plan.serve(**demand), load_model(demand["model"])
    for option in filter(lambda each: each.fits, served.options):
        size, split = catalogue.lookup(option.size), option.split
        cache = 2 * model.kv_values(demand["context"], split.tensor_parallel)
        need = option.weights_bytes / split.tensor_parallel + split.sequences_per_replica * cache
        assert need <= 0.9 * option.gpu_memory_bytes
        assert split.replicas * split.sequences_per_replica >= demand["sequences"]
        assert split.replicas * split.tensor_parallel <= split.vms * size.gpus
    assert served.recommended in (None, *filter(lambda each: each.fits, served.options))


@settings(max_examples=50)
@given(DEMANDS, st.sampled_from(["context", "sequences", "per_replica"]), st.integers(1, 9))
def test_more_demand_never_needs_fewer_vms(demand, key, times):
    more = plan.serve(**demand | {key: demand[key] * times + 1})
    for before, after in zip(plan.serve(**demand).options, more.options, strict=True):
        assert not after.fits or (before.fits and after.split.vms >= before.split.vms)


def test_a_split_wider_than_the_nvlink_domain_is_not_blamed_on_memory():
    [finding] = plan.serve("llama-3.1-8b", size=H100, tensor_parallel=16).findings
    assert (finding.status, finding.fix) == ("fail", "leave out --tensor-parallel")


def test_a_closed_pipe_and_a_plain_terminal_bring_no_traceback(tmp_path):
    (tmp_path / "modèle.json").write_text(json.dumps(dict(PRESETS["gpt2"])))
    command = f"{sys.executable} -m ndforge plan serve --model modèle.json"
    script = f"{command} | true; PYTHONIOENCODING=ascii {command}"
    done = subprocess.run(script, shell=True, cwd=tmp_path, capture_output=True, check=True)
    assert (done.stderr, b"\nmod?le.json: " in done.stdout) == (b"", True)
