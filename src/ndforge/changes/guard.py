"""Compare the config with what is running, so that no GPU is given back by surprise.

A shrink is a plain update to Pulumi, and the provider plans an update even for a field that Azure
cannot change. So both are caught here, against Azure's own view and not against the state.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ndforge.arm.properties import Properties, dig
from ndforge.catalogue.images import MarketplaceImage
from ndforge.changes.loss import SCARCE, capacity, giving_back
from ndforge.spec import HeadSpec, PoolSpec, SiteSpec
from ndforge.spec.site_values import AZURE_FILES
from ndforge_node.findings import Finding, Status

_PROFILE = "virtualMachineProfile"
_IMAGE = f"{_PROFILE}.storageProfile.imageReference"
SUBNET_PATH = (
    f"{_PROFILE}.networkProfile.networkInterfaceConfigurations[0].ipConfigurations[0].subnet.id"
)
_SITE_TAG = "ndforge-site"


@dataclass(frozen=True)
class Fixed:
    """A property that Azure settles at creation, and the config key that sets it."""

    key: str
    path: str
    wanted: str | None
    default: str | None = None

    def change_from(self, live: Properties) -> str | None:
        running = dig(live, self.path) or self.default
        if str(running).strip().lower() == str(self.wanted).lower():
            return None
        return f"{self.key} changes from {_brief(running)} to {_brief(self.wanted)}"


def fixed_in_pool(spec: PoolSpec) -> list[Fixed]:
    image = spec.node_image
    listed = image if isinstance(image, MarketplaceImage) else None
    return [
        Fixed("size", "sku.name", spec.size),
        Fixed("zone", "zones[0]", spec.zone),
        Fixed("adminUsername", f"{_PROFILE}.osProfile.adminUsername", spec.admin_username),
        Fixed("spot", f"{_PROFILE}.priority", "Spot" if spec.spot else "Regular", "Regular"),
        Fixed(
            "spotEviction", f"{_PROFILE}.evictionPolicy", spec.spot_eviction if spec.spot else None
        ),
        Fixed("image", f"{_IMAGE}.publisher", listed.publisher if listed else None),
        Fixed("image", f"{_IMAGE}.offer", listed.offer if listed else None),
        Fixed("image", f"{_IMAGE}.sku", listed.sku if listed else None),
        Fixed("imagePlan", "plan.name", listed.sku if listed and spec.image_plan else None),
        *_fixed_in_site(spec),
    ]


def fixed_in_head(spec: HeadSpec) -> list[Fixed]:
    key_path = "osProfile.linuxConfiguration.ssh.publicKeys[0].keyData"
    size = version = None
    if isinstance(spec, SiteSpec) and spec.runs_slurm:
        size, version = spec.size, spec.slurm_version
    return [
        Fixed("adminUsername", "osProfile.adminUsername", spec.admin_username),
        Fixed("sshPublicKey", key_path, spec.ssh_public_key),
        *_fixed_in_site(spec),
        # The controller must describe the nodes' GPUs, and be no older than their Slurm.
        Fixed("size", "tags.ndforge-node-size", size),
        Fixed("slurmVersion", "tags.ndforge-slurm-version", version),
    ]


def _fixed_in_site(spec: HeadSpec | PoolSpec) -> list[Fixed]:
    """A machine learns these on its first boot, and all machines must agree on them."""
    chosen = dict.fromkeys(["scheduler", "home"], "none")
    if isinstance(spec, SiteSpec):
        chosen = {"scheduler": spec.scheduler, "home": spec.home_kind}
    return [
        Fixed(key, f"tags.ndforge-{key}", None if value == "none" else value)
        for key, value in chosen.items()
    ]


def as_tags(fixed: list[Fixed]) -> dict[str, str]:
    """Those that Azure has no property for are recorded in the machine's tags."""
    tagged = (each for each in fixed if each.path.startswith("tags."))
    return {each.path.removeprefix("tags."): each.wanted for each in tagged if each.wanted}


def site_tag(spec: PoolSpec) -> dict[str, str]:
    """A digest of the users and Lustre mounts, by which the next `up` sees that they change."""
    if not (isinstance(spec, SiteSpec) and (spec.users or spec.lustre)):
        return {}
    content = spec.model_dump_json(include={"users", "lustre"})
    return {_SITE_TAG: hashlib.sha256(content.encode()).hexdigest()[:12]}


def changes(fixed: list[Fixed], live: Properties | None) -> list[str]:
    found = (field.change_from(live) for field in fixed) if live else ()
    return [change for change in found if change]


def judge_pool(spec: PoolSpec, live: Properties | None, name: str) -> Iterator[Finding]:
    for key, value, loss in [
        ("allowRebuild", spec.allow_rebuild or None, "replace every node"),
        ("allowShrinkTo", spec.allow_shrink_to, f"shrink to {spec.allow_shrink_to} nodes"),
    ]:
        if value is not None:
            message = f"{key} is set, so `up` may {loss} without asking"
            yield Finding("guard-open", Status.WARN, name, message, "remove it after this change")
    if not live:
        return
    running = capacity(live)
    yield from judge_move(name, {"region": (live.get("location"), spec.region)})
    if rebuild := changes(fixed_in_pool(spec), live):
        loss = f"{giving_back(running)}; {SCARCE}"
        yield _rebuild(name, rebuild, loss, allowed=spec.allow_rebuild)
    yield from _judge_site(spec, live, name)
    if spec.nodes < running:
        message = (
            f"Azure has {running} nodes and the config says {spec.nodes}: this shrink "
            f"{giving_back(running - spec.nodes)}; {SCARCE}"
        )
        if spec.allow_shrink_to is not None and spec.allow_shrink_to <= spec.nodes:
            yield Finding("shrink", Status.WARN, name, message)
        else:
            fix = (
                f"to keep them, set ndforge:nodes to {running} (the count drifts when the scale "
                "set is resized outside Pulumi); to shrink, "
                f"run `ndforge resize {spec.nodes}`, which takes idle nodes, or "
                f"set ndforge:allowShrinkTo: {spec.nodes}"
            )
            yield Finding("shrink", Status.FAIL, name, message, fix)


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


def judge_move(name: str, places: Mapping[str, tuple[str | None, str]]) -> Iterator[Finding]:
    """`places` gives each key's running and wanted value. No setting allows these changes."""
    for key, (running, wanted) in places.items():
        if running and running.replace(" ", "").lower() != wanted.lower():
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
