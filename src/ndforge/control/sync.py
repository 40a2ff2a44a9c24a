"""Bring running machines up to what was last deployed: the agent, the settings and the users."""

from collections.abc import Sequence

from ndforge.changes import staleness
from ndforge.changes.staleness import Manifests
from ndforge.control.cluster import Cluster
from ndforge.control.inventory import Head, Machine
from ndforge.control.probe import Reading, probe
from ndforge.errors import NdforgeError
from ndforge.machine.archive import agent_release
from ndforge.machine.manifest import Manifest
from ndforge.machine.sync import intended, order
from ndforge.operate.access.reply import Reply
from ndforge.words import listed
from ndforge_node.findings import Finding, Status

_SECONDS = 600
_DEPLOY = "run `ndforge up`, or your own program's `pulumi up`, and then this again"


def sync(cluster: Cluster, machines: Sequence[Machine]) -> list[Finding]:
    """A machine that is up to date is not touched."""
    manifests = Manifests.deployed(cluster.inventory)
    wanted = {each.name: _manifest_for(each, manifests) for each in machines}
    _refuse_undeployed_config(cluster, manifests.node)
    before = probe(cluster, machines, manifests.paths)
    stale = {
        name: parts
        for name, reading in before.items()
        if reading.reached and (parts := staleness.needs_sync(reading, wanted[name]))
    }
    replies: dict[str, Reply] = {}
    # The head first, as its setup makes a new user's home, which the nodes then find.
    for is_head in (True, False):
        if batch := [m for m in machines if m.name in stale and isinstance(m, Head) == is_head]:
            cluster.say(f"Updating {listed(batch)}")
            script, stdin = order(wanted[batch[0].name])
            replies |= cluster.ssh.each(batch, script, stdin=stdin, root=True, seconds=_SECONDS)
    after = before | probe(cluster, [m for m in machines if m.name in stale], manifests.paths)
    return [
        _outcome(name, stale.get(name, []), replies.get(name), reading, wanted[name])
        for name, reading in after.items()
    ]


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


def _refuse_undeployed_config(cluster: Cluster, deployed: Manifest | None) -> None:
    spec = cluster.stack and cluster.stack.spec
    if spec and deployed and intended(deployed, spec, cluster.names) != deployed:
        raise NdforgeError("the config has changes that are not deployed yet", fix=_DEPLOY)


def _outcome(
    name: str, was_stale: Sequence[str], reply: Reply | None, now: Reading, manifest: Manifest
) -> Finding:
    again = "then run `ndforge node sync` again"
    if not now.reached:
        fix = f"{now.fix or 'see `ndforge status`'}; {again}"
        return Finding("sync", Status.UNKNOWN, name, now.problem, fix)
    if still := staleness.needs_sync(now, manifest):
        stuck = [f"{f.subject}: {f.message}" for f in now.setup if f.status is Status.FAIL]
        cause = "; ".join(stuck) or (reply and reply.problem) or f"still stale: {', '.join(still)}"
        return Finding("sync", Status.FAIL, name, cause, f"correct that, {again}")
    message = f"updated: {', '.join(was_stale)}" if was_stale else "up to date"
    return Finding("sync", Status.PASS, name, message)
