"""What a change of a config key does to a running cluster.

Each field of a spec declares this in its annotation. The guard, the impact, `status` and the
manual's tables all read those declarations, and keep no list of keys themselves.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

# Kinds of Pulumi resource, and paths within the scale set.
ANY_RESOURCE = "*"
NODES = "VirtualMachineScaleSet"
HEAD = "VirtualMachine"
AKS_CLUSTER = "ManagedCluster"
AKS_POOL = "AgentPool"
PROFILE = "virtualMachineProfile"
IMAGE = f"{PROFILE}.storageProfile.imageReference"


class Effect(Enum):
    """The gravest comes first. Each value is the manual's wording."""

    CANNOT_MOVE = "is refused"
    REBUILDS_NODES = "rebuilds the nodes"
    REBUILDS_HEAD = "rebuilds the head"
    NEW_POOL = "makes a new pool"
    RESIZES = "grows or shrinks"
    NEEDS_PAUSE = "needs a pause"
    RESTARTS_HEAD = "restarts the head"
    NEEDS_REIMAGE = "needs a reimage"
    NEEDS_SYNC = "needs a sync"
    CHANGES_THE_LOOP = "adds, restarts or removes the repair loop"
    REPLACES_PARTS = "replaces roles or DNS records"
    CHANGES_ACCESS = "changes who may connect"
    IN_PLACE = "in place"
    NOTHING = "nothing"


@dataclass(frozen=True)
class OnChange:
    """One effect of changing a key. A key may have several."""

    effect: Effect
    # The kind of resource and the property that hold the key, if one property does.
    resource: str = ""
    path: str = ""
    # Gives the property's value for a spec. Only with this is the config compared with Azure.
    value: Callable[[Any], object] | None = None
    azure_default: str | None = None  # what it means when Azure leaves the property out
    when: str = ""  # for the manual, if the effect has a condition


NOTHING = OnChange(Effect.NOTHING)
IN_TAGS = OnChange(Effect.IN_PLACE, ANY_RESOURCE, "tags")
CANNOT_MOVE = OnChange(Effect.CANNOT_MOVE)
REPLACES_PARTS = OnChange(Effect.REPLACES_PARTS)
CHANGES_THE_LOOP = OnChange(Effect.CHANGES_THE_LOOP)
NEW_POOL = OnChange(Effect.NEW_POOL)
NEEDS_SYNC = OnChange(Effect.NEEDS_SYNC)
# Only a node's first boot reads such a key, and the manifest holds one digest of them all.
FIRST_BOOT = OnChange(Effect.NEEDS_REIMAGE)


def rebuilds_nodes(
    path: str, value: Callable[[Any], object], *, azure_default: str | None = None
) -> OnChange:
    """For a property that Azure settles at creation. Where it has none, we use one of `tags.`."""
    return OnChange(Effect.REBUILDS_NODES, NODES, path, value, azure_default)


def rebuilds_head(path: str, value: Callable[[Any], object], *, when: str = "") -> OnChange:
    return OnChange(Effect.REBUILDS_HEAD, HEAD, path, value, when=when)


def needs_reimage(
    path: str, value: Callable[[Any], object] | None = None, *, when: str = ""
) -> OnChange:
    return OnChange(Effect.NEEDS_REIMAGE, NODES, path, value, when=when)


def declared(model: type[BaseModel], *effects: Effect) -> Iterator[tuple[str, OnChange]]:
    """Each config key with each of its declarations, or only those with one of `effects`."""
    for name, field in model.model_fields.items():
        for each in field.metadata:
            if isinstance(each, OnChange) and each.effect in (effects or Effect):
                yield to_camel(name), each
