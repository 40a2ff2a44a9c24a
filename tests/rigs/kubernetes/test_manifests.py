"""Every manifest, for each kind of pool and for AMD, as a real API server takes it."""

import json

import pytest

from aks.test_manifests import POOLS, spec_with
from ndforge.aks.manifests import Options, example_pods, for_cluster, render

# `on` is a truth value in kubectl's YAML, unless it is quoted.
SPEC = spec_with(POOLS | {"on": POOLS["small"]})
OPTIONS = Options(namespace="validated")
APPLY = ("apply", "--validate=strict", "--filename=-")


def test_everything_applies_at_once_with_no_warning(kube):
    documents = for_cluster(SPEC, OPTIONS)
    applied = kube.kubectl(*APPLY, "--warnings-as-errors", stdin=render(documents))
    assert applied.stdout.count(" created\n") == len(documents)
    # No controller runs here, so the pods that it would create are tried in its place.
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": each["metadata"], "spec": template["spec"]}
        for each in (document.content for document in documents)
        if (template := each.get("spec", {}).get("template"))
    ]
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": pods})
    assert kube.kubectl(*APPLY, "--dry-run=server", stdin=listed).stdout.count("created") == 9


@pytest.mark.parametrize(
    ("level", "refused"), [("privileged", []), ("restricted", ["train", "amd"])]
)
def test_only_fabric_examples_need_more_than_a_restricted_namespace(kube, level, refused):
    name, labels = f"examples-{level}", {"pod-security.kubernetes.io/enforce": level}
    kube.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
    )
    documents = example_pods(SPEC, OPTIONS)
    applied = kube.kubectl(
        *APPLY, "--dry-run=server", f"--namespace={name}", stdin=render(documents), check=False
    )
    assert applied.stdout.count("created") == len(documents) - len(refused), applied.stderr
    for key, complaint in zip(refused, applied.stderr.splitlines(), strict=True):
        assert f"example-{key}-whole" in complaint
        assert 'container "gate"' not in complaint
