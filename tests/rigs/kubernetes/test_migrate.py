"""`ndforge aks migrate` against the real API server and the real disruption controller."""

import json
import subprocess
from itertools import count

import pytest

from ndforge.cli.stacks import open_aks
from rigs.kubernetes.rig import HANG_GUARD
from support.builders import ndforge
from support.kube_objects import GPU, NC24, controller, node, owned_by, pod, pod_spec, pool
from support.outside import program

OLD, NEW = pool("gpu", "1g", 2), pool("gpu", "3g", 2)
EITHER = pod_spec({GPU: 1}, "1g.10gb", "3g.40gb", terminationGracePeriodSeconds=0)
READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
_SITES = count()


class Site:
    """A stack whose pool went from 1g to 3g, with both pools' nodes and a namespace."""

    def __init__(self, kube, folder, name):
        self.kube, self.name = kube, name
        self._stack_file = folder / f"Pulumi.{name}.yaml"
        (folder / "Pulumi.yaml").write_text("name: lab\nruntime: python\n")
        self.set_layout("3g")
        stack = str(open_aks(name).name)
        self.old, self.new = ([f"{name}-{age}-{i}" for i in range(2)] for age in ("old", "new"))
        self.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}},
            *(node(each, OLD, stack) for each in self.old),
            *(node(each, NEW, stack) for each in self.new),
        )

    def set_layout(self, mig):
        pools = {"gpu": {"size": NC24, "nodes": 2, "mig": mig}}
        config = {"ndforge:region": "eastus", "ndforge:pools": pools}
        self._stack_file.write_text(json.dumps({"config": config}))

    def kubectl(self, *arguments, **options):
        return self.kube.kubectl("-n", self.name, *arguments, **options).stdout

    def create(self, *items):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        return self.kubectl("create", "--validate=false", "-f", "-", "-o", "json", stdin=listed)

    def serve(self, spec, *hosts):
        made = self.create(
            controller("web-1", spec, kind="ReplicaSet", **owned_by("Deployment", "web"))
        )
        self._owner = owned_by("ReplicaSet", "web-1", json.loads(made)["metadata"]["uid"])
        for host in hosts:
            self.start(spec, host)

    def start(self, spec, host):
        self.create(pod(host, spec | {"nodeName": host}, labels={"app": "web"}, **self._owner))
        self.kubectl("patch", "pod", host, "--subresource=status", "-p", json.dumps(READY))

    def pods(self):
        return self.kubectl("get", "pods", "-o", "jsonpath={.items[*].metadata.name}").split()

    def marks(self):
        """The nodes that are cordoned, and those that have our annotation."""
        nodes = json.loads(self.kubectl("get", "nodes", *self.old, *self.new, "-o", "json"))[
            "items"
        ]
        cordoned = [n["metadata"]["name"] for n in nodes if n["spec"].get("unschedulable")]
        marked = [
            n["metadata"]["name"]
            for n in nodes
            if "ndforge/migrating" in n["metadata"].get("annotations", {})
        ]
        return cordoned, marked

    def await_budget(self, healthy):
        condition = f"--for=jsonpath={{.status.currentHealthy}}={healthy}"
        self.kubectl("wait", "pdb/web", condition, f"--timeout={HANG_GUARD - 10}s")

    def migrate(self, *options):
        done = ndforge("aks", "migrate", "-s", self.name, "--yes", "--json", *options)
        assert done.out, done.err
        return done.code, json.loads(done.out)["findings"]


@pytest.fixture
def site(kube, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(kube.kubeconfig))
    monkeypatch.setenv("KUBECACHEDIR", str(kube.kubeconfig.parent / "kubectl-cache"))
    made = Site(kube, tmp_path, f"move{next(_SITES)}")
    yield made
    made.kubectl("delete", "replicasets,pdb,pods", "--all", "--force", "--wait=false")
    kube.kubectl("delete", "nodes", *made.old, *made.new, "--wait=false")


@pytest.fixture
def disruption_controller(kube, tmp_path):
    command = [program("kube-controller-manager"), f"--kubeconfig={kube.kubeconfig}"]
    command += ["--controllers=disruption", "--leader-elect=false", "--secure-port=0"]
    with (tmp_path / "controller.log").open("w") as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    yield
    process.kill()
    process.wait()


def test_a_budget_stops_the_drain_and_a_rerun_goes_on_once_it_allows(disruption_controller, site):
    site.serve(EITHER, *site.old)
    site.kubectl("create", "pdb", "web", "--selector=app=web", "--min-available=1")
    site.await_budget(healthy=2)

    code, [blocked] = site.migrate("--timeout", "1s")
    assert (code, blocked["id"]) == (1, "migrate-budget")
    assert blocked["subject"] == f"PodDisruptionBudget {site.name}/web"
    assert blocked["message"].endswith(f"{site.name}/{site.old[1]}")
    assert site.pods() == [site.old[1]]
    assert site.marks() == (site.old, site.old)

    site.start(EITHER, site.new[0])
    site.await_budget(healthy=2)
    code, [done] = site.migrate()
    assert (code, done["id"]) == (0, "migrate")
    assert "ndforge:allowRebuild: true" in done["fix"]
    assert site.pods() == [site.new[0]]


def test_pods_that_tolerate_only_the_old_slice_are_refused_before_any_change(site):
    site.serve(pod_spec({GPU: 1}, "1g.10gb"), site.old[0])
    code, [refusal] = site.migrate()
    assert (code, refusal["id"]) == (1, "migrate-toleration")
    assert refusal["subject"] == f"Deployment {site.name}/web"
    assert 'value: "3g.40gb"' in refusal["fix"]
    assert (site.pods(), site.marks()) == ([site.old[0]], ([], []))


def test_going_back_lifts_our_cordon_and_not_the_one_that_replaced_it(site):
    assert site.migrate()[0] == 0
    site.kubectl("uncordon", site.old[1])
    site.kubectl("cordon", site.old[1])
    site.set_layout("1g")
    site.migrate()
    assert site.marks() == ([site.old[1]], [])


def test_a_cluster_without_the_stacks_nodes_is_named(site, tmp_path):
    (tmp_path / f"Pulumi.{site.name}.yaml").rename(tmp_path / "Pulumi.other.yaml")
    done = ndforge("aks", "migrate", "-s", "other", "--yes")
    assert done.code == 2
    assert "no node in the context rig has ndforge/stack=" in done.err
