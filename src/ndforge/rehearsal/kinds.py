"""How the azure-native provider names and addresses each kind of resource."""

import re
from dataclasses import dataclass
from string import Formatter

from ndforge.arm.properties import Properties

_GROUP = "/subscriptions/{subscriptionId}/resourceGroups/{resourceGroupName}"
_NETWORK = f"{_GROUP}/providers/Microsoft.Network"
_ACCOUNT = f"{_GROUP}/providers/Microsoft.Storage/storageAccounts/{{accountName}}"
_BLOBS = f"{_ACCOUNT}/blobServices"


@dataclass(frozen=True)
class ResourceKind:
    """`path` is the id, with inputs in braces. Changing one, or a `force_new` input, replaces."""

    path: str
    force_new: tuple[str, ...] = ()

    @property
    def path_inputs(self) -> list[str]:
        fields = (field for _, field, _, _ in Formatter().parse(self.path))
        return [field for field in fields if field and field != "subscriptionId"]

    @property
    def name_input(self) -> str:
        return self.path_inputs[-1]

    def id_of(self, inputs: Properties, subscription: str) -> str:
        given = {"parentResourcePath": "", **inputs, "subscriptionId": subscription}
        return self.path.format_map(given).replace("//", "/")


def _top_level(resource_type: str, name_input: str, *force_new: str) -> ResourceKind:
    return ResourceKind(f"{_GROUP}/providers/Microsoft.{resource_type}/{{{name_input}}}", force_new)


# Only the kinds that `kind_of` would get wrong. `force_new` is as in the provider's source.
_KINDS = {
    "ResourceGroup": ResourceKind(_GROUP, ("location",)),
    "Resource": ResourceKind(
        f"{_GROUP}/providers/{{resourceProviderNamespace}}/{{parentResourcePath}}"
        "/{resourceType}/{resourceName}"
    ),
    "VirtualMachine": _top_level("Compute/virtualMachines", "vmName"),
    "VirtualMachineScaleSet": _top_level("Compute/virtualMachineScaleSets", "vmScaleSetName"),
    "ManagedCluster": _top_level(
        "ContainerService/managedClusters",
        "resourceName",
        "location",
        "dnsPrefix",
        "nodeResourceGroup",
    ),
    "AgentPool": _top_level(
        "ContainerService/managedClusters/{resourceName}/agentPools",
        "agentPoolName",
        "vmSize",
        "gpuInstanceProfile",
    ),
    "VirtualNetwork": _top_level("Network/virtualNetworks", "virtualNetworkName", "location"),
    "PublicIPAddress": _top_level("Network/publicIPAddresses", "publicIpAddressName", "location"),
    "PrivateEndpoint": _top_level("Network/privateEndpoints", "privateEndpointName", "subnet"),
    "PrivateZone": _top_level("Network/privateDnsZones", "privateZoneName"),
    "StorageAccount": _top_level("Storage/storageAccounts", "accountName", "location"),
    "UserAssignedIdentity": _top_level("ManagedIdentity/userAssignedIdentities", "resourceName"),
    "Subnet": ResourceKind(
        f"{_NETWORK}/virtualNetworks/{{virtualNetworkName}}/subnets/{{subnetName}}"
    ),
    "SecurityRule": ResourceKind(
        f"{_NETWORK}/networkSecurityGroups/{{networkSecurityGroupName}}"
        "/securityRules/{securityRuleName}"
    ),
    "PrivateDnsZoneGroup": ResourceKind(
        f"{_NETWORK}/privateEndpoints/{{privateEndpointName}}"
        "/privateDnsZoneGroups/{privateDnsZoneGroupName}"
    ),
    "VirtualNetworkLink": ResourceKind(
        f"{_NETWORK}/privateDnsZones/{{privateZoneName}}"
        "/virtualNetworkLinks/{virtualNetworkLinkName}"
    ),
    "BlobServiceProperties": ResourceKind(f"{_BLOBS}/{{blobServicesName}}"),
    "BlobContainer": ResourceKind(f"{_BLOBS}/default/containers/{{containerName}}"),
    "FileShare": ResourceKind(f"{_ACCOUNT}/fileServices/default/shares/{{shareName}}"),
    "VirtualMachineExtension": _top_level(
        "Compute/virtualMachines/{vmName}/extensions", "vmExtensionName"
    ),
    "RoleAssignment": ResourceKind(
        "{scope}/providers/Microsoft.Authorization/roleAssignments/{roleAssignmentName}",
        ("principalId",),
    ),
}


def kind_of(token: str) -> ResourceKind:
    """The kind for a resource's type or for its `get` function. Most follow one pattern."""
    _, module, member = token.split(":")
    name = re.sub("^get", "", member)
    camel = name[0].lower() + name[1:]
    namespace = module.partition("/")[0].capitalize()
    return _KINDS.get(name) or _top_level(f"{namespace}/{camel}s", f"{camel}Name")
