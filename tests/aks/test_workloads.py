"""Workload manifests: reading them, planning for them and judging them."""

import io
import json
import random
import subprocess
import sys

import pytest

from ndforge.aks import workloads
from ndforge.aks.workloads.fields import quantities
from ndforge.errors import InputError
from support.builders import ndforge
from support.kube_objects import (
    GPU,
    MIG_1G,
    MIG_2G,
    MIG_3G,
    NC24,
    SLICE,
    affinity,
    container,
    controller,
    owned_by,
    pod,
    pod_spec,
    pool,
)
from support.outside import ROOT

SMALL, LARGE, MIXED = pool("small", "1g"), pool("large", "3g"), pool("mixed", "3g,2g,2x1g")
ONE_SLICE = pod_spec({MIG_1G: 1}, "mixed")
HELM = """\
---
# Source: chart/templates/empty.yaml
---
apiVersion: v1
kind: ConfigMap
metadata: {name: alerts}
data: {text: "{{ $labels.pod }} is down"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: embed}
x-base: &base {cpu: 0.5, memory: 1Gi}
spec:
  replicas: 1
  replicas: 3
  template:
    spec:
      containers:
        - resources:
            limits: {<<: *base, memory: 2Gi, nvidia.com/mig-1g.10gb: "1"}
---
"""


def parsed(*objects):
    return workloads.parse(json.dumps({"kind": "List", "items": objects}))


def counts(*objects):
    return {str(each.name): each.count for each in parsed(*objects).workloads}


def judged(spec, *pools, replicas=1):
    return workloads.judge(parsed(controller("web", spec, replicas)), pools, stack="dev")


def planned(*objects, **options):
    return workloads.plan(parsed(*objects), size=NC24, **options)


def problems(answer):
    return {each.id: each for each in answer.findings if each.status != "pass"}


def job(name, kind="Job", **spec):
    spec["template"] = {"spec": ONE_SLICE}
    spec = spec if kind == "Job" else {"jobTemplate": {"spec": spec}}
    return {"apiVersion": "batch/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_helm_output_is_read_as_kubectl_would_however_it_is_saved(tmp_path, encoding):
    (tmp_path / "all.YML").write_bytes(HELM.replace("\n", "\r\n").encode(encoding))
    (tmp_path / "values.yaml").write_text("replicas: 2")
    [embed] = workloads.read(tmp_path, tmp_path / "all.YML").workloads
    assert embed.count == 3
    assert embed.pod.requests == {"cpu": 500, "memory": 2 * 2**30, MIG_1G: 1, "pods": 1}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            HELM.replace("replicas: 3", "replicas: {{ .Values.n }}"),
            "line 15: this is an unrendered",
        ),
        ("{{- if .Values.on }}\n" + HELM, "line 1: this is an unrendered template"),
        (HELM.replace('"1"', "$GPUS"), "Deployment embed: .* this is an unrendered template"),
        (HELM.replace("2Gi", "2GB"), "Deployment embed: memory is '2GB'"),
        (HELM.replace('"1"', "0.5"), "give a whole number"),
        (HELM.replace("limits", "requests"), "without an equal limit"),
        (HELM.replace("replicas: 3", "replicas: -3"), "replicas is '-3'"),
        (HELM.replace("- resources", "  resources"), "containers is .*\n.*give a list"),
        (HELM.replace("  template", "\ttemplate"), "line 16"),
        (BOMB, "aliases .* expand"),
        ("a: &a [*a]", "inside its own anchor"),
        ("replicas: 2", "holds no Kubernetes object"),
        ("#" * 5_000_001, "limit of 5 MB"),
    ],
    ids=range(13),
)
def test_what_cannot_be_read_is_refused_with_its_place(text, cause):
    with pytest.raises(InputError, match=cause):
        workloads.parse(text)


def test_quantities_are_kubernetes_own():
    given = {"cpu": "0.0001", "a": "1e3", "b": "1E", "c": "1.5Ki", "d": "129M", "e": "1500m"}
    assert list(quantities(given).values()) == [1, 1000, 10**18, 1536, 129_000_000, 2]


def test_each_kind_runs_as_many_pods_as_kubernetes_would():
    assert counts(
        pod("one", ONE_SLICE),
        pod("done", ONE_SLICE) | {"status": {"phase": "Succeeded"}},
        controller("db", ONE_SLICE, 2, "StatefulSet", namespace="data"),
        controller("each", ONE_SLICE, kind="DaemonSet"),
        controller("no-gpu", pod_spec({"cpu": 1})),
        job("wide", parallelism=8, completions=5),
        job("held", parallelism=8, suspend=True),
        job("nightly", "CronJob", parallelism=4),
    ) == {
        "Pod one": 1,
        "StatefulSet data/db": 2,
        "DaemonSet each": None,
        "Job wide": 5,
        "Job held": 0,
        "CronJob nightly": 4,
    }


