"""The real scheduler, on nodes with the pools' labels and taints, against our judge."""

import json
import random
import subprocess
import time
from collections import Counter

import pytest

from ndforge.aks import workloads
from rigs.kubernetes.rig import HANG_GUARD
from support.kube_objects import (
    GPU,
    MIG_1G,
    MIG_2G,
    MIG_3G,
    SLICE,
    affinity,
    container,
    controller,
    node,
    pod,
    pod_spec,
    pool,
)
from support.outside import program

NAME = "scheduling"  # of the namespace and the stack, and of a scheduler that no other pod uses
POOLS = [pool("small", "1g"), pool("large", "3g", 2), pool("whole"), pool("mixed", "3g,2g,2x1g")]
ANYTHING = [{"operator": "Exists"}]
SIDECAR = container({GPU: 1}, "sidecar", restartPolicy="Always")

# Each case has nodes of its own, and asks for more pods than can run.
CASES = {
    "names-1g": (pod_spec({GPU: 1}, "1g.10gb"), 9),
    "names-3g": (pod_spec({GPU: 1}, "3g.40gb"), 6),
    "names-whole": (pod_spec({GPU: 1}, "whole"), 3),
    "names-none": (pod_spec({GPU: 1}), 1),
    "mig-name-on-single": (pod_spec({MIG_1G: 1}, "1g.10gb"), 1),
    "gpu-name-on-mixed": (pod_spec({GPU: 1}, "mixed"), 1),
    "mixed": (pod_spec({MIG_1G: 1}, "mixed"), 3),
    "two-profiles": (pod_spec({MIG_1G: 1, MIG_3G: 1}, "mixed"), 2),
    "slices-on-two-nodes": (pod_spec({GPU: 3}, "3g.40gb"), 1),
    "selector-alone": (pod_spec({GPU: 1}, nodeSelector={SLICE: "1g.10gb"}), 1),
    "tolerates-all": (pod_spec({GPU: 1}, tolerations=ANYTHING), 13),
    "wrong-effect": (pod_spec({GPU: 1}, tolerations=[ANYTHING[0] | {"effect": "NoExecute"}]), 1),
    "affinity": (
        pod_spec({GPU: 1}, tolerations=ANYTHING, affinity=affinity(SLICE, "NotIn", "1g.10gb")),
        6,
    ),
    "cpu": (pod_spec({GPU: 1, "cpu": "7900m"}, "1g.10gb"), 4),
    "memory": (pod_spec({GPU: 1, "memory": "75Gi"}, "1g.10gb"), 4),
    "init": (pod_spec({GPU: 1}, "1g.10gb", initContainers=[container({GPU: 2}, "gate")]), 4),
    "sidecar": (
        pod_spec({GPU: 1}, "1g.10gb", initContainers=[SIDECAR, container({GPU: 2}, "gate")]),
        4,
    ),
}


def drawn_case(seed):
    draw = random.Random(seed)
    slices = draw.sample(["1g.10gb", "3g.40gb", "whole", "mixed"], draw.randint(1, 3))
    limits = {
        draw.choice([GPU, GPU, MIG_1G, MIG_2G]): draw.randint(1, 2),
        "cpu": draw.choice([1, 9]),
    }
    selector = draw.choice([{}, {}, {SLICE: draw.choice(slices)}, {"ndforge/pool": "large"}])
    return pod_spec(limits, *slices, nodeSelector=selector), draw.randint(1, 6)


CASES |= {f"drawn-{seed}": drawn_case(seed) for seed in range(20)}


def objects_of(case, spec, replicas):
    for each in POOLS:
        for index in range(each.nodes):
            made = node(f"{case}.{each.slice}.{index}", each, NAME)
            made["metadata"]["labels"]["case"] = case
            yield made
    apart = {"schedulerName": NAME, "nodeSelector": spec.get("nodeSelector", {}) | {"case": case}}
    for index in range(replicas):
        yield pod(f"{case}-{index}", spec | apart, namespace=NAME, labels={"case": case})


def decisions(kube):
    """For each pod its case, and its node's slice or `pending`; None until all are decided."""
    found = []
    for each in json.loads(kube.kubectl("get", "pods", "-n", NAME, "-o", "json").stdout)["items"]:
        case, host = each["metadata"]["labels"]["case"], each["spec"].get("nodeName")
        if not host and not each["status"].get("conditions"):
            return None
        found.append((case, host[len(case) + 1 :].rpartition(".")[0] if host else "pending"))
    return found


@pytest.fixture(scope="module")
def landed(kube, tmp_path_factory):
    scheduler, folder = program("kube-scheduler"), tmp_path_factory.mktemp("scheduler")
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kube.kubeconfig), "qps": 1000, "burst": 1000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": NAME}],
    }
    (folder / "config").write_text(json.dumps(settings))
    items = [each for case, asks in CASES.items() for each in objects_of(case, *asks)]
    kube.kubectl("create", "namespace", NAME)
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    kube.kubectl("create", "--validate=false", "-f", "-", stdin=listed)
    with (folder / "log").open("w") as log:
        command = [scheduler, f"--config={folder / 'config'}", "--secure-port=0"]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + HANG_GUARD
        while not (found := decisions(kube)):
            alive = process.poll() is None and time.monotonic() < deadline
            assert alive, (folder / "log").read_text()[-2000:]
            time.sleep(0.3)
    finally:
        process.kill()
        process.wait()
        for path in (f"namespaces/{NAME}/pods?gracePeriodSeconds=0", "nodes?labelSelector=case"):
            kube.kubectl("delete", f"--raw=/api/v1/{path}")
    return {case: Counter(where for name, where in found if name == case) for case in CASES}


def test_a_pod_lands_on_the_slice_it_names_and_waits_rather_than_take_another(landed):
    assert landed["names-1g"] == {"1g.10gb": 7, "pending": 2}
    assert landed["names-3g"] == {"3g.40gb": 4, "pending": 2}
    assert landed["names-whole"] == {"whole": 1, "pending": 2}
    assert landed["names-none"] == {"pending": 1}


def test_a_pod_that_tolerates_everything_gets_any_size(landed):
    assert landed["tolerates-all"] == {"1g.10gb": 7, "3g.40gb": 4, "whole": 1, "pending": 1}


@pytest.mark.parametrize("case", CASES)
def test_the_judge_agrees_with_the_scheduler(landed, case):
    manifests = workloads.parse(json.dumps(controller(case, *CASES[case])))
    verdict = workloads.judge(manifests, POOLS, stack=NAME)
    [outcome] = verdict.workloads
    assert (outcome.pods, outcome.pending) == (landed[case].total(), landed[case]["pending"])
    assert (verdict.status == "fail") == bool(landed[case]["pending"])
