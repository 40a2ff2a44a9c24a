import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ndforge import scaffold
from ndforge.engine.project import Project
from ndforge.errors import InputError
from ndforge.spec import aks_from_config
from support.builders import GB200, H100, config, ndforge
from support.pools import MIXED, NC24, SMALL, THEIRS, WHOLE, aks_config, aks_spec

MI300X = "Standard_ND96isr_MI300X_v5"


def pool(settings):
    return aks_spec({"a": settings}).gpu_pools[0]


@pytest.mark.parametrize(
    ("settings", "partitioning", "resources", "fabric"),
    [
        (WHOLE, "whole", {"nvidia.com/gpu": 8}, True),
        (WHOLE | {"fabric": False}, "whole", {"nvidia.com/gpu": 8}, False),
        (WHOLE | {"size": MI300X}, "whole", {"amd.com/gpu": 8}, True),
        (SMALL | {"size": "ND96asr_v4"}, "single 1g.5gb", {"nvidia.com/gpu": 56}, False),
        (SMALL | {"mig": ["3g", "3g"]}, "single 3g.40gb", {"nvidia.com/gpu": 2}, False),
        (SMALL | {"strategy": "Mixed"}, "mixed 1g.10gb", {"nvidia.com/mig-1g.10gb": 1}, False),
        (
            SMALL | {"mig": "1g+3g+1g", "size": "ND46s_H100_v5", "gpus": 4},
            "mixed 3g.40gb,2x1g.10gb",
            {"nvidia.com/mig-3g.40gb": 4, "nvidia.com/mig-1g.10gb": 8},
            False,
        ),
    ],
)
def test_the_three_kinds_of_pool(settings, partitioning, resources, fabric):
    made = pool(settings)
    assert (made.partitioning, made.resources, made.fabric) == (partitioning, resources, fabric)


@pytest.mark.parametrize(
    "change",
    [
        {"mig": "3g"},
        {"size": H100},
        {"zone": 1},
        {"maxPods": 60},
        {"osDiskGb": 512},
        {"strategy": "mixed"},
    ],
)
def test_what_aks_cannot_change_makes_another_pool(change):
    assert pool(SMALL | change).name != pool(SMALL).name


@pytest.mark.parametrize(
    "change",
    [
        {"nodes": 9},
        {"mig": "7x1g.10GB"},
        {"size": "nc24ads_a100_v4"},
        {"maxSurge": "33%"},
        {"labels": {"team": "a"}},
        {"maxPods": "110"},
        {"MAX-pods": 110, "zone": None},
    ],
)
def test_other_changes_and_spellings_keep_the_pool(change):
    assert pool(SMALL | change).name == pool(SMALL).name


def test_the_order_of_a_layout_does_not_matter():
    assert pool(MIXED | {"mig": ["1g", "2g", "1g", "3g"]}) == pool(MIXED)


def test_pulumi_hands_the_pools_over_as_json():
    assert aks_spec(json.dumps({"a": MIXED})) == aks_spec({"a": MIXED})


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (SMALL | {"mig": "2g.10gb"}, "a.mig is 2g.10gb: .*did you mean 2g.20gb"),
        (SMALL | {"mig": "3g,3g,1g"}, "no GPU holds this.*use 2x3g.40gb"),
        (SMALL | {"mig": "1g.20gb"}, "AKS cannot create 1g.20gb"),
        (SMALL | {"size": MI300X}, "AKS offers no MIG on its MI300X"),
        (MIXED | {"strategy": "single"}, "a.strategy is single: such a pool has one profile"),
        (SMALL | {"driver": "none"}, "its own driver"),
        (SMALL | {"size": "ND46s_H100_v5"}, "a.gpus is not set"),
        (MIXED | {"fabric": True}, "only whole GPUs"),
        (WHOLE | {"nodes": 101}, "at most 100"),
        (WHOLE | {"zone": [1, 2]}, "never crosses zones"),
        (WHOLE | {"size": GB200}, "rack-scale"),
        (WHOLE | {"nodes": -1}, "a.nodes is -1"),
        (WHOLE | {"maxSurge": "200%"}, "a.maxSurge is 200%"),
        (WHOLE | {"labels": {"ndforge/slice": "x"}}, "reserved"),
        (WHOLE | {"labels": {"team": "a b"}}, "would refuse the label team"),
        (WHOLE | {"subnetId": f"{THEIRS}/x/y"}, "not the id of a"),
        ({"size": NC24, "count": 2}, "a.nodes is not set.*did you mean ndforge:pools.a.nodes"),
        (SMALL | {"2g.20gb": None}, "quote a layout"),
        (SMALL | {"allowRebuild": True}, "write ndforge:allowRebuild"),
        ("small", "'a' has no settings"),
    ],
)
def test_a_bad_pool_gets_its_place_cause_and_fix(settings, said):
    with pytest.raises(InputError) as refusal:
        aks_spec({"a": settings})
    assert re.search(said, str(refusal.value), re.DOTALL)


