"""The migration's checks and steps, on a cluster in memory."""

import copy
import subprocess

import pytest

from ndforge.aks.migration.kubectl import Kubectl, KubectlError, Refusal
from ndforge.aks.migration.steps import Migration
from ndforge.errors import InputError, NdforgeError
from support.kube_objects import (
    GPU,
    MIG_1G,
    affinity,
    controller,
    node,
    owned_by,
    pod,
    pod_spec,
    pool,
)

OLD, NEW = pool("gpu", "1g", 2), pool("gpu", "3g", 2)
EITHER = pod_spec({GPU: 1}, "1g.10gb", "3g.40gb")
MARK = "ndforge/migrating"


class Cluster:
    """Stands in for `Kubectl`, and keeps a log of what was changed."""

    context = "lab"

    def __init__(self, old=OLD, new=NEW):
        self.pools, self.objects, self.budgets, self.log, self.plans = [new], [], [], [], []
        names = {f"{age}{i}": each for age, each in (("old", old), ("new", new)) for i in range(2)}
        self.nodes = {name: node(name, each, "dev") for name, each in names.items()}
        self.on_eviction = self.objects.remove

    def run(self, name, spec, *hosts, kind="ReplicaSet"):
        self.objects.append(owner := controller(name, spec, kind=kind))
        for host in hosts:
            self.add_pod(name, spec, host, **owned_by(kind, name))
        return owner

    def add_pod(self, app, spec, host, **metadata):
        name = f"{app}-{len(self.objects)}-{len(self.log)}"
        made = pod(name, spec | {"nodeName": host}, uid=name, labels={"app": app}, **metadata)
        self.objects.append(made)
        return made

    def get(self, kinds, *options):
        pods_here = kinds == "pods" and options[0].rpartition("=")[2]
        if pods_here:
            return [each for each in self.objects if each["spec"].get("nodeName") == pods_here]
        if kinds == "nodes":
            wanted = options[-1].partition("metadata.name=")[2]
            return [each for name, each in self.nodes.items() if wanted in ("", name)]
        return self.budgets if kinds == "poddisruptionbudgets" else copy.deepcopy(self.objects)

    def patch_node(self, name, patch):
        metadata = self.nodes[name]["metadata"]
        if patch["metadata"]["resourceVersion"] != metadata.get("resourceVersion", ""):
            raise KubectlError("the object has been modified", refusal=Refusal.CONFLICT)
        self.log.append(f"patch {name}")
        marks = metadata.get("annotations", {}) | patch["metadata"]["annotations"]
        metadata["annotations"] = {key: value for key, value in marks.items() if value}
        self.nodes[name]["spec"] |= patch.get("spec", {})

    def evict(self, namespace, name, uid, *, seconds):
        [found] = [each for each in self.objects if each["metadata"].get("uid") == uid]
        self.log.append(f"evict {found['spec']['nodeName']}")
        self.on_eviction(found)

    def migrate(self, timeout=60, agree=None):
        steps = Migration(
            kubectl=self, stack="dev", pools=self.pools, agree=agree or self.plans.extend, say=print
        )
        return {each.id: each for each in steps.run(timeout).findings}

    def refusal(self):
        [finding] = [each for each in self.migrate().values() if each.status == "fail"]
        assert self.log == self.plans == []
        return finding

    def cordoned(self):
        return [name for name, each in self.nodes.items() if each["spec"].get("unschedulable")]


@pytest.fixture
def cluster():
    return Cluster()


def test_all_old_nodes_are_cordoned_then_drained_in_turn_and_daemons_stay(cluster):
    cluster.run("web", EITHER | {"volumes": [{"name": "cache", "emptyDir": {}}]}, "old1", "old0")
    cluster.run("plugin", pod_spec({}, "1g.10gb"), "old0", kind="DaemonSet")
    assert "allowRebuild" in cluster.migrate()["migrate"].fix
    assert cluster.log == ["patch old0", "patch old1", "evict old0", "evict old1"]
    assert "Mind ReplicaSet web: the data in its emptyDir volumes is lost: cache." in cluster.plans
    cluster.plans.clear()
    assert cluster.migrate()["migrate"].status == "pass"
    assert (len(cluster.log), cluster.plans) == (4, [])


