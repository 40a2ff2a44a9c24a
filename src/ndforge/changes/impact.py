"""What a deployment does to a running cluster, in an operator's words.

A change is safe only if it is on a list of harmless ones. Nodes are counted as Azure has them, and
not as the state does: any update of the scale set sends the config's count.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from ndforge.arm.properties import dig
from ndforge.changes.aks_request import INSIDE
from ndforge.changes.loss import SCARCE, giving_back
from ndforge.engine.steps import Step, is_known
from ndforge.errors import NdforgeError
from ndforge.machine.manifest import Manifest
from ndforge.words import counted


class Kind(IntEnum):
    """From the gravest."""

    LOSS = auto()
    OUTAGE = auto()
    UNKNOWN = auto()
    GROWTH = auto()
    REIMAGE = auto()
    SYNC = auto()
    NOTE = auto()  # the only kind that leaves a change safe


@dataclass(frozen=True, order=True)
class Effect:
    kind: Kind
    words: str


@dataclass(frozen=True)
class Live:
    """A pool and its head as Azure has them now."""

    nodes: int
    image: str
    deallocated: int = 0
    head_is_off: bool = False
    unfinished: str | None = None  # a command that was cut off


_PROFILE = "virtualMachineProfile"
_IMAGE = f"{_PROFILE}.storageProfile.imageReference"
_CUSTOM_DATA = f"{_PROFILE}.osProfile.customData"
_SPOT_PRICE = f"{_PROFILE}.billingProfile"
_NODE_SETTINGS = f"{_PROFILE}.userData"
_HEAD_SETTINGS = "userData"
_ON_A_FRESH_DISK = {
    f"{_PROFILE}.storageProfile.osDisk.diskSizeGB": "the new osDiskGb",
    f"{_PROFILE}.osProfile.linuxConfiguration.ssh": "the new sshPublicKey",
    f"{_PROFILE}.extensionProfile": "the changed extensions",
}
# By kind of resource: what may change, besides tags, with no effect on a running job.
_HARMLESS = {
    "FileShare": ("shareQuota",),
    "NetworkSecurityGroup": ("securityRules",),
    # The program sends only the system pool, as it runs.
    "ManagedCluster": ("apiServerAccessProfile", "agentPoolProfiles"),
}
_WITHOUT = {
    "StorageAccount": "all the data in it is lost",
    "BlobContainer": "all the data in it is lost",
    "FileShare": "every user's home is lost",
    "Disk": "all on it is lost, which on the head is Slurm's queue",
    "ResourceGroup": "everything in it is lost",
    "RoleAssignment": "the machines lose that right, and a new one takes up to 10 minutes",
    "PublicIPAddress": "the address is gone for good, and connections through it break",
    "PrivateEndpoint": "the machines lose their way to that storage",
    "RandomBytes": "machines with different munge keys cannot share a Slurm",
}
_SYNC = "needs `ndforge node sync`"
_REIMAGE = "needs a reimage (`ndforge node reimage`)"


def judge(steps: Sequence[Step], live: Mapping[str, Live]) -> list[Effect]:
    """`live` is by the pool's URN, and lacks a pool that could not be read."""
    head_is_off = any(each.head_is_off for each in live.values())
    is_head_new = any(step.is_head and step.action in ("create", "replace") for step in steps)
    effects: list[Effect] = []
    for step in steps:
        if step.is_pool:
            effects += _on_pool(step, live.get(step.urn))
        elif step.is_aks_pool:
            effects += _on_aks_pool(step)
        elif step.kind == "ManagedCluster" and step.action == "create":
            effects.append(Effect(Kind.GROWTH, "adds an AKS cluster, whose system nodes bill too"))
        elif step.is_head:
            effects += _on_head(step, is_off=head_is_off)
        elif not (step.belongs_to_head and step.kind == "VirtualMachineExtension"):
            effects += _on_other(step)
        elif not is_head_new:
            effects += _on_head_extension(step, is_off=head_is_off)
    return sorted(dict.fromkeys(effects), key=lambda effect: effect.kind)


def render(effects: Sequence[Effect]) -> str:
    is_safe = all(effect.kind is Kind.NOTE for effect in effects)
    verdict = " safe. No machine is restarted, wiped, added or given back." if is_safe else ""
    return "\n".join([f"Impact:{verdict}", *(f"  - {effect.words}" for effect in effects)])


