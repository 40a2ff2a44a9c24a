"""What a deployment does to a running cluster, in an operator's words.

Each key declares what a change of the property that holds it does. A change of any other property
is never called safe. Nodes are counted as Azure has them, and not as the state does, because any
update of the scale set sends the config's count.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from ndforge.arm.properties import dig
from ndforge.changes import recorded
from ndforge.changes.aks_request import INSIDE
from ndforge.changes.loss import SCARCE, Resize, giving_back
from ndforge.changes.step import Step, is_known
from ndforge.machine.revocation import revoked
from ndforge.spec import ClusterSpec
from ndforge.spec.aks import AksPoolSpec, AksSpec
from ndforge.spec.on_change import (
    AKS_CLUSTER,
    AKS_POOL,
    ANY_RESOURCE,
    FIRST_BOOT,
    IMAGE,
    PROFILE,
    Effect,
    declared,
)
from ndforge.words import counted, listed


class Kind(IntEnum):
    """The gravest comes first."""

    LOSS = auto()
    OUTAGE = auto()
    UNKNOWN = auto()
    GROWTH = auto()
    REIMAGE = auto()
    SYNC = auto()
    NOTE = auto()  # the only kind that leaves a change safe


@dataclass(frozen=True, order=True)
class Impact:
    kind: Kind
    words: str


@dataclass(frozen=True)
class Live:
    """A pool and its head as Azure has them now."""

    nodes: int
    image: str
    deallocated: int = 0
    head_is_off: bool = False


FIRST_BOOT_KEYS = " or ".join(key for key, change in declared(ClusterSpec) if change is FIRST_BOOT)

# These properties carry the agent and its settings, so many keys reach a machine through them.
_CUSTOM_DATA = f"{PROFILE}.osProfile.customData"
_EXTENSIONS = f"{PROFILE}.extensionProfile"
_HEALTH_EXTENSION = f"{_EXTENSIONS}.extensions[0]"
_OUR_EXTENSION = f"{_EXTENSIONS}.extensions[1]"  # any after it are a tenant's, and stay as they are
_NODE_SETTINGS = f"{PROFILE}.userData"
_HEAD_SETTINGS = "userData"

_HARMLESS = (Effect.NOTHING, Effect.IN_PLACE, Effect.CHANGES_ACCESS)
_BY_AN_UPDATE = (
    *_HARMLESS,
    Effect.RESIZES,
    Effect.NEEDS_PAUSE,
    Effect.NEEDS_REIMAGE,
    Effect.RESTARTS_HEAD,
)
_LOST_WITH = {
    "StorageAccount": "all the data in it is lost",
    "BlobContainer": "all the data in it is lost",
    "FileShare": "every user's home is lost",
    "AmlFilesystem": "all the data on it is lost",
    "Disk": "all on it is lost, which on the head is Slurm's queue",
    "ResourceGroup": "everything in it is lost",
    "RoleAssignment": "its holder loses that right, and a new one takes up to 10 minutes",
    "PublicIPAddress": "the address is gone for good, and connections through it break",
    "PrivateEndpoint": "the machines lose their way to that storage",
    "RandomBytes": "machines with different munge keys cannot share a Slurm",
}
_NEEDS_SYNC = "needs `ndforge node sync`"
_NEEDS_REIMAGE = "needs a reimage (`ndforge node reimage`)"


def judge(steps: Sequence[Step], live: Mapping[str, Live]) -> list[Impact]:
    """`live` is by the pool's URN, and lacks a pool that could not be read."""
    head_is_off = any(each.head_is_off for each in live.values())
    head = next((step for step in steps if step.is_head), None)
    impacts: list[Impact] = []
    for step in steps:
        if step.is_pool:
            impacts += _on_pool(step, live.get(step.urn))
        elif step.is_aks_pool:
            impacts += _on_aks_pool(step)
        elif step.kind == AKS_CLUSTER and step.action == "create":
            impacts.append(Impact(Kind.GROWTH, "adds an AKS cluster, whose system nodes bill too"))
        elif step.is_head:
            impacts += _on_head(step, is_off=head_is_off)
        elif step.is_of_the_repair_loop:
            impacts += _on_repair_loop(step)
        elif step.is_head_extension:
            impacts += _on_head_extension(step, head, is_off=head_is_off)
        else:
            impacts += _on_other(step)
    return sorted(dict.fromkeys(impacts), key=lambda impact: impact.kind)


