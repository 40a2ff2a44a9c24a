"""`ndforge plan mig` and its function."""

import json
from itertools import count, product
from operator import mul

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ndforge.catalogue.mig.sizes import mig_size
from ndforge.errors import InputError
from ndforge.plan.partitions.planner import mig
from ndforge.spec.aks import AksPoolSpec
from support.builders import ndforge

H100, NC24 = "ND96isr_H100_v5", "NC24ads_A100_v4"
DEMAND = {"1g.10gb": 40, "2g.20gb": 12, "3g.40gb": 10}
LAYOUT = ("3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb")


def nodes_by_strategy(plan):
    return {way.strategy: way.nodes for way in plan.alternatives}


def finding(plan, name):
    return next(finding for finding in plan.findings if finding.id == name)


def run(line):
    return ndforge("plan", "mig", *line.split())


def test_three_h100_nodes_serve_the_demand_either_way_and_four_on_3g_alone():
    plan = mig(size=H100, demand=DEMAND)
    assert nodes_by_strategy(plan) == {"single": 3, "mixed": 3, "largest": 4}
    assert plan.alternatives[1].pools[0].layout == LAYOUT
    assert (plan.strategy, plan.status.value) == ("single", "pass")
    assert (plan.vcpus, plan.replacement_peak_vcpus, plan.usd_per_hour) == (288, 576, 294.96)


def test_the_peak_quota_counts_the_old_pool():
    assert mig(size=H100, layout=LAYOUT, demand=DEMAND).replacement_peak_vcpus == 576
    assert mig(size=H100, demand=DEMAND, replacing=5).replacement_peak_vcpus == 8 * 96


def test_two_nodes_leave_small_pods_pending_beside_idle_large_slices():
    plan = mig(size=H100, layout=LAYOUT, demand=DEMAND, nodes=2)
    assert [(row.pending, row.idle) for row in plan.slices] == [(8, 0), (0, 4), (0, 6)]
    assert plan.status.value == "fail"
    assert "3 nodes" in finding(plan, "mig-pending").fix


def test_on_one_gpu_a_node_single_pools_beat_a_mixed_one():
    plan = mig(size=NC24, demand=DEMAND)
    assert [pool.nodes for pool in plan.pools] == [6, 4, 5]
    assert nodes_by_strategy(plan) == {"single": 15, "mixed": 20, "grouped": 14, "largest": 31}
    assert "--strategy grouped" in finding(plan, "mig-fewer-nodes").fix
    assert mig(size=NC24, demand=DEMAND, strategy="grouped").nodes == 14


def test_a_mixed_pool_wins_when_it_needs_fewer_nodes():
    [pool] = mig(size=H100, demand="1g=16,2g=8,3g=8").pools
    assert (pool.strategy, pool.layout, pool.nodes) == ("mixed", LAYOUT, 1)
    assert pool.resources["nvidia.com/mig-1g.10gb"] == 16
    assert " ".join(pool.az_flags).endswith("Mixed --gpu-mig-profiles MIG3g MIG2g MIG1g MIG1g")


def test_a_single_pool_of_1g_advertises_56_gpus_and_needs_a_selector():
    [pool] = mig(size="ND96asr_v4", layout="MIG1g", strategy="single").pools
    assert pool.resources == {"nvidia.com/gpu": 56}
    assert pool.node_selector == {"ndforge/slice": "1g.5gb"}
    assert pool.az_flags[-2:] == ("--gpu-instance-profile", "MIG1g")


@pytest.mark.parametrize("layout", ["7x1g", "3g,2g,2x1g"])
def test_a_planned_pool_has_the_label_and_taint_of_a_deployed_one(layout):
    [planned] = mig(size=H100, layout=layout).pools
    deployed = AksPoolSpec(size=H100, nodes=1, mig=layout).pool("gpu")
    assert planned.node_selector.items() <= deployed.labels("dev").items()
    assert planned.taint == deployed.taint
    flags = f"--labels ndforge/slice={deployed.slice} --node-taints {deployed.taint}"
    assert flags in " ".join(planned.az_flags)


