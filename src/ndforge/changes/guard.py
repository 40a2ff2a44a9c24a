"""Compare the config with what is running, so that no GPU is given back by surprise.

A shrink is a plain update to Pulumi, and the provider plans an update even for a field that Azure
cannot change. So both are caught here, against Azure's own view and not against the state.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from pydantic.alias_generators import to_snake

from ndforge.arm.properties import Properties, dig
from ndforge.changes.loss import SCARCE, Resize, capacity, giving_back, judge_shrink, open_guard
from ndforge.spec import BaseSpec, ClusterSpec, HeadSpec, PoolSpec, SiteSpec
from ndforge.spec.on_change import HEAD, NODES, PROFILE, Effect, declared
from ndforge.spec.site_values import AZURE_FILES
from ndforge_node.findings import Finding, Status

SUBNET_PATH = (
    f"{PROFILE}.networkProfile.networkInterfaceConfigurations[0].ipConfigurations[0].subnet.id"
)
_SITE_TAG = "ndforge-site"


@dataclass(frozen=True)
class Setting:
    """A property of an Azure resource, the config key that sets it, and the config's value."""

    key: str
    path: str
    wanted: str | None
    azure_default: str | None

    def change_from(self, live: Properties) -> str | None:
        running = dig(live, self.path) or self.azure_default
        if isinstance(running, float):  # Pulumi gives every number as a float
            running = int(running)
        if str(running).strip().lower() == str(self.wanted).lower():
            return None
        return f"{self.key} changes from {_brief(running)} to {_brief(self.wanted)}"


def settings(spec: BaseSpec, resource: str, effect: Effect) -> list[Setting]:
    """The properties of this kind of resource whose keys declare this effect.

    A spec that lacks a key wants its property unset: a plain pool has no scheduler, for example.
    """
    found = []
    for key, change in declared(ClusterSpec, effect):
        if change.resource == resource and change.value:
            value = change.value(spec) if hasattr(spec, to_snake(key)) else None
            wanted = None if value is None else str(value)
            found.append(Setting(key, change.path, wanted, change.azure_default))
    return found


def fixed_in_pool(spec: PoolSpec) -> list[Setting]:
    return settings(spec, NODES, Effect.REBUILDS_NODES)


def fixed_in_head(spec: HeadSpec) -> list[Setting]:
    return settings(spec, HEAD, Effect.REBUILDS_HEAD)


def as_tags(fixed: list[Setting]) -> dict[str, str]:
    """The tags that record the settings for which Azure has no property."""
    tagged = (each for each in fixed if each.path.startswith("tags."))
    return {each.path.removeprefix("tags."): each.wanted for each in tagged if each.wanted}


def site_tag(spec: PoolSpec) -> dict[str, str]:
    """A digest of the users and Lustre mounts, by which the next `up` sees that they change."""
    if not (isinstance(spec, SiteSpec) and (spec.users or spec.lustre)):
        return {}
    # Running scale sets hold a digest of exactly this text.
    users = [asdict(user.account) for user in spec.users]
    content = json.dumps({"users": users, "lustre": spec.lustre}, separators=(",", ":"))
    return {_SITE_TAG: hashlib.sha256(content.encode()).hexdigest()[:12]}


def changes(fixed: list[Setting], live: Properties | None) -> list[str]:
    found = (field.change_from(live) for field in fixed) if live else ()
    return [change for change in found if change]


def judge_pool(spec: PoolSpec, live: Properties | None, name: str) -> Iterator[Finding]:
    running = capacity(live)
    if spec.allow_rebuild:
        yield open_guard(name, "allowRebuild", "replace every node")
    if live:
        yield from judge_move(spec, NODES, live, name)
        if rebuild := changes(fixed_in_pool(spec), live):
            loss = f"{giving_back(running)}; {SCARCE}"
            yield _rebuild(name, rebuild, loss, allowed=spec.allow_rebuild)
        yield from _judge_site(spec, live, name)
    fix = (
        f"to keep them, set ndforge:nodes to {running} (the count drifts when the scale set is "
        f"resized outside Pulumi); to shrink, run `ndforge resize {spec.nodes}`, which takes idle "
        f"nodes, or set ndforge:allowShrinkTo: {spec.nodes}"
    )
    yield from judge_shrink(name, Resize(running, spec.nodes), spec.allow_shrink_to, fix)


def _judge_site(spec: PoolSpec, live: Properties, name: str) -> Iterator[Finding]:
    if site_tag(spec).get(_SITE_TAG) != dig(live, f"tags.{_SITE_TAG}"):
        message = "users or lustre changes, which running machines do not follow by themselves"
        fix = "after `up`, run `ndforge node sync`"
        yield Finding("new-machines-only", Status.WARN, name, message, fix)
    keeps_share = isinstance(spec, SiteSpec) and spec.has_home_share
    if dig(live, "tags.ndforge-home") == AZURE_FILES and not keeps_share:
        message = "this would delete the share that holds every user's home"
        fix = (
            f"set ndforge:home: {AZURE_FILES}; to be rid of the share, see `destroy` in the manual"
        )
        yield Finding("home-in-use", Status.FAIL, name, message, fix)


def judge_head(spec: HeadSpec, live: Properties | None, name: str) -> Iterator[Finding]:
    if rebuild := changes(fixed_in_head(spec), live):
        loss = "replaces the head node and wipes its disk"
        yield _rebuild(name, rebuild, loss, allowed=spec.allow_rebuild)


def judge_move(
    spec: BaseSpec, resource: str, live: Properties | None, name: str
) -> Iterator[Finding]:
    """No setting allows these changes."""
    for setting in settings(spec, resource, Effect.CANNOT_MOVE):
        key, running, wanted = setting.key, dig(live, setting.path), str(setting.wanted)
        if running and running.replace(" ", "").lower() != wanted.lower():  # as in "East US"
            yield Finding(
                "move",
                Status.FAIL,
                name,
                f"{key} changes from {running} to {wanted}, and a running cluster cannot move",
                "undo the change; or, to give the nodes back and rebuild, run `ndforge destroy` "
                "(it keeps the storage) and then `up`",
            )


def _rebuild(name: str, reasons: list[str], loss: str, *, allowed: bool) -> Finding:
    message = f"{'; '.join(reasons)}. Azure cannot do that in place: a rebuild {loss}"
    if allowed:
        return Finding("rebuild", Status.WARN, name, message)
    fix = "undo the change, or set ndforge:allowRebuild: true"
    return Finding("rebuild", Status.FAIL, name, message, fix)


def _brief(value: object) -> str:
    text = "none" if value is None else str(value).strip()
    return text if len(text) <= 40 else f"...{text[-16:]}"
