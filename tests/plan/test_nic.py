import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ndforge.errors import InputError
from ndforge.plan.nics.planner import nic
from ndforge_node.findings import Status
from support.builders import ndforge

TENSOR_CASE = {"hidden": 4096, "tensor_parallel": 4, "batch_tokens": 64 * 2048, "step": 0.2}


def job(**changes):
    return nic(**{"gradient_size": "140GB", "gpus": 1000} | changes)


def finding(answer, name):
    return next((each for each in answer.findings if each.id == f"nic-{name}"), None)


@pytest.mark.parametrize(("share", "gbs"), [(None, 18), (0.4, 24), (1, 60)])
def test_the_rule_of_thumb_needs_no_model(share, gbs):
    answer = nic(share=share)
    assert (answer.rule_of_thumb_gbs, answer.ring) == (gbs, None)


def test_eight_ndr_ports_do_not_carry_480_gbs():
    answer = nic(share=1)
    assert (answer.domain_line_gbps / 8, answer.aggregate_gbs) == (400, 384)
    assert finding(answer, "rule-of-thumb").status is Status.WARN
    assert "80%" in finding(answer, "rule-of-thumb").fix


def test_xdr_is_over_provisioned_for_the_rule_of_thumb():
    answer = nic()
    assert (answer.recommended_link, answer.links[-1].name) == ("NDR", "XDR")
    assert round(answer.links[-1].overprovision_ratio, 2) == 5.56


@pytest.mark.parametrize(
    ("gpu", "gpus", "gbs", "tbps"),
    [("H100", 64, 3072, 24.576), ("GB300", 256, 24_320, 194.56), ("h200", 1024, 49_152, 393.216)],
)
def test_cluster_aggregate(gpu, gpus, gbs, tbps):
    answer = nic(gpu=gpu, gpus=gpus)
    assert (answer.aggregate_gbs, answer.aggregate_gbps / 1000) == (gbs, pytest.approx(tbps))


def test_an_nvl72_rack_has_a_400_gbit_nic_for_each_gpu():
    answer = nic(size="ND128isr_NDR_GB200_v6")
    assert (answer.domain_nics, answer.domain_line_gbps, answer.gpu_gbs) == (72, 28_800, 48)
    assert answer == nic(gpu="gb200") == nic(gpu="ND128isr_NDR_GB200_v6")


@pytest.mark.parametrize(
    ("slot", "gbs"), [("gen5", 63.02), ("Gen4 x16", 31.51), ("gen4x8", 15.75), (6, 121)]
)
def test_pcie_counts_one_direction(slot, gbs):
    assert round(nic(pcie=slot).pcie_gbs, 2) == gbs


def test_gen5_has_little_headroom_over_ndr():
    assert round(nic().pcie_gbs / 50, 2) == 1.26
    assert finding(nic(), "pcie") is None


@pytest.mark.parametrize(
    ("node", "gbs", "slot"),
    [({"pcie": "gen4"}, 31.51, "Gen5 x16"), ({"link": "xdr"}, 63.02, "Gen6 x16")],
)
def test_an_older_slot_throttles_the_nic(node, gbs, slot):
    answer = nic(**node)
    assert round(answer.nic_gbs, 2) == gbs
    assert slot in finding(answer, "pcie").fix


def test_200g_ports_halve_the_rail_rate_unless_a_nic_has_two():
    assert (nic(link="200G").nic_gbs, nic(link=200, ports=2).nic_gbs) == (24, 48)


def test_rccl_gets_less_than_nccl():
    assert 0.85 <= nic(gpu="MI300X").nic_gbs / nic(gpu="H100").nic_gbs <= 0.95


def test_shared_rails_warn_from_32_nodes():
    assert finding(nic(nics=4, gpus=31 * 8), "rails") is None
    assert finding(nic(nics=4, gpus=32 * 8), "rails").status is Status.WARN


def test_the_gradient_buffer_is_not_divided_by_the_gpus():
    ring = job().ring
    assert (ring.gpu_bytes, ring.nic_bytes) == (279_720_000_000, 34_965_000_000)
    assert round(ring.exchange_seconds, 3) == 0.728
    assert round(ring.shortest_step_seconds, 3) == 3.035