def test_a_profile_that_the_layout_lacks_stays_pending_on_any_number_of_nodes():
    plan = mig(size=H100, layout="3g,3g", demand="1g=1,3g=1", nodes=100)
    assert [(row.pending, row.resource) for row in plan.slices] == [
        (1, None),
        (0, "nvidia.com/gpu"),
    ]
    assert "3g.40gb,4x1g.10gb serves the demand on 1 node" in finding(plan, "mig-pending").fix


@pytest.mark.parametrize(
    ("requests", "nodes", "limit"),
    [
        ({}, 2, "slices"),
        ({"pod_cpu": "500m"}, 2, "slices"),
        ({"pod_cpu": 8}, 11, "cpu"),  # 94.94 CPUs hold 11 such pods, not 12
        ({"pod_memory": "100Gi"}, 7, "memory"),  # 1,897.7 GiB hold 18, not 19
        ({"pod_memory": "1G,1g=100Gi"}, 7, "memory"),
        ({"max_pods": 30}, 6, "pods"),
    ],
)
def test_the_host_can_need_more_nodes_than_the_slices(requests, nodes, limit):
    [pool] = mig(size=H100, demand={"1g": 112}, **requests).pools
    assert (pool.nodes, pool.limited_by) == (nodes, limit)


def test_slices_stay_idle_when_the_host_is_full():
    plan = mig(size=NC24, layout=LAYOUT, demand="1g=2,3g=1", nodes=1, pod_cpu="4,3g=16")
    assert [(row.idle, row.pending) for row in plan.slices] == [(1, 1), (1, 0), (0, 0)]
    assert "room on the host" in finding(plan, "mig-pending").message


def test_a_pod_larger_than_a_node_fails_with_what_would_fit():
    plan = mig(size=NC24, demand="7g=1", pod_cpu=24, pod_memory="220Gi")
    assert (plan.pools, plan.status.value) == ((), "fail")
    assert "23.66 CPUs and 217 GiB" in finding(plan, "mig-pod-too-large").fix


@pytest.mark.parametrize(("profile", "instead"), [("1g.20gb", "2g.20gb"), ("1g+me", "1g.10gb")])
def test_what_aks_cannot_build_is_said_and_gets_no_command(profile, instead):
    for plan in (mig(size=NC24, demand={profile: 4}), mig(size=NC24, layout=["3g", profile])):
        assert f"use {instead}" in finding(plan, "mig-not-on-aks").fix
        assert plan.pools[0].az_flags is None


@pytest.mark.parametrize(
    ("arguments", "name", "said"),
    [
        ({"layout": "3g,2g"}, "mig-unused", "3g.40gb,2g.20gb,2x1g.10gb costs the same"),
        ({"demand": "7g=2,048"}, "mig-pool-size", "3 pools"),
        ({"demand": "7g=1,1g=1", "strategy": "mixed"}, "mig-strategy", "on 2 nodes"),
        ({"layout": "4g,4g"}, "mig-layout", "are\n  4g.40gb,3g.40gb"),
        ({"layout": "7g", "size": "ND96isr_H200_v5"}, "mig-size-unlisted", "one node"),
    ],
)
def test_a_finding_says_what_to_do(arguments, name, said):
    assert said in finding(mig(**{"size": NC24} | arguments), name).fix


