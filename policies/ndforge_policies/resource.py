"""A resource's inputs, read field by field so that one unknown value hides no other."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from ndforge.arm.properties import dig
from ndforge.placement import UNKNOWN, Unknown


class Kind(StrEnum):
    SCALE_SET = "compute:VirtualMachineScaleSet"
    VIRTUAL_MACHINE = "compute:VirtualMachine"
    VIRTUAL_NETWORK = "network:VirtualNetwork"
    NETWORK_INTERFACE = "network:NetworkInterface"
    SECURITY_GROUP = "network:NetworkSecurityGroup"
    SECURITY_RULE = "network:SecurityRule"
    AKS_CLUSTER = "containerservice:ManagedCluster"
    AGENT_POOL = "containerservice:AgentPool"


# The input that holds each kind's name in Azure.
NAME_INPUTS: dict[str, str] = {
    Kind.SCALE_SET: "vmScaleSetName",
    Kind.VIRTUAL_MACHINE: "vmName",
    Kind.VIRTUAL_NETWORK: "virtualNetworkName",
    Kind.NETWORK_INTERFACE: "networkInterfaceName",
    Kind.SECURITY_GROUP: "networkSecurityGroupName",
    Kind.SECURITY_RULE: "securityRuleName",
    Kind.AKS_CLUSTER: "resourceName",
    Kind.AGENT_POOL: "agentPoolName",
}


@dataclass(frozen=True)
class Resource:
    kind: str
    urn: str
    name: str
    inputs: Mapping[str, Any]

    def get(self, path: str, default: Any = None) -> Any:
        """The value at a dotted path: `default` if it is absent, UNKNOWN if any step is."""
        return field(self.inputs, path, default)

    @property
    def tags(self) -> Mapping[str, Any] | Unknown:
        """The tags by lower-case name, because Azure ignores the case of a tag's name."""
        if self.kind == Kind.SECURITY_RULE:  # it has no tags, so its description can stand for one
            name, _, value = str(self.get("description", "")).partition(":")
            return UNKNOWN if self.get("description") is UNKNOWN else {name.strip().lower(): value}
        tags: object = self.get("tags", {})
        if tags is UNKNOWN:
            return UNKNOWN
        return {key.lower(): value for key, value in tags.items()} if isinstance(tags, dict) else {}

    def tag(self, name: str) -> Any:
        tags = self.tags
        return UNKNOWN if tags is UNKNOWN else tags.get(name)

    def waiver(self, tag: str) -> str | Unknown:
        """The text of a tag that relaxes a rule, or "" if the resource lacks it.

        Tags that are unknown as a whole waive nothing, or they would hide every violation.
        """
        value = None if self.tags is UNKNOWN else self.tag(tag)
        return UNKNOWN if value is UNKNOWN else str(value or "").strip()

    def may_have_id(self, resource_id: str) -> bool:
        """Whether the id could be of this resource, or of one inside it."""

        def pattern(path: str) -> str:
            value = self.get(path, UNKNOWN)
            return "[^/]+" if value is UNKNOWN else re.escape(str(value))

        group, name = pattern("resourceGroupName"), pattern(NAME_INPUTS[self.kind])
        path = f"/resourceGroups/{group}/providers/[^/]+/{self.kind.partition(':')[2]}s/{name}(/|$)"
        return re.search(path, resource_id, re.IGNORECASE) is not None


def field(inputs: Any, path: str, default: Any = None) -> Any:
    value = inputs
    for step in path.split("."):
        if value is UNKNOWN or value is None:
            break
        value = UNKNOWN if _is_half_known(value, step) else dig(value, step)
    return default if value is None else value


def listed(value: Any) -> list[Any]:
    """The items of a list. Anything else that is there, UNKNOWN too, counts as one item."""
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]


def _is_half_known(value: Any, step: str) -> bool:
    """A generic resource's `properties` may be unknown as a whole, beside its known fields."""
    return isinstance(value, dict) and step not in value and value.get("properties") is UNKNOWN