@pytest.mark.parametrize(
    ("pools", "keys", "said"),
    [
        ({"toolongname": SMALL}, {}, "cannot name a pool"),
        ({"a": SMALL}, {"apiFrom": "10.0.0.0/8"}, "is private"),
        ({"a": SMALL}, {"allowShrinkTo": 1}, "move it into a pool"),
        ({}, {}, "not a map of pools"),
        ({"a": SMALL}, {"size": H100}, "ndforge:size is .* no such key"),
        ({"a": SMALL}, {"aksClusterId": THEIRS, "apiFrom": "203.0.113.7"}, "no effect"),
    ],
)
def test_a_bad_stack(pools, keys, said):
    with pytest.raises(InputError, match=said):
        aks_spec(pools, **keys)


ODD = st.sampled_from([None, "", 0, -1, 1.5, True, "x", "3g", [], [[]], {}, {"a": {}}, "[", "\0"])
KEYS = ["size", "nodes", "mig", "strategy", "fabric", "zone", "gpus", "maxSurge", "labels", "a.b"]


@given(st.dictionaries(st.sampled_from(KEYS), ODD, max_size=3))
def test_any_settings_give_a_pool_or_a_fix(damage):
    try:
        assert re.fullmatch("a[0-9a-f]{4}", pool(SMALL | damage).name)
    except InputError as error:
        assert "fix: " in str(error)


@pytest.mark.parametrize(
    ("stack", "command", "said"),
    [
        (aks_config({"a": SMALL}), ["status"], "on AKS"),
        (config(), ["aks", "manifests"], "not on AKS"),
    ],
)
def test_a_command_for_the_other_kind_of_stack_says_so(stack, command, said, tmp_path, monkeypatch):
    scaffold.write_project(tmp_path, "lab", stack)
    monkeypatch.chdir(tmp_path)
    refused = ndforge(*command)
    assert (refused.code, f"so it is {said}" in refused.err) == (2, True)


@pytest.mark.parametrize(
    "flags",
    [
        f"--size {H100} --demand 1g=30 2g=12 3g=10",
        f"--size {NC24} --demand 1g=40 2g=12 3g=10 --zone 2 --max-pods 60",
        f"--size {NC24} --demand 1g=40 2g=12 3g=10 --strategy grouped",
        "--size ND46s_H100_v5 --gpus 4 --layout 3g --nodes 2",
    ],
)
def test_a_plan_becomes_a_stack_with_just_its_pools(flags, tmp_path, monkeypatch, stand_in):
    (tmp_path / "lab").mkdir()
    monkeypatch.chdir(tmp_path / "lab")
    saving = ["--write-stack", "dev", "--region", "East US", "--json"]
    plan = json.loads(ndforge("plan", "mig", *flags.split(), *saving).out)
    spec = aks_from_config(Project.find(tmp_path / "lab").config("dev"), project="lab", stack="dev")
    assert [(each.kind, each.nodes, each.resources) for each in spec.gpu_pools] == [
        (each["strategy"], each["nodes"], each["resources"]) for each in plan["pools"]
    ]
    assert {(each.zone, each.max_pods) for each in spec.gpu_pools} == {
        ("2", 60) if "--zone" in flags else (None, 110)
    }
    assert ndforge("preflight").code == ("ND46s" in flags)  # which the stand-in does not offer


@pytest.mark.parametrize("layout", ["3g,3g,1g", "1g.20gb,3g"])
def test_a_plan_that_aks_cannot_build_is_not_written(layout, tmp_path, monkeypatch):
    (tmp_path / "lab").mkdir()
    monkeypatch.chdir(tmp_path / "lab")
    saving = ["--write-stack", "dev", "--region", "eastus"]
    assert ndforge("plan", "mig", "--size", NC24, "--layout", layout, *saving).code
    assert not list((tmp_path / "lab").iterdir())