def test_a_size_outside_the_catalogue_asks_only_for_what_the_question_needs():
    size = "ND112asr_A100_v4"
    assert mig(size=size, layout="4g,3g").pools[0].resources is None
    with pytest.raises(InputError, match="gpus is needed"):
        mig(size=size, demand="1g=57")
    plan = mig(size=size, demand="1g=57", gpus=8)
    assert (plan.nodes, plan.vcpus, plan.usd_per_hour) == (2, 224, None)
    with pytest.raises(InputError, match="host_memory is needed"):
        mig(size=size, demand="1g=57", gpus=8, pod_memory="100Gi")
    assert (
        mig(size=size, demand="1g=57", gpus=8, pod_memory="100Gi", host_memory="900Gi").nodes == 8
    )


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        ("--demand 2g.10gb=3", 2, "did you mean 2g.20gb?"),
        ("--layout 3g,2g.10gb", 2, "did you mean 2g.20gb?"),
        ("--demand 2g=3 --pod-cpu 2g.10gb=1", 2, "--pod-cpu is 2g.10gb"),
        ("--layout 3g 3g 1g", 1, "9 memory slots of 8"),
        ("", 2, "no layout to check"),
        ("--demand 1g 4", 2, "needs a profile and a count"),
        ("--demand 1g=-1", 2, "negative"),
        ("--demand 1g=nan", 2, "not a number"),
        ("--demand 1g=0", 2, "no slice"),
        ("--demand 1g=1,3g=1 --pod-cpu 1g=2 1g=8", 2, "given twice"),
        ("--demand 1g=1 --pod-cpu 3g=8", 2, "no such pods"),
        ("--demand 1g=1 --pod-memory 16", 2, "only 16 bytes"),
        ("--demand 1g=1 --nodes 2", 2, "judges a layout"),
        ("--demand 1g=1 --gpus 2", 2, "has 1"),
        ("--layout 3g,1g --strategy single", 2, "has several"),
        ("--layout 3g 1g=4", 2, "--layout is 1g=4"),
    ],
)
def test_wrong_input_gets_a_clear_message(line, code, said):
    result = run(f"--size {NC24} {line}")
    assert result.code == code
    assert said in result.out + result.err


def test_a_demand_is_the_same_however_it_is_written():
    expected = json.loads(json.dumps(mig(size=H100, demand={"1g": 1024, "2g": 12}).as_dict()))
    expected["stack_file"] = None
    for demand in ("1g=1,024 2g=12", "MIG1g=1,024,2G.20GB=12,7g=0", "2g=12 --demand 1g=1024"):
        assert json.loads(run(f"--size {H100} --demand {demand} --json").out) == expected