def test_a_no_changes_nothing(cluster):
    def decline(plan):
        raise NdforgeError("cancelled")

    with pytest.raises(NdforgeError, match="cancelled"):
        cluster.migrate(agree=decline)
    assert cluster.log == []


@pytest.mark.parametrize(
    ("spec", "name", "fix"),
    [
        (pod_spec({GPU: 1}, "1g.10gb"), "toleration", "replace its toleration of 1g.10gb with"),
        (EITHER | {"nodeSelector": {"ndforge/slice": "1g.10gb"}}, "selector", '"3g.40gb"'),
        (EITHER | {"affinity": affinity("ndforge/slice", "In", "1g.10gb")}, "selector", "3g.40gb"),
        (EITHER | {"nodeName": "old0"}, "selector", "remove"),
        (pod_spec({GPU: 3}, "1g.10gb", "3g.40gb"), "pod-too-large", f"at most 2 {GPU}"),
    ],
)
def test_a_pod_with_nowhere_to_go_is_told_the_change(cluster, spec, name, fix):
    cluster.run("web", spec, "old0")
    refusal = cluster.refusal()
    assert (refusal.id, refusal.subject) == (f"migrate-{name}", "ReplicaSet web")
    assert fix in refusal.fix


def test_a_move_to_a_mixed_pool_names_the_resource_of_the_same_size():
    cluster = Cluster(new=pool("gpu", "3g,2g,2x1g", 2))
    cluster.run("web", pod_spec({GPU: 1}, "1g.10gb", "mixed"), "old0")
    assert cluster.refusal().fix == f"ask for {MIG_1G} in place of {GPU}"


def test_slices_that_are_taken_or_awaited_are_not_free(cluster):
    cluster.run("web", EITHER, "old0", "old0", "old1")
    cluster.run("other", EITHER, "new0", "")
    assert cluster.refusal().message == f"1 of its 3 pods to move would find no free {GPU}"


def test_a_stateful_set_is_judged_by_the_revision_that_it_will_create(cluster):
    database = cluster.run("db", pod_spec({GPU: 1}, "1g.10gb"), "old0", kind="StatefulSet")
    assert cluster.refusal().id == "migrate-toleration"
    database["spec"]["template"]["spec"], database["status"] = EITHER, {"updateRevision": "db-2"}
    assert cluster.migrate()["migrate"].status == "pass"


@pytest.mark.parametrize("metadata", [{}, owned_by("ReplicaSet", "deleted")])
def test_a_pod_that_nothing_would_bring_back_is_refused_until_it_ends(cluster, metadata):
    notebook = cluster.add_pod("notebook", EITHER, "old0", **metadata)
    assert cluster.refusal().id == "migrate-no-controller"
    notebook["status"] = {"phase": "Succeeded"}
    assert cluster.migrate()["migrate"].status == "pass"


def test_an_operators_own_kind_of_job_is_a_controller(cluster):
    owner = owned_by("Job", "train")
    owner["ownerReferences"][0]["apiVersion"] = "batch.volcano.sh/v1alpha1"
    cluster.add_pod("train", EITHER, "old0", **owner)
    assert list(cluster.migrate()) == ["migrate-job", "migrate"]


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("status", {"conditions": [{"type": "Ready", "status": "Unknown"}]}, "it is not Ready"),
        ("spec", {"unschedulable": True}, "it is cordoned"),
        ("status", {"allocatable": {GPU: "1"}}, f"it advertises 1 of 2 {GPU}"),
        ("metadata", {"labels": {}}, "1 of its 2 nodes have joined the cluster"),
    ],
)
def test_the_new_pool_must_be_whole(cluster, part, change, message):
    cluster.nodes["new1"][part] |= change
    assert cluster.refusal().message == message


def test_a_smaller_slice_and_a_toleration_of_cordons_are_said_before_asking():
    cluster = Cluster(old=NEW, new=OLD)
    cluster.run("web", pod_spec({GPU: 1}, tolerations=[{"operator": "Exists"}]), "old0")
    assert list(cluster.migrate()) == ["migrate-smaller-slice", "migrate-may-return", "migrate"]
    assert "Mind ReplicaSet web: it has 3g.40gb, and may get 1g.10gb." in cluster.plans