def test_owned_objects_are_counted_once_whichever_of_them_are_given():
    deployment = controller("web", ONE_SLICE, 2)
    replicas = controller("web-5d", ONE_SLICE, 2, "ReplicaSet", **owned_by("Deployment", "web"))
    pods = [pod(name, ONE_SLICE, **owned_by("ReplicaSet", "web-5d")) for name in "ab"]
    assert counts(*pods, replicas, deployment) == counts(deployment, *pods) == {"Deployment web": 2}
    assert counts(replicas, *pods) == counts(*pods) == {"ReplicaSet web-5d": 2}


def test_an_init_container_counts_beside_the_sidecars_before_it_only():
    sidecar = container({"cpu": 1}, restartPolicy="Always")
    spec = pod_spec(
        {GPU: 1, "cpu": 2}, initContainers=[sidecar, container({"cpu": 4, GPU: 1}), sidecar]
    )
    [each] = parsed(pod("p", spec)).workloads
    assert each.pod.requests == {GPU: 1, "cpu": 5000, "pods": 1}


def test_gpus_that_cannot_be_counted_are_never_a_pass():
    volcano = job("train") | {"apiVersion": "batch.volcano.sh/v1alpha1"}
    misplaced = pod("typo", {"containers": [{"resources": {"limit": {GPU: 1}}}]})
    answer = planned(volcano, misplaced, controller("web", pod_spec({GPU: 1})))
    assert answer.status == "unknown"
    assert [each.subject for each in answer.findings] == ["Job train", "Pod typo", "Deployment web"]
    assert not parsed(volcano, pod("train-0", ONE_SLICE, **owned_by("Job", "train"))).findings


@pytest.mark.parametrize(
    ("asks", "on", "fix"),
    [
        (MIG_1G, SMALL, f"ask for {GPU} in place of {MIG_1G}"),
        (GPU, MIXED, f"ask for {MIG_3G} in place of {GPU}"),
        ("nvidia.com/mig-1g.5gb", MIXED, f"ask for {MIG_1G} in place of nvidia.com/mig-1g.5gb"),
        (MIG_2G, LARGE, f"ask for {GPU} in place of {MIG_2G}; there it is a 3g.40gb slice"),
        (
            MIG_3G,
            SMALL,
            f"ask for {GPU} in place of {MIG_3G} if a 1g.10gb slice is enough; "
            "or add a pool with its size",
        ),
    ],
)
def test_a_resource_that_no_pool_offers_is_flagged_with_the_right_name(asks, on, fix):
    [finding] = judged(pod_spec({asks: 1}, on.slice), on).findings
    assert (finding.id, finding.status, finding.fix) == ("mig-resource-name", "fail", fix)


def test_a_pod_is_sent_to_the_pool_with_the_size_it_names():
    found = problems(judged(pod_spec({GPU: 1}, "2g.20gb"), SMALL, LARGE, MIXED))
    assert MIG_2G in found["mig-resource-name"].fix
    assert 'value: "mixed"' in found["mig-toleration"].fix


@pytest.mark.parametrize(
    ("spec", "name", "status", "fix"),
    [
        (pod_spec({GPU: 1}, nodeSelector={SLICE: "3g.40gb"}), "toleration", "fail", '"3g.40gb"'),
        (
            pod_spec({GPU: 1}, "3g.40gb", nodeSelector={"agentpool": "x"}),
            "selector",
            "fail",
            LARGE.name,
        ),
        (
            pod_spec({GPU: 1}, "3g.40gb", affinity=affinity("team", "Exists")),
            "selector",
            "fail",
            "remove",
        ),
        (pod_spec({GPU: 1}, "1g.10gb", "3g.40gb"), "any-slice", "warn", "nodeSelector"),
        (pod_spec({GPU: 1}, "1g.10gb", "7g.80gb"), "any-slice", "warn", "nodeSelector"),
        (pod_spec({GPU: 1, "cpu": 24}, "1g.10gb"), "pod-too-large", "fail", "23.66 CPUs"),
        (pod_spec({GPU: 1, "rdma/ib": 1}, "1g.10gb"), "unjudged", "unknown", "check"),
        (
            pod_spec({GPU: 1}, "1g.10gb", nodeSelector={"nvidia.com/mig.capable": "true"}),
            "unjudged",
            "unknown",
            "check",
        ),
    ],
)
def test_each_fault_gets_one_finding_with_its_change(spec, name, status, fix):
    [finding] = problems(judged(spec, SMALL, LARGE)).values()
    assert (finding.id, finding.status) == (f"mig-{name}", status)
    assert fix in finding.fix