def render(impacts: Sequence[Impact]) -> str:
    is_safe = all(impact.kind is Kind.NOTE for impact in impacts)
    verdict = " safe. No machine is restarted, wiped, added or given back." if is_safe else ""
    return "\n".join([f"Impact:{verdict}", *(f"  - {impact.words}" for impact in impacts)])


def left_to_do(steps: Sequence[Step], live: Mapping[str, Live]) -> list[Impact]:
    return [each for each in judge(steps, live) if each.kind in (Kind.REIMAGE, Kind.SYNC)]


def machines_to_preview_again(steps: Sequence[Step]) -> list[str]:
    """The URNs of machines whose settings are unknown only because of harmless changes.

    A preview forgets every output of a resource that it updates, even for a tag. A preview that
    targets the machines alone keeps those outputs, and so knows the settings.
    """
    changing = [step for step in steps if step.action != "same"]
    machines = [step for step in changing if step.is_pool or step.is_head or step.is_head_extension]
    settings = (
        dig(step.new, _NODE_SETTINGS if step.is_pool else _HEAD_SETTINGS) for step in machines
    )
    others_are_harmless = all(_is_harmless(step) for step in changing if step not in machines)
    in_place = all(step.action == "update" or step.is_head_extension for step in machines)
    if others_are_harmless and in_place and not all(map(is_known, settings)):
        return [step.urn for step in machines]
    return []


def _on_pool(step: Step, live: Live | None) -> Iterator[Impact]:
    recorded, wanted = step.values("sku.capacity")
    if step.action == "same":
        if live and live.nodes != wanted:
            yield Impact(
                Kind.NOTE,
                f"Azure has {counted(live.nodes)} and the config says {wanted}. This run leaves "
                "that; --refresh, or the next change to the nodes, would not",
            )
        return
    if live is None and step.action != "create":
        yield Impact(
            Kind.UNKNOWN,
            "Azure's own count of the nodes could not be read, and may differ from the state's",
        )
    if step.action == "update":
        yield from _on_model(step, live)
    running = live.nodes if live else int(recorded or 0)
    if step.action != "delete" and not isinstance(wanted, int | float):
        yield Impact(Kind.UNKNOWN, "the number of nodes is not known until the deployment")
        wanted = running if step.action == "update" else 0
    yield from _on_count(Resize(running, int(wanted or 0), rebuilds=step.action != "update"))
    if live and live.deallocated and step.action == "update":
        yield Impact(
            Kind.NOTE,
            f"leaves {counted(live.deallocated)} deallocated, until `ndforge resume`",
        )


def _on_count(resize: Resize, aks_pool: str = "") -> Iterator[Impact]:
    if resize.lost:
        drains = f"drains the pool {aks_pool}, " if aks_pool else ""
        picks = "Azure picks which, busy or not, and " if resize.lost < resize.running else ""
        yield Impact(Kind.LOSS, f"{drains}{giving_back(resize.lost)}; {picks}{SCARCE}")
    if resize.added:
        where = f" to the pool {aks_pool}" if aks_pool else ""
        yield Impact(Kind.GROWTH, f"adds {counted(resize.added)}{where}, billed from the start")


