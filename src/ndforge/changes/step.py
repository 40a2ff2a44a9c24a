"""What Pulumi plans or does to each resource, as plain facts."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ndforge.arm.properties import Properties, dig

Action = Literal["same", "create", "update", "replace", "delete"]

_UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"  # fixed by Pulumi's protocol


@dataclass(frozen=True)
class Step:
    action: Action
    urn: str
    old: Properties = field(default_factory=dict)  # the inputs, as the state has them
    new: Properties = field(default_factory=dict)
    paths: tuple[str, ...] = ()  # of the inputs that differ

    @property
    def kind(self) -> str:
        return self.urn.split("::")[2].rpartition(":")[2]

    @property
    def label(self) -> str:
        return f"{self.kind} {self.urn.rpartition('::')[2]}"

    @property
    def is_pool(self) -> bool:
        return self.kind == "VirtualMachineScaleSet" and "ndforge:index:GpuPool$" in self.urn

    @property
    def is_aks_pool(self) -> bool:
        return "ndforge:index:AksGpuPools$" in self.urn

    @property
    def is_head(self) -> bool:
        return self.kind == "VirtualMachine" and "ndforge:index:HeadNode$" in self.urn

    @property
    def is_head_extension(self) -> bool:
        return self.kind == "VirtualMachineExtension" and "ndforge:index:HeadNode$" in self.urn

    @property
    def is_of_the_repair_loop(self) -> bool:
        return "ndforge:index:RepairLoop$" in self.urn

    def values(self, path: str) -> tuple[Any, Any]:
        return dig(self.old, path), dig(self.new, path)

    def touches(self, prefix: str) -> bool:
        return any(_is_within(path, prefix) for path in self.paths)

    def beyond(self, *prefixes: str) -> list[str]:
        """The other paths that change. A provider that names none may be changing anything."""
        paths = self.paths or (() if self.old == self.new else ("its inputs",))
        return [path for path in paths if not any(_is_within(path, each) for each in prefixes)]


def is_known(value: object) -> bool:
    """A preview has a marker for what is not known yet, and an object for a secret."""
    return value != _UNKNOWN and not isinstance(value, dict)


def _is_within(path: str, prefix: str) -> bool:
    return path == prefix or path.startswith((f"{prefix}.", f"{prefix}["))