def test_the_drain_stops_when_the_scheduler_cannot_place_a_new_pod(cluster):
    def replace_with_a_stuck_pod(evicted):
        cluster.objects.remove(evicted)
        stuck = cluster.add_pod("web", EITHER, "", **owned_by("ReplicaSet", "web"))
        stuck["status"] = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}

    cluster.run("web", EITHER, "old0", "old1")
    cluster.on_eviction = replace_with_a_stuck_pod
    assert list(cluster.migrate()) == ["migrate-unschedulable"]
    assert "evict old1" not in cluster.log


def test_a_pod_that_arrives_while_the_user_thinks_is_checked_too(cluster):
    found = cluster.migrate(agree=lambda plan: cluster.add_pod("notebook", EITHER, "old0"))
    assert list(found) == ["migrate-no-controller"]
    assert "evict old0" not in cluster.log


def test_a_slow_shutdown_is_named_and_no_budget_is_blamed(cluster):
    cluster.run("web", EITHER, "old0", "old1")
    cluster.budgets = [{"kind": "PodDisruptionBudget", "spec": {"selector": {}}}]
    cluster.on_eviction = lambda evicted: evicted["metadata"].update(deletionTimestamp="now")
    [finding] = cluster.migrate(timeout=0).values()
    assert finding.message == "evicted, but still shutting down: default/web-1-0"
    assert "evict old1" not in cluster.log


def test_a_cordon_that_gets_there_first_stays_its_owners(cluster):
    def cordon_meanwhile(plan):
        cluster.nodes["old0"]["metadata"]["resourceVersion"] = "2"
        cluster.nodes["old0"]["spec"]["unschedulable"] = True

    cluster.migrate(agree=cordon_meanwhile)
    cluster.pools = [OLD]
    cluster.migrate()
    assert cluster.cordoned() == ["old0"]


@pytest.mark.parametrize("marks", [{"ndforge/hold": "repair"}, {MARK: '{"format": 2}'}])
def test_a_hold_or_a_mark_of_another_format_keeps_its_cordon(cluster, marks):
    cluster.migrate()
    cluster.nodes["old1"]["metadata"]["annotations"] |= marks
    cluster.pools = [OLD]
    cluster.migrate()
    assert cluster.cordoned() == ["old1"]


def test_going_back_reopens_the_nodes_even_if_the_pods_are_yet_to_be_changed(cluster):
    cluster.migrate()
    cluster.run("web", pod_spec({GPU: 1}, "3g.40gb"), "new0")
    cluster.pools = [OLD]
    assert list(cluster.migrate()) == ["migrate-reopened", "migrate-toleration"]
    assert cluster.cordoned() == []


def test_a_missing_kubectl_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="az aks install-cli"):
        Kubectl()


def test_kubectl_runs_under_our_own_deadline(monkeypatch):
    def hang(command, *, timeout, **options):
        raise subprocess.TimeoutExpired(command, timeout)

    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(subprocess, "run", hang)
    with pytest.raises(NdforgeError, match="`kubectl get` gave no answer in 120 s"):
        Kubectl("lab").get("nodes")


@pytest.mark.parametrize(
    ("said", "refusal", "fix"),
    [
        ("Error from server (TooManyRequests): Cannot evict", Refusal.TOO_MANY_REQUESTS, "again"),
        ('Error from server (NotFound): pods "a" not found', Refusal.NOT_FOUND, "again"),
        ("Error from server (Conflict): the UID differs", Refusal.CONFLICT, "again"),
        (
            "Error from server: This pod has more than one PodDisruptionBudget",
            Refusal.SEVERAL_BUDGETS,
            "again",
        ),
        ("Error from server (Forbidden): no", Refusal.FORBIDDEN, "use a login"),
        ("Error from server (InternalError): etcd", Refusal.OTHER, "again"),
        ("The connection to the server was refused", None, "get-credentials"),
    ],
)
def test_kubectls_complaint_becomes_a_typed_refusal(monkeypatch, tmp_path, said, refusal, fix):
    (tmp_path / "kubectl").write_text(f"#!/bin/sh\necho 'Warning: x\n{said}' >&2\nexit 1\n")
    (tmp_path / "kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(KubectlError) as raised:
        Kubectl("lab").evict("default", "a", "uid", seconds=10)
    assert (raised.value.refusal, fix in raised.value.fix) == (refusal, True)