def _on_model(step: Step, live: Live | None) -> Iterator[Impact]:
    """The upgrade mode is Manual, so none of this touches a running node by itself."""
    before, after = (_image(reference) for reference in step.values(IMAGE))
    before = live.image if live else before
    if not is_known(after):
        yield Impact(Kind.UNKNOWN, "the nodes' image is not known until the deployment")
    elif before.lower() != after.lower():
        yield Impact(
            Kind.REIMAGE,
            f"{_NEEDS_REIMAGE} to take the image from {before} to {after}; until then, nodes that "
            "are added differ from the rest. `ndforge image upgrade` tries canaries first",
        )
    for key, path in _declared_in(step, Effect.NEEDS_REIMAGE):
        if step.touches(path) and not path.startswith(IMAGE):
            yield Impact(Kind.REIMAGE, f"{_NEEDS_REIMAGE} for running nodes to get the new {key}")
    yield from _on_access(step)
    if step.touches(_NODE_SETTINGS):
        yield from _on_settings(step, _NODE_SETTINGS, "running nodes")
    elif step.touches(_CUSTOM_DATA):
        yield Impact(Kind.REIMAGE, f"{_NEEDS_REIMAGE} for running nodes to get the new boot steps")
    if step.touches(_EXTENSIONS):
        yield from _on_extensions(step)
    for key, path in _declared_in(step, Effect.NEEDS_PAUSE):
        if step.touches(path) and not (live and live.deallocated == live.nodes):
            words = f"needs `ndforge pause` first: Azure changes {key} only on deallocated nodes"
            yield Impact(Kind.OUTAGE, words)
    yield from _on_undeclared(step, IMAGE, _NODE_SETTINGS, _CUSTOM_DATA, _EXTENSIONS)


def _on_access(step: Step) -> Iterator[Impact]:
    settings = dig(step.new, _NODE_SETTINGS if step.is_pool else _HEAD_SETTINGS)
    if is_known(settings) and (who := revoked(*map(recorded.accounts, (step.old, step.new)))):
        yield Impact(Kind.NOTE, f"revokes a key or sudo of {listed(who)} on every machine")


def _on_extensions(step: Step) -> Iterator[Impact]:
    """The agent's extension only stages files, which a sync installs."""
    # Its secret makes the engine hide the whole list, so only the paths tell them apart.
    if step.touches(_HEALTH_EXTENSION):
        words = f"{_NEEDS_REIMAGE} for running nodes to get the changed extensions"
        yield Impact(Kind.REIMAGE, words)
    elif step.touches(_OUR_EXTENSION) and not step.touches(_NODE_SETTINGS):
        yield Impact(Kind.SYNC, f"{_NEEDS_SYNC} for running nodes to get the new agent or secrets")


def _on_settings(step: Step, path: str, machines: str) -> Iterator[Impact]:
    if not is_known(dig(step.new, path)):
        words = f"the settings of {machines} are not known yet; `up` ends with what they need"
        yield Impact(Kind.UNKNOWN, words)
        return
    before, after = map(recorded.manifest, step.values(path))
    if before is None or after is None:
        words = f"the settings of {machines} cannot be compared; see `ndforge status` afterwards"
        yield Impact(Kind.UNKNOWN, words)
        yield Impact(Kind.SYNC, f"{_NEEDS_SYNC} for {machines} to get the new agent and settings")
        return
    if before.first_boot != after.first_boot:
        words = f"{_NEEDS_REIMAGE} for {machines} to get the new {FIRST_BOOT_KEYS}"
        yield Impact(Kind.REIMAGE, words)
    parts = {"agent": before.agent != after.agent, "settings": before.files != after.files}
    if new := " and ".join(part for part, differs in parts.items() if differs):
        yield Impact(Kind.SYNC, f"{_NEEDS_SYNC} for {machines} to get the new {new}")


def _on_aks_pool(step: Step) -> Iterator[Impact]:
    """Preflight has held the config against Azure's own count already."""
    inside = INSIDE[step.kind]
    before, after = (int(count or 0) for count in step.values(f"{inside}count"))
    name = step.urn.rpartition("-")[2]
    if step.action == "create":
        words = f"adds the new pool {name} of {counted(after)}, billed from the start"
        yield Impact(Kind.GROWTH, words)
    else:
        yield from _on_count(Resize(before, after, rebuilds=step.action == "replace"), name)
    if step.action == "delete" and not before:
        verb = "forgets" if step.kind == "Deployment" else "deletes"
        yield Impact(Kind.NOTE, f"{verb} the empty pool {name}")
    elif step.action == "update":
        yield from _on_undeclared(step)