def left_to_do(steps: Sequence[Step], live: Mapping[str, Live]) -> list[Effect]:
    return [each for each in judge(steps, live) if each.kind in (Kind.REIMAGE, Kind.SYNC)]


def worth_a_second_look(steps: Sequence[Step]) -> list[str]:
    """The URNs of machines whose settings are unknown only because of harmless changes.

    A preview forgets every output of a resource that it updates, be it for a tag. One that is
    aimed at the machines alone keeps those outputs, and so knows the settings.
    """
    changing = [step for step in steps if step.action != "same"]
    machines = [step for step in changing if step.is_pool or step.is_head]
    settings = (
        dig(step.new, _NODE_SETTINGS if step.is_pool else _HEAD_SETTINGS) for step in machines
    )
    others_are_harmless = all(_is_harmless(step) for step in changing if step not in machines)
    in_place = all(step.action == "update" for step in machines)
    if others_are_harmless and in_place and not all(map(is_known, settings)):
        return [step.urn for step in machines]
    return []


def _on_pool(step: Step, live: Live | None) -> Iterator[Effect]:
    recorded, wanted = step.values("sku.capacity")
    if step.action == "same":
        if live and live.nodes != wanted:
            yield Effect(
                Kind.NOTE,
                f"Azure has {counted(live.nodes)} and the config says {wanted}. This run leaves "
                "that; --refresh, or the next change to the nodes, would not",
            )
        return
    if live is None and step.action != "create":
        yield Effect(
            Kind.UNKNOWN,
            "Azure's own count of the nodes could not be read, and may differ from the state's",
        )
    running = live.nodes if live else int(recorded or 0)
    if step.action == "update":
        yield from _on_model(step, live)
    elif running:
        yield Effect(Kind.LOSS, f"{giving_back(running)}; {SCARCE}")
        running = 0
    if step.action == "delete":
        return
    if not isinstance(wanted, int | float):
        yield Effect(Kind.UNKNOWN, "the number of nodes is not known until the deployment")
    elif wanted < running:
        loss = giving_back(running - int(wanted))
        yield Effect(Kind.LOSS, f"{loss}; Azure picks which, busy or not, and {SCARCE}")
    elif wanted > running:
        yield Effect(Kind.GROWTH, f"adds {counted(int(wanted) - running)}, billed from the start")
    if live and live.deallocated and step.action == "update":
        yield Effect(
            Kind.NOTE,
            f"leaves {counted(live.deallocated)} deallocated, until `ndforge resume`",
        )


def _on_model(step: Step, live: Live | None) -> Iterator[Effect]:
    """The upgrade mode is Manual, so none of this touches a running node by itself."""
    if live and live.unfinished:
        words = f"undoes part of `{live.unfinished}`, which has not finished: run that again first"
        yield Effect(Kind.UNKNOWN, words)
    before, after = (_image(reference) for reference in step.values(_IMAGE))
    before = live.image if live else before
    if not is_known(after):
        yield Effect(Kind.UNKNOWN, "the nodes' image is not known until the deployment")
    elif before.lower() != after.lower():
        yield Effect(
            Kind.REIMAGE,
            f"{_REIMAGE} to take the image from {before} to {after}; until then, nodes that are "
            "added differ from the rest. `ndforge image upgrade` tries canaries first",
        )
    for path, what in _ON_A_FRESH_DISK.items():
        if step.touches(path):
            yield Effect(Kind.REIMAGE, f"{_REIMAGE} for running nodes to get {what}")
    if step.touches(_NODE_SETTINGS):
        yield from _on_settings(step, _NODE_SETTINGS, "running nodes")
    elif step.touches(_CUSTOM_DATA):
        yield Effect(Kind.REIMAGE, f"{_REIMAGE} for running nodes to get the new boot steps")
    if step.touches(_SPOT_PRICE) and not (live and live.deallocated == live.nodes):
        words = "needs `ndforge pause` first: Azure changes a Spot price only on deallocated nodes"
        yield Effect(Kind.OUTAGE, words)
    judged = ("tags", "sku.capacity", _IMAGE, _NODE_SETTINGS, _CUSTOM_DATA, _SPOT_PRICE)
    yield from _not_judged(step, *judged, *_ON_A_FRESH_DISK)