def test_pending_pods_are_told_which_slices_idle_beside_them():
    [finding] = judged(ONE_SLICE, MIXED, replicas=5).findings
    assert finding.message.startswith(f"3 of 5 pods stay pending for lack of {MIG_1G}, while")
    assert "1 2g.20gb in mixed" in finding.message
    assert finding.fix == f"add 2 nodes to pool mixed, or have some pods ask for {MIG_2G} in mixed"


def test_a_daemon_set_takes_its_share_of_every_node_first():
    daemon = controller("logs", pod_spec({"cpu": 20}, "1g.10gb"), kind="DaemonSet")
    web = controller("web", pod_spec({GPU: 1, "cpu": 1}, "1g.10gb"), 7)
    [finding] = workloads.judge(parsed(web, daemon), [SMALL], stack="dev").findings
    assert "4 of 7 pods stay pending for lack of cpu" in finding.message


def test_a_plan_tells_each_workload_what_its_pools_need():
    answer = planned(controller("web", pod_spec({MIG_1G: 1}), 8))
    [outcome] = answer.workloads
    assert (answer.status, answer.nodes, outcome.resources) == ("warn", 2, {GPU: 1})
    assert outcome.toleration == SMALL.toleration


@pytest.mark.parametrize("options", [{}, {"layout": "7x1g"}])
def test_a_pods_slices_share_a_node(options):
    answer = planned(controller("web", pod_spec({GPU: 4}, "1g.10gb"), 7), **options)
    assert (answer.status, answer.nodes) == ("pass", 7)  # though 28 slices fill only 4


def test_a_pod_with_two_profiles_needs_a_mixed_pool():
    web = controller("web", pod_spec({MIG_1G: 1, MIG_3G: 1}, "mixed"), 2)
    assert (planned(web).strategy, planned(web).status) == ("mixed", "pass")
    assert "on no one node" in problems(planned(web, strategy="single"))["mig-strategy"].message


@pytest.mark.parametrize(
    ("limits", "name"),
    [
        ({MIG_3G: 3}, "mig-pod-too-large"),
        ({"nvidia.com/mig-1g.5gb": 1}, "mig-resource-name"),
        ({"nvidia.com/mig-7g.80gb": 1, MIG_1G: 1}, "mig-strategy"),
    ],
)
def test_a_pod_that_no_pool_of_the_size_could_run_fails_the_plan(limits, name):
    answer = planned(pod("p", pod_spec(limits)))
    assert (answer.status, list(problems(answer))) == ("fail", [name])


@pytest.mark.parametrize("seed", range(15))
def test_no_pod_is_pending_in_a_plan_made_for_it(seed):
    draw = random.Random(seed)
    names = [draw.sample([MIG_1G, MIG_2G, MIG_3G], draw.choice([1, 1, 2])) for _ in range(4)]
    limits = [dict.fromkeys(each, 1) | {"cpu": draw.randint(0, 20)} for each in names]
    answer = planned(
        *(controller(f"w{i}", pod_spec(each), draw.randint(0, 9)) for i, each in enumerate(limits))
    )
    assert answer.status != "fail"
    assert [each.pending for each in answer.workloads] == [0] * 4


def test_the_command_judges_standard_input_on_a_stack(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(HELM.encode())))
    done = ndforge("plan", "mig", "--stack", "aks-mig", "--workloads", "-", "--json")
    [outcome] = json.loads(done.out)["workloads"]
    assert (done.code, outcome["pool"], outcome["pending"]) == (1, "mixed", 3)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--workloads x", "--size is needed"),
        ("--stack dev", "there are no workloads"),
        ("--stack dev --workloads x --nodes 2", "--nodes is given, but the stack"),
        (f"--size {NC24} --workloads x --demand 1g=1", "--demand is given, but"),
        (f"--size {NC24} --layout 1g --zone 1", "add --write-stack"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(line, cause):
    done = ndforge("plan", "mig", *line.split())
    assert (done.code, cause in done.err) == (2, True)


def test_without_workloads_the_planner_loads_none_of_this():
    command = [sys.executable, "-X", "importtime", "-m", "ndforge", "plan", "mig"]
    done = subprocess.run(
        [*command, "--size", NC24, "--demand", "1g=1"], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert not [name for name in ("ndforge.aks", "ndforge.spec", "ruamel") if name in done.stderr]