@pytest.mark.parametrize(
    ("layout", "gb"),
    [
        ({"tensor_parallel": 8}, 34.72),
        ({"zero": 3}, 34.965 * 1.5),
        ({"zero": 2, "micro_batches": 4}, 34.965 * 4),
        ({"zero": 1, "micro_batches": 4}, 34.965),
        ({"pipeline": 5}, 2 * 199 / 200 * 140 / 40),
        ({"nics": 4}, 34.965 * 2),
        ({"gpus": 12}, 2 * 11 / 12 * 140 / 6),
        ({"gpu": "GB200", "gpus": 144}, 2 * 143 / 144 * 140 / 72),
        ({"gpu": "GB200", "gpus": 72}, 0),
        ({"gpus": 8}, 0),
        ({"gpus": 16, "pipeline": 2}, 0),
    ],
)
def test_bytes_through_each_nic(layout, gb):
    assert job(**layout).ring.nic_bytes / 1e9 == pytest.approx(gb)


@pytest.mark.parametrize(("step", "gbs", "bare"), [(0.5, 291.375, 233.1), (0.05, 2913.75, 2331)])
def test_a_step_too_short_for_any_link_fails(step, gbs, bare):
    answer = job(step=step)
    assert (answer.ring.required_gbs, answer.ring.required_gbs / 1.25) == pytest.approx((gbs, bare))
    assert (answer.status, answer.recommended_link) == (Status.FAIL, None)
    assert "3.04 s" in finding(answer, "gradients").fix


def test_a_token_rate_sets_the_step_and_not_the_nic_rate():
    answer = job(batch_tokens="4M", tokens_per_second=1e6)
    assert round(answer.ring.required_gbs, 2) == 34.73
    assert (answer.recommended_link, answer.status) == ("NDR", Status.PASS)


@pytest.mark.parametrize(
    ("gbs", "growth", "link", "status"),
    [
        (39.9, "20%", "NDR", Status.PASS),
        (40.1, "20%", "XDR", Status.WARN),
        (47.9, 0, "NDR", Status.PASS),
        (94.9, "20%", "XDR", Status.WARN),
        (95.1, "20%", None, Status.FAIL),
    ],
)
def test_ndr_or_xdr(gbs, growth, link, status):
    answer = job(step=1.25 * 34.965 / 0.3 / gbs, growth=growth)
    assert (answer.recommended_link, answer.status) == (link, status)


@settings(max_examples=50)
@given(
    gpu=st.sampled_from(["H100", "GB200", "GB300", "MI300X", "L40S", "A100", "V100"]),
    gpus=st.integers(1, 20_000),
    gb=st.integers(1, 2000),
    milliseconds=st.integers(1, 20_000),
)
def test_the_advised_step_and_link_both_carry_the_job(gpu, gpus, gb, milliseconds):
    terms = {"gpu": gpu, "gpus": gpus, "gradient_size": f"{gb}GB", "step": f"{milliseconds}ms"}
    answer = nic(**terms)
    if longer := re.search(r"step to (\S+ s)", finding(answer, "gradients").fix):
        assert finding(nic(**terms | {"step": longer[1]}), "gradients").status is Status.PASS
    if answer.recommended_link:
        better = nic(**terms, link=answer.recommended_link, pcie=answer.recommended_pcie)
        assert better.nic_gbs >= better.ring.required_gbs


def test_back_solving_a_measured_step():
    answer = job(measured_step=2, share=0.4)
    measured = answer.measured
    assert (round(measured.achieved_gbs, 2), round(measured.achieved_share, 3)) == (43.71, 0.911)
    assert round(measured.xdr_step_seconds, 3) == 1.604
    assert round(measured.xdr_same_slot_step_seconds, 3) == 1.809
    assert "Gen6" in finding(answer, "measured-step").fix


