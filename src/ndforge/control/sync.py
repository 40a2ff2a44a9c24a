"""Bring running machines up to what was last deployed: the agent, the settings and the users."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ndforge.arm.machines import Head, Machine
from ndforge.control import staleness
from ndforge.control.cluster import Cluster
from ndforge.control.ports import Failure, Order
from ndforge.control.probe import Reading, probe
from ndforge.control.staleness import Manifests
from ndforge.errors import NdforgeError
from ndforge.machine import extension
from ndforge.machine.archive import agent_release
from ndforge.machine.manifest import Manifest
from ndforge.machine.sync import order
from ndforge.spec import ClusterSpec
from ndforge.words import listed
from ndforge_node.findings import Finding, Status

_DEPLOY = "run `ndforge up`, or your own program's `pulumi up`, and then this again"


@dataclass(frozen=True)
class Install(Order):
    manifest: Manifest
    seconds = 1200

    @property
    def script(self) -> str:
        return self._order[0]

    @property
    def stdin(self) -> bytes:
        return self._order[1]

    @cached_property
    def _order(self) -> tuple[str, bytes]:
        return order(self.manifest)


@dataclass(frozen=True)
class WriteSecrets(Order):
    """If they have changed, this leaves the machine marked as stale."""

    extension_script: str = field(repr=False)
    script = "sh -e"

    @property
    def stdin(self) -> bytes:
        return extension.secrets_part(self.extension_script)


def sync(
    cluster: Cluster,
    machines: Sequence[Machine],
    configured: ClusterSpec | None = None,
    extension_script: str | None = None,
) -> list[Finding]:
    """Update the machines that are stale. It refuses while `configured` is not what is deployed.

    Azure gives the head its secrets at once, but a node only when it is made or reimaged. So the
    nodes get theirs from their `extension_script`, which only the stack's state has.
    """
    manifests = Manifests.deployed(cluster.inventory)
    wanted = {each.name: _manifest_for(each, manifests) for each in machines}
    if configured and manifests.after_up(configured, cluster.names) != manifests:
        raise NdforgeError("the config has changes that are not deployed yet", fix=_DEPLOY)
    nodes = [each for each in machines if not isinstance(each, Head)]
    unwritten = cluster.ask_each(nodes, WriteSecrets(extension_script)) if extension_script else {}
    before = probe(cluster, machines, manifests.paths)
    stale = {
        name: parts
        for name, reading in before.items()
        if reading.reached and (parts := staleness.needs_sync(reading, wanted[name]))
    }
    failures: dict[str, Failure | None] = {}
    # The head goes first, as its setup makes a new user's home, which the nodes then find.
    for is_head in (True, False):
        if batch := [m for m in machines if m.name in stale and isinstance(m, Head) == is_head]:
            cluster.say(f"Updating {listed(batch)}")
            failures |= cluster.ask_each(batch, Install(wanted[batch[0].name]))
    after = before | probe(cluster, [m for m in machines if m.name in stale], manifests.paths)
    findings = [
        _outcome(name, stale.get(name, []), failures.get(name), reading, wanted[name])
        for name, reading in after.items()
    ]
    for name in (node.name for node in nodes if after[node.name].reached):
        if failure := unwritten.get(name):
            findings.append(
                Finding("sync-secrets", Status.FAIL, name, failure.problem, failure.fix)
            )
        elif wanted[name].has_secrets and not extension_script:
            message, fix = "its secrets are left as they were", "name the stack, or reimage it"
            findings.append(Finding("sync-secrets", Status.WARN, name, message, fix))
    return findings


def _manifest_for(machine: Machine, manifests: Manifests) -> Manifest:
    manifest = manifests.head if isinstance(machine, Head) else manifests.node
    if manifest is None:
        raise NdforgeError(f"Azure has no record of the settings of {machine.name}", fix=_DEPLOY)
    # An agent of another release might not understand these settings.
    if manifest.agent != agent_release():
        raise NdforgeError(
            "the cluster was last deployed with another release of ndforge than this one",
            fix=f"use that release; or, to move to this one, {_DEPLOY}",
        )
    return manifest


def _outcome(
    name: str, was_stale: Sequence[str], failure: Failure | None, now: Reading, manifest: Manifest
) -> Finding:
    again = "then run `ndforge node sync` again"
    if now.failure:
        fix = f"{now.failure.fix or 'see `ndforge status`'}; {again}"
        return Finding("sync", Status.UNKNOWN, name, now.failure.problem, fix)
    if still := staleness.needs_sync(now, manifest):
        stuck = [f"{f.subject}: {f.message}" for f in now.setup if f.status is Status.FAIL]
        causes = [*stuck, failure.problem] if failure else stuck
        cause = "; ".join(causes) or f"still stale: {', '.join(still)}"
        return Finding("sync", Status.FAIL, name, cause, f"correct that, {again}")
    message = f"updated: {', '.join(was_stale)}" if was_stale else "up to date"
    return Finding("sync", Status.PASS, name, message)