def _on_settings(step: Step, path: str, machines: str) -> Iterator[Effect]:
    if not is_known(dig(step.new, path)):
        words = f"the settings of {machines} are not known yet; `up` ends with what they need"
        yield Effect(Kind.UNKNOWN, words)
        return
    before, after = map(_manifest, step.values(path))
    if before is None or after is None:
        words = f"the settings of {machines} cannot be compared; see `ndforge status` afterwards"
        yield Effect(Kind.UNKNOWN, words)
        yield Effect(Kind.SYNC, f"{_SYNC} for {machines} to get the new agent and settings")
        return
    if before.first_boot != after.first_boot:
        words = f"{_REIMAGE} for {machines} to get the new cloudInit or scratchPath"
        yield Effect(Kind.REIMAGE, words)
    parts = {"agent": before.agent != after.agent, "settings": before.files != after.files}
    if new := " and ".join(part for part, differs in parts.items() if differs):
        yield Effect(Kind.SYNC, f"{_SYNC} for {machines} to get the new {new}")


def _on_aks_pool(step: Step) -> Iterator[Effect]:
    """Preflight has held the config against Azure's own count already."""
    inside = INSIDE[step.kind]
    before, after = (int(count or 0) for count in step.values(f"{inside}count"))
    name = step.urn.rpartition("-")[2]
    lost = before if step.action == "replace" else before - after
    if step.action == "create":
        yield Effect(
            Kind.GROWTH, f"adds the new pool {name} of {counted(after)}, billed from the start"
        )
    elif lost > 0:
        yield Effect(Kind.LOSS, f"drains the pool {name}, {giving_back(lost)}; {SCARCE}")
    elif lost < 0:
        yield Effect(
            Kind.GROWTH, f"adds {counted(-lost)} to the pool {name}, billed from the start"
        )
    elif step.action == "delete":
        yield Effect(
            Kind.NOTE,
            f"{'forgets' if step.kind == 'Deployment' else 'deletes'} the empty pool {name}",
        )
    if step.action == "update":
        harmless = ("count", "tags", "nodeLabels", "upgradeSettings")
        yield from _not_judged(step, *(inside + key for key in harmless))


def _on_head(step: Step, *, is_off: bool) -> Iterator[Effect]:
    if step.action == "delete":
        yield Effect(Kind.LOSS, "deletes the head and its OS disk")
    elif step.action == "replace":
        words = "rebuilds the head and wipes its OS disk; nobody can log in or submit meanwhile"
        yield Effect(Kind.LOSS, words)
    elif step.action == "create":
        yield Effect(Kind.GROWTH, "adds the head, billed from the start")
    elif step.action == "update":
        if step.touches("hardwareProfile") and not is_off:
            words = "restarts the head: logins and `srun` sessions end, and batch jobs go on"
            yield Effect(Kind.OUTAGE, words)
        if step.touches(_HEAD_SETTINGS):
            yield from _on_settings(step, _HEAD_SETTINGS, "the head")
        yield from _not_judged(step, "tags", "hardwareProfile", _HEAD_SETTINGS)


def _on_head_extension(step: Step, *, is_off: bool) -> Iterator[Effect]:
    if is_off and step.action != "same":
        words = "needs `ndforge resume` first: Azure changes no extension of a stopped head"
        yield Effect(Kind.OUTAGE, words)
    yield from _on_other(step)


def _on_other(step: Step) -> Iterator[Effect]:
    if step.action in ("delete", "replace"):
        without = _WITHOUT.get(step.kind, "whatever uses it may fail")
        yield Effect(Kind.OUTAGE, f"{step.action}s {step.label}: {without}")
    elif step.action == "update":
        if step.touches("securityRules") or step.touches("apiServerAccessProfile"):
            yield Effect(Kind.NOTE, "changes who may connect; mind that you still can")
        yield from _not_judged(step, "tags", *_HARMLESS.get(step.kind, ()))


def _is_harmless(step: Step) -> bool:
    return step.action == "update" and not step.beyond("tags", *_HARMLESS.get(step.kind, ()))


def _not_judged(step: Step, *judged: str) -> Iterator[Effect]:
    if paths := step.beyond(*judged):
        words = f"changes {', '.join(paths)} of {step.label}, with an effect that is not known"
        yield Effect(Kind.UNKNOWN, words)


def _image(reference: object) -> str:
    return str(dig(reference, "id") or dig(reference, "version") or reference)


def _manifest(user_data: object) -> Manifest | None:
    """None for a cluster from before manifests, or for user data that is not ours."""
    try:
        return Manifest.decode(user_data) if isinstance(user_data, str) else None
    except NdforgeError:
        return None