@pytest.mark.parametrize(
    ("changes", "status", "words"),
    [
        ({"measured_step": 2.5, "share": 0.35}, Status.PASS, "not worth"),
        ({"measured_step": 1}, Status.WARN, "check the share"),
        ({"measured_step": 10}, Status.WARN, "ndforge verify"),
        ({"gpus": 8}, Status.PASS, "no gradients cross"),
        ({"gradient_size": None}, Status.WARN, "1.604 s"),
        ({"gradient_size": None, "gpu": "GB300"}, Status.WARN, "1.49 s of compute"),
    ],
)
def test_what_a_measured_step_calls_for(changes, status, words):
    verdict = finding(job(**{"measured_step": 2, "share": 0.4} | changes), "measured-step")
    assert verdict.status is status
    assert words in verdict.message + verdict.fix


@pytest.mark.parametrize(("gpu", "path"), [("L40S", "PCIe"), ("H100", "NVLink")])
def test_tensor_parallel_traffic_stays_in_the_server(gpu, path):
    tensor = nic(gpu=gpu, **TENSOR_CASE).tensor
    assert (tensor.token_bytes, round(tensor.collective_bytes / 1e9, 3)) == (6144, 0.805)
    assert (round(tensor.collective_gbs, 2), tensor.path) == (4.03, path)


def test_a_job_inside_one_server_needs_no_faster_link_whatever_its_model():
    answer = nic(gpu="L40S", gpus=4)
    assert (answer.recommended_link, finding(answer, "gradients").status) == ("HDR", Status.PASS)


def test_tensor_parallelism_across_nodes_warns():
    answer = nic(model="llama-3.1-70b", gpus=64, tensor_parallel=16)
    assert (answer.tensor.path, answer.tensor.token_bytes) == ("NIC", 8192 * 2 * 15 // 16)
    assert "8-way" in finding(answer, "tensor-parallel").fix


def test_a_guessed_hidden_size_gives_no_tensor_traffic():
    assert nic(model="70B", gpus=64, tensor_parallel=8).tensor is None


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"gpu": "TPU"}, "not known"),
        ({"size": "NC40ads_H100_v5"}, "no InfiniBand"),
        ({"gpu": "H100", "size": "ND96asr_v4"}, "names a GPU too"),
        ({"gpus": None}, "gpus is missing"),
        ({"tensor_parallel": 3}, "takes 3"),
        ({"zero": 4}, "over the limit"),
        ({"share": 30}, "over the limit"),
        ({"measured_step": 2}, "share is missing"),
        ({"tokens_per_second": "1M"}, "batch_tokens is missing"),
        ({"step": 1, "tokens_per_second": "1M"}, "set the step too"),
        ({"hidden": 4096}, "only tensor parallelism"),
        ({"nics": 9}, "one NIC at most"),
        ({"link": "300G"}, "no such link"),
        ({"pcie": "gen9"}, "not a PCIe slot"),
    ],
)
def test_bad_arguments_are_refused(changes, cause):
    with pytest.raises(InputError, match=cause):
        job(**changes)


@pytest.mark.parametrize(
    ("flags", "code", "headline"),
    [
        ("", 0, "NDR is enough to train on H100 GPUs, by the rule of thumb"),
        ("--gpu l40s --hidden 4096 --tensor-parallel 4 --batch-tokens 128k --step 0.2", 0, "The g"),
        ("--model 70B --gpus 1000 --step 2", 0, "Use XDR in Gen6 x16 slots"),
        ("--model 70B --gpus 1000 --step 0.5", 1, "No link is fast enough"),
        ("--model 70B --gpus 1000 --measured-step 2 --share 40%", 0, "With XDR, a step of 2 s"),
        ("--gpu gb200 --model llama-3.1-70b --gpus 72 --tensor-parallel 8", 0, "The gradients"),
    ],
)
def test_the_command_answers_first(flags, code, headline):
    result = ndforge("plan", "nic", *flags.split())
    assert result.code == code
    assert result.out.startswith(headline)
    assert max(map(len, result.out.splitlines())) <= 100


def test_the_command_prints_json():
    result = ndforge("plan", "nic", "--model=70B", "--gpus=1,000", "--json")
    assert json.loads(result.out)["ring"]["nic_bytes"] == 34_965_000_000
