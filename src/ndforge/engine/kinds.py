"""How the azure-native provider names and addresses each kind of resource."""

import re
from dataclasses import dataclass
from string import Formatter

from ndforge.arm.properties import Properties

_GROUP = "/subscriptions/{subscriptionId}/resourceGroups/{resourceGroupName}"
_ACCOUNT = "Storage/storageAccounts/{accountName}"
_AKS = "ContainerService/managedClusters/{resourceName}"
_DNS_ZONE = "Network/privateDnsZones/{privateZoneName}"
_ENDPOINT = "Network/privateEndpoints/{privateEndpointName}"
_NETWORK = "Network/virtualNetworks/{virtualNetworkName}"
_SECURITY_GROUP = "Network/networkSecurityGroups/{networkSecurityGroupName}"
_VM = "Compute/virtualMachines/{vmName}"


@dataclass(frozen=True)
class ResourceKind:
    """Changing an input in `path`, the id's template, or in `force_new` replaces the resource."""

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


def _in_group(path: str, *force_new: str) -> ResourceKind:
    return ResourceKind(f"{_GROUP}/providers/Microsoft.{path}", force_new)


# Only the kinds that `kind_of` would get wrong. `force_new` is as in the provider's source.
_KINDS = {
    "ResourceGroup": ResourceKind(_GROUP, ("location",)),
    "Resource": ResourceKind(
        f"{_GROUP}/providers/{{resourceProviderNamespace}}/{{parentResourcePath}}"
        "/{resourceType}/{resourceName}"
    ),
    "VirtualMachine": _in_group(_VM),
    "VirtualMachineExtension": _in_group(_VM + "/extensions/{vmExtensionName}"),
    "VirtualMachineScaleSet": _in_group("Compute/virtualMachineScaleSets/{vmScaleSetName}"),
    "ManagedCluster": _in_group(_AKS, "location", "dnsPrefix", "nodeResourceGroup"),
    "AgentPool": _in_group(_AKS + "/agentPools/{agentPoolName}", "vmSize", "gpuInstanceProfile"),
    "VirtualNetwork": _in_group(_NETWORK, "location"),
    "Subnet": _in_group(_NETWORK + "/subnets/{subnetName}"),
    "SecurityRule": _in_group(_SECURITY_GROUP + "/securityRules/{securityRuleName}"),
    "PublicIPAddress": _in_group("Network/publicIPAddresses/{publicIpAddressName}", "location"),
    "PrivateEndpoint": _in_group(_ENDPOINT, "subnet"),
    "PrivateDnsZoneGroup": _in_group(_ENDPOINT + "/privateDnsZoneGroups/{privateDnsZoneGroupName}"),
    "PrivateZone": _in_group(_DNS_ZONE),
    "VirtualNetworkLink": _in_group(_DNS_ZONE + "/virtualNetworkLinks/{virtualNetworkLinkName}"),
    "StorageAccount": _in_group(_ACCOUNT, "location"),
    "BlobServiceProperties": _in_group(_ACCOUNT + "/blobServices/{blobServicesName}"),
    "BlobContainer": _in_group(_ACCOUNT + "/blobServices/default/containers/{containerName}"),
    "FileShare": _in_group(_ACCOUNT + "/fileServices/default/shares/{shareName}"),
    "AmlFilesystem": _in_group("StorageCache/amlFilesystems/{amlFilesystemName}", "location"),
    "UserAssignedIdentity": _in_group("ManagedIdentity/userAssignedIdentities/{resourceName}"),
    "RoleDefinition": ResourceKind(
        "{scope}/providers/Microsoft.Authorization/roleDefinitions/{roleDefinitionId}"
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
    return _KINDS.get(name) or _in_group(f"{namespace}/{camel}s/{{{camel}Name}}")
