"""What is allowed, but worth knowing before a deployment. Judged without asking Azure."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from ipaddress import IPv4Network
from typing import TYPE_CHECKING

from ndforge import addresses, placement
from ndforge.preflight.plan import Vms
from ndforge_node.findings import Finding, Status

KEPT_SECRET = frozenset(
    {"checkpointHook", "cloudInit", "environment", "metricsRemoteWrite", "notifyCommand"}
)

if TYPE_CHECKING:
    from ndforge.spec import ClusterSpec


def judge_fabric(nodes: Vms, node_limit: int = placement.NODE_LIMIT) -> Iterator[Finding]:
    """Only warnings: quota is the same whether or not the nodes make one fabric."""
    fabric = placement.one_fabric(nodes.size, nodes.size, nodes.count, None, node_limit)
    yield from (replace(finding, status=Status.WARN) for finding in placement.judge(fabric))
    if nodes.count > 1 and not placement.has_rdma(nodes.size):
        message = "it has no InfiniBand, so the nodes talk over Ethernet"
        yield _note("no-rdma", nodes.size, message, "for one job across nodes, use an `r` size")


def judge_spec(spec: "ClusterSpec") -> Iterator[Finding]:
    yield from judge_fabric(Vms(spec.size, spec.nodes), spec.node_limit)
    if spec.hardware.experimental:
        why = (
            "Azure's way to join racks into one fabric is not in the Pulumi provider yet"
            if spec.hardware.documented
            else "Azure does not document it, so its hardware is inferred from its name"
        )
        fix = "run an all-reduce across all nodes before you rely on them"
        yield _note("experimental-size", spec.size, f"experimental: {why}", fix)
    for key in sorted(spec.secret_keys - KEPT_SECRET):
        message = "it is set as a secret, but Azure and Pulumi's state must hold it in the clear"
        fix = f"keep secrets to {', '.join(sorted(KEPT_SECRET))}"
        yield _note("secret-shown", f"ndforge:{key}", message, fix)
    if not spec.assigns_roles and spec.assign_roles is None:
        yield _note(
            "roles-not-assigned",
            "ndforge:assignRoles",
            "you bring the identity or the storage, so no role is assigned",
            "have the identity granted Storage Blob Data Contributor on the checkpoints container "
            "and Storage Blob Data Reader on the data container, then set assignRoles: false; or "
            "set it to true",
        )
    if spec.subnet_id and not (spec.storage_account_id or spec.blob_dns_zone_id):
        yield _note(
            "storage-dns",
            "ndforge:blobDnsZoneId",
            "the nodes reach the storage only if your DNS resolves its private endpoint",
            "unless a policy registers it, give your privatelink.blob.core.windows.net zone's id",
        )


def judge_examples(
    has_example_key: bool, ranges_key: str, ranges: Iterable[IPv4Network], *, is_real: bool
) -> Iterator[Finding]:
    """A new cluster that nobody can reach is good only for a rehearsal."""
    status, fix = Status.FAIL if is_real else Status.WARN, "set your own before you deploy"
    if has_example_key:
        message = "this is the example key, and nobody can log in with it"
        yield Finding("example-key", status, "ndforge:sshPublicKey", message, fix)
    if is_real and (examples := [str(each) for each in ranges if addresses.is_example(each)]):
        message = f"{examples[0]} is an example, and nobody has that address"
        yield Finding("example-address", status, f"ndforge:{ranges_key}", message, fix)


def _note(finding_id: str, subject: str, message: str, fix: str) -> Finding:
    return Finding(finding_id, Status.WARN, subject, message, fix)
