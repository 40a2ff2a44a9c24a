"""Azure resource ids and types."""

import re
from dataclasses import dataclass, replace

_ID = re.compile(
    r"/?subscriptions/(?P<subscription>[^/\s]+)/resourcegroups/(?P<group>[^/\s]+)"
    r"/providers/(?P<namespace>[^/\s]+)(?P<path>(?:/[^/\s]+/[^/\s]+)+)/?",
    re.IGNORECASE,
)

SCALE_SET = "Microsoft.Compute/virtualMachineScaleSets"
VIRTUAL_MACHINE = "Microsoft.Compute/virtualMachines"
VIRTUAL_NETWORK = "Microsoft.Network/virtualNetworks"
NETWORK_INTERFACE = "Microsoft.Network/networkInterfaces"
IDENTITY = "Microsoft.ManagedIdentity/userAssignedIdentities"
PRIVATE_DNS_ZONE = "Microsoft.Network/privateDnsZones"
AKS_CLUSTER = "Microsoft.ContainerService/managedClusters"
AKS_POOL = f"{AKS_CLUSTER}/agentPools"
SUBNET = "Microsoft.Network/virtualNetworks/subnets"
BASTION = "Microsoft.Network/bastionHosts"
LUSTRE = "Microsoft.StorageCache/amlFilesystems"

EMPTY_TEMPLATE: dict[str, object] = {
    "$schema": "https://schema.management.azure.com/schemas/2019-04-01/deploymentTemplate.json#",
    "contentVersion": "1.0.0.0",
    "resources": [],
}


@dataclass(frozen=True)
class ResourceId:
    subscription: str
    group: str
    type: str  # such as Microsoft.Network/virtualNetworks/subnets
    names: tuple[str, ...]  # one for each level of the type

    @classmethod
    def parse(cls, text: str) -> "ResourceId":
        match = _ID.fullmatch(text.strip())
        if not match:
            raise ValueError(f"{text} is not a resource id")
        path = match["path"].split("/")[1:]
        resource_type = "/".join([match["namespace"], *path[0::2]])
        return cls(match["subscription"], match["group"], resource_type, tuple(path[1::2]))

    @classmethod
    def own(cls, group: str, resource_type: str, *names: str) -> "ResourceId":
        """A resource in whichever subscription the reader is signed in to."""
        return cls("", group, resource_type, names)

    def within(self, subscription: str) -> "ResourceId":
        return replace(self, subscription=self.subscription or subscription)

    @property
    def parent(self) -> "ResourceId":
        return replace(self, type=self.type.rpartition("/")[0], names=self.names[:-1])

    @property
    def name(self) -> str:
        return self.names[-1]

    def __str__(self) -> str:
        namespace, *levels = self.type.split("/")
        path = "/".join(f"{level}/{name}" for level, name in zip(levels, self.names, strict=True))
        group = f"/subscriptions/{self.subscription}/resourceGroups/{self.group}"
        return f"{group}/providers/{namespace}/{path}"