def _on_head(step: Step, *, is_off: bool) -> Iterator[Impact]:
    if step.action == "delete":
        yield Impact(Kind.LOSS, "deletes the head and its OS disk")
    elif step.action == "replace":
        words = "rebuilds the head and wipes its OS disk; nobody can log in or submit meanwhile"
        yield Impact(Kind.LOSS, words)
    elif step.action == "create":
        yield Impact(Kind.GROWTH, "adds the head, billed from the start")
    elif step.action == "update":
        if _has_effect(step, Effect.RESTARTS_HEAD) and not is_off:
            words = "restarts the head: logins and `srun` sessions end, and batch jobs go on"
            yield Impact(Kind.OUTAGE, words)
        yield from _on_access(step)
        if step.touches(_HEAD_SETTINGS):
            yield from _on_settings(step, _HEAD_SETTINGS, "the head")
        yield from _on_undeclared(step, _HEAD_SETTINGS)


def _on_head_extension(step: Step, head: Step | None, *, is_off: bool) -> Iterator[Impact]:
    """It carries the agent, and on a running head only stages files, which a sync installs."""
    if head and head.action in ("create", "replace"):
        return
    if is_off and step.action != "same":
        words = "needs `ndforge resume` first: Azure changes no extension of a stopped head"
        yield Impact(Kind.OUTAGE, words)
    brings_files = step.action == "create" or step.touches("protectedSettings")
    if brings_files and not (head and head.touches(_HEAD_SETTINGS)):
        yield Impact(Kind.SYNC, f"{_NEEDS_SYNC} for the head to get the new agent or secrets")
    yield from _on_other(step, "protectedSettings")


def _on_repair_loop(step: Step) -> Iterator[Impact]:
    """No job and no login depends on any of its parts."""
    if step.kind == "VirtualMachine" and step.action == "create":
        words = "adds the repair loop's VM, billed from the start; it repairs nodes without asking"
        yield Impact(Kind.GROWTH, words)
    elif step.kind == "VirtualMachine" and step.action in ("delete", "replace"):
        yield Impact(Kind.OUTAGE, f"{step.action}s the repair loop's VM, and with it its history")
    elif step.kind == "RoleDefinition" and step.action == "update":
        yield Impact(Kind.OUTAGE, "changes what the repair loop may do to nodes without asking")
    elif step.kind.startswith("VirtualMachine") and step.action == "update":
        yield Impact(Kind.NOTE, "restarts the repair loop, which goes on where it was")


def _on_other(step: Step, *judged: str) -> Iterator[Impact]:
    if step.action in ("delete", "replace"):
        loss = _LOST_WITH.get(step.kind, "whatever uses it may fail")
        yield Impact(Kind.OUTAGE, f"{step.action}s {step.label}: {loss}")
    elif step.action == "update":
        if _has_effect(step, Effect.CHANGES_ACCESS):
            yield Impact(Kind.NOTE, "changes who may connect; mind that you still can")
        yield from _on_undeclared(step, *judged)


def _declared_in(step: Step, *effects: Effect) -> list[tuple[str, str]]:
    """The keys with these effects that this step's resource holds, each with its path there."""
    kind, inside = (AKS_POOL, INSIDE[step.kind]) if step.is_aks_pool else (step.kind, "")
    return [
        (key, inside + change.path)
        for model in (ClusterSpec, AksSpec, AksPoolSpec)
        for key, change in declared(model, *effects)
        if change.path and change.resource in (kind, ANY_RESOURCE)
    ]


def _has_effect(step: Step, effect: Effect) -> bool:
    return any(step.touches(path) for _, path in _declared_in(step, effect))


def _is_harmless(step: Step) -> bool:
    harmless = (path for _, path in _declared_in(step, *_HARMLESS))
    return step.action == "update" and not step.beyond(*harmless)


def _on_undeclared(step: Step, *judged: str) -> Iterator[Impact]:
    """Name each changed property that no key declares, and that the caller has not judged."""
    if paths := step.beyond(*judged, *(path for _, path in _declared_in(step, *_BY_AN_UPDATE))):
        words = f"changes {', '.join(paths)} of {step.label}, with an effect that is not known"
        yield Impact(Kind.UNKNOWN, words)


def _image(reference: object) -> str:
    return str(dig(reference, "id") or dig(reference, "version") or reference)