# The brute force shares no code with the planner: sums in place of placement, and every node
# count tried in turn, with each pod dealt to a node.
SHAPES = {"1g": (1, 1), "1g.20gb": (1, 2), "2g": (2, 2), "3g": (3, 4), "4g": (4, 4), "7g": (7, 8)}
LAYOUTS = [
    dict(zip(SHAPES, counts, strict=True))
    for counts in product(*(range(8 // slots + 1) for _, slots in SHAPES.values()))
    if sum(n * compute for n, (compute, _) in zip(counts, SHAPES.values(), strict=True)) <= 7
    and sum(n * slots for n, (_, slots) in zip(counts, SHAPES.values(), strict=True)) <= 8
]
HOSTS = {NC24: (1, 23.66, 217.7), "NC48ads_A100_v4": (2, 47.42, 437.7), H100: (8, 94.94, 1897.7)}
PODS = st.tuples(st.integers(1, 40), st.integers(0, 23), st.integers(0, 200))
WORKLOADS = st.dictionaries(st.sampled_from(list(SHAPES)), PODS, min_size=1, max_size=4)


def plan_for(size, workload, **more):
    return mig(
        size=size,
        demand={name: pods for name, (pods, _, _) in workload.items()},
        pod_cpu={name: cpu for name, (_, cpu, _) in workload.items()},
        pod_memory={name: f"{gib}Gi" for name, (_, _, gib) in workload.items()},
        **more,
    )


def brute_force_pool(size, workload):
    """Tries every way to fill each node, so it knows nothing of spreading pods evenly."""
    gpus, cpu, gib = HOSTS[size]
    counts, cpus, gibs = zip(*workload.values(), strict=True)

    def fewest(layout):
        slices = (range(min(layout[n] * gpus, workload[n][0]) + 1) for n in workload)
        fillings = [
            pods
            for pods in product(*slices)
            if sum(map(mul, pods, cpus)) <= cpu and sum(map(mul, pods, gibs)) <= gib
        ]
        waiting = {counts}
        for nodes in count(1):
            waiting = {
                tuple(max(left - placed, 0) for left, placed in zip(each, pods, strict=True))
                for each in waiting
                for pods in fillings
            }
            if not all(map(any, waiting)):
                return nodes
        raise AssertionError

    usable = {tuple(layout[n] for n in workload): layout for layout in LAYOUTS}
    return min((fewest(each) for key, each in usable.items() if all(key)), default=float("inf"))


def groupings(names):
    if not names:
        yield []
        return
    for rest in groupings(names[1:]):
        yield [[names[0]], *rest]
        for index, group in enumerate(rest):
            yield [*rest[:index], [names[0], *group], *rest[index + 1 :]]


FEW_PODS = st.tuples(st.integers(1, 6), st.integers(0, 23), st.integers(0, 200))
SMALL_WORKLOADS = st.dictionaries(st.sampled_from(list(SHAPES)), FEW_PODS, min_size=1, max_size=3)


@settings(max_examples=25)
@given(st.sampled_from(list(HOSTS)), SMALL_WORKLOADS)
def test_with_unequal_requests_a_plan_can_be_packed_and_is_called_an_estimate(size, workload):
    plan = plan_for(size, workload, strategy="grouped")
    for pool in plan.pools:
        served = [row.profile for row in plan.slices if row.pool == pool.name and row.demand]
        own = {name: each for name, each in workload.items() if named(size, name) in served}
        assert brute_force_pool(size, own) <= pool.nodes
    assert ("nodes" in plan.estimates) == (len({each[1:] for each in workload.values()}) > 1)


def named(size, profile):
    return mig_size(size).gpu.profile(profile).name


@settings(max_examples=40)
@given(st.sampled_from(list(HOSTS)), SMALL_WORKLOADS)
def test_the_choice_equals_brute_force_and_leaves_nothing_pending(size, pods):
    _, *requests = next(iter(pods.values()))
    workload = {name: (each[0], *requests) for name, each in pods.items()}

    def nodes(groups):
        return sum(brute_force_pool(size, {name: workload[name] for name in g}) for g in groups)

    plan, names = plan_for(size, workload), list(workload)
    assert plan.nodes == min(nodes([[name] for name in names]), nodes([names]))
    exact = [way.nodes for way in plan.alternatives if way.strategy != "largest"]
    assert min(exact) == min(map(nodes, groupings(names)))
    assert not any(row.pending for row in plan.slices)
    assert sum(row.offered - row.idle for row in plan.slices) == sum(
        pods for pods, _, _ in workload.values()
    )


@settings(max_examples=30)
@given(st.sampled_from(list(HOSTS)), WORKLOADS, st.sampled_from(list(SHAPES)), PODS)
def test_more_demand_never_needs_fewer_nodes(size, workload, name, extra):
    pods, cpu, gib = workload.get(name, (0, 0, 0))
    more = workload | {name: (pods + extra[0], max(cpu, extra[1]), gib)}
    assert plan_for(size, more).nodes >= plan_for(size, workload).nodes


@settings(max_examples=20)
@given(st.dictionaries(st.sampled_from(["1g", "2g", "3g"]), PODS, min_size=1))
def test_one_node_fewer_than_a_layout_needs_leaves_a_pod_pending(workload):
    needed = plan_for(NC24, workload, layout=LAYOUT)
    assert not any(row.pending for row in needed.slices)
    if needed.nodes > 1:
        fewer = plan_for(NC24, workload, layout=LAYOUT, nodes=needed.nodes - 1)
        assert any(row.pending for row in fewer.slices)
