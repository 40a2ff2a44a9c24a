"""What Azure is documented to refuse, with its error codes.

These lists come from Azure's documentation, and on purpose share nothing with the checks in
`preflight` that they put to the test.
"""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from ipaddress import ip_network
from itertools import combinations, product
from typing import Any

from ndforge import catalogue
from ndforge.arm import ids
from ndforge.arm.properties import Properties, dig
from ndforge.preflight.facts import fold
from ndforge.rehearsal.market import ZONES, Market, is_spot, size_of, usage_in, usage_of
from ndforge.rehearsal.state import Resources, State, children

# The status with which Azure reports that an operation failed after it had been accepted.
ACCEPTED = 200
LUSTRE_LIMIT = 4  # filesystems in a region

_PROFILE = "virtualMachineProfile"
_NAME_RULES = {
    "Microsoft.Resources/resourceGroups": (r"[-\w.()]{0,89}[-\w()]", "InvalidResourceGroup"),
    "Microsoft.Storage/storageAccounts": (r"[a-z0-9]{3,24}", "AccountNameInvalid"),
    ids.IDENTITY: (r"[^\W_][-\w]{2,127}", "BadRequest"),
    "Microsoft.Authorization/roleAssignments": (r"[-0-9a-fA-F]{36}", "InvalidRoleAssignmentId"),
    ids.SCALE_SET: (r"[^\W_]([-\w.]{0,62}\w)?", "InvalidParameter"),
    ids.VIRTUAL_MACHINE: (r"[^\W_]([-\w.]{0,62}\w)?", "InvalidParameter"),
}
_OTHER_NAMES = (r"[^\W_]([-\w.]{0,78}\w)?", "InvalidResourceName")
_IMMUTABLE = {
    ids.LUSTRE: ["location", "zones", "sku", "storageCapacityTiB", "filesystemSubnet"],
    ids.SCALE_SET: [
        "location",
        "zones",
        "plan",
        "orchestrationMode",
        "platformFaultDomainCount",
        f"{_PROFILE}.priority",
        f"{_PROFILE}.evictionPolicy",
        f"{_PROFILE}.osProfile.adminUsername",
        f"{_PROFILE}.osProfile.computerNamePrefix",
        f"{_PROFILE}.storageProfile.imageReference.publisher",
        f"{_PROFILE}.storageProfile.imageReference.offer",
        f"{_PROFILE}.storageProfile.osDisk.managedDisk.storageAccountType",
    ],
    ids.VIRTUAL_MACHINE: [
        "location",
        "zones",
        "osProfile.adminUsername",
        "osProfile.linuxConfiguration.ssh",
        "storageProfile.imageReference",
    ],
}
_IN_USE = {
    ids.SUBNET: "InUseSubnetCannotBeDeleted",
    "Microsoft.Compute/disks": "OperationNotAllowed",
    "Microsoft.Network/natGateways": "CannotDeleteNatGatewayAssociatedToSubnet",
    "Microsoft.Network/networkInterfaces": "NicInUse",
    "Microsoft.Network/networkSecurityGroups": "InUseNetworkSecurityGroupCannotBeDeleted",
    "Microsoft.Network/publicIPAddresses": "PublicIPAddressCannotBeDeleted",
}
_QUOTA_LABELS = {"cores": "Total Regional Cores", "lowPriorityCores": "LowPriorityCores"}
_CUSTOM_DATA_BYTES = 65_535
_SCRIPT_CHARACTERS = 256 * 1024  # of base64


class RefusalError(Exception):
    def __init__(
        self, status: int, code: str, message: str, retry_after: int | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retry_after = retry_after


def references(value: Any) -> Iterator[str]:
    """The lower-case ids of the resources that some properties point to."""
    if isinstance(value, str) and re.match(r"(?i)/subscriptions/[^/]+/resourcegroups/", value):
        yield value.lower()
    elif isinstance(value, Mapping):
        yield from references([*value.keys(), *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from references(item)


def check_put(new: Properties, resources: Resources, market: Market) -> None:
    key = new["id"].lower()
    pattern, code = _NAME_RULES.get(new["type"], _OTHER_NAMES)
    if not re.fullmatch(pattern, new["name"]):
        raise RefusalError(400, code, f"{new['name']} is not a valid name for a {new['type']}.")
    if new["type"].startswith("Microsoft.Authorization/") and not market.scenario.may_assign_roles:
        raise RefusalError(403, "AuthorizationFailed", f"The client may not write {new['type']}.")
    for target in references(dict(new)):
        if target not in resources and not f"{target}/".startswith(f"{key}/"):
            message = f"Resource {target} referenced by resource {new['id']} was not found."
            raise RefusalError(400, "InvalidResourceReference", message)
    for rule in new.get("securityRules") or ():
        ranges = [ip_network(r, strict=False) for r in rule.get("sourceAddressPrefixes") or ()]
        if any(one.overlaps(other) for one, other in combinations(ranges, 2)):
            message = f"Security rule {rule.get('name')} has overlapping address prefixes."
            raise RefusalError(400, "OverlappingSubnetsNotPermittedInSecurityRule", message)
    if new.get("enabledProtocols") == "NFS":
        account = resources[key.partition("/fileservices/")[0]]
        if account.get("kind") != "FileStorage" or not 100 <= new.get("shareQuota", 0) <= 102_400:
            message = "An NFS share needs a FileStorage account, and 100 to 102400 GiB."
            raise RefusalError(400, "InvalidHeaderValue", message)
    for rule in dig(new, "networkRuleSet.ipRules") or ():
        if rule["iPAddressOrRange"].endswith(("/31", "/32")):
            raise RefusalError(400, "NetworkAclsValidationFailure", "Give single addresses bare.")
    if new["type"] == ids.LUSTRE and key not in resources:
        scenario = market.scenario
        if new["location"] in scenario.without_lustre or scenario.lustre_in_use >= LUSTRE_LIMIT:
            raise RefusalError(409, "OperationNotAllowed", "No filesystem can be made here.")
    _check_custom_scripts(new, resources)
    old = resources.get(key)
    check_unchanged(_IMMUTABLE.get(new["type"], ()), old, new)
    if new["type"] == ids.VIRTUAL_MACHINE and dig(new, "osProfile.customData"):
        check_unchanged(["osProfile.customData"], old, new)
    if new["type"] in (ids.SCALE_SET, ids.VIRTUAL_MACHINE):
        _check_machines(new, old)
        version = dig(new.get(_PROFILE, new), "storageProfile.imageReference.version")
        if version in market.scenario.missing_images:
            message = f"The platform image of version {version} is not available."
            raise RefusalError(404, "PlatformImageNotFound", message)
        check_allocation(new, old, resources, market)


def check_extension(resource_id: str, state: State) -> None:
    """Azure neither changes nor deletes an extension of a VM that is off."""
    vm_id, is_extension, _ = resource_id.lower().partition("/extensions/")
    if is_extension and any(vm.power != "running" for vm in state.machines_of(vm_id)):
        message = "Cannot modify extensions in the VM when the VM is not running."
        raise RefusalError(409, "OperationNotAllowed", message)


def check_unchanged(
    paths: Iterable[str], old: Properties | None, new: Properties, status: int = 409
) -> None:
    for path in paths:
        if old and dig(old, path) != dig(new, path):
            message = f"Changing property '{path}' is not allowed."
            raise RefusalError(status, "PropertyChangeNotAllowed", message)


def check_delete(doomed: Resources, resources: Resources) -> None:
    for key, user in resources.items():
        for target in references(dict(user)) if key not in doomed else ():
            if target in doomed and doomed[target]["type"] in _IN_USE:
                message = f"{doomed[target]['id']} is in use by {user['id']}."
                raise RefusalError(400, _IN_USE[doomed[target]["type"]], message)


def _check_custom_scripts(new: Properties, resources: Resources) -> None:
    extensions = dig(new, f"{_PROFILE}.extensionProfile.extensions") or ()
    if new["type"] == f"{ids.VIRTUAL_MACHINE}/extensions":
        vm_id = new["id"].rsplit("/", 2)[0]
        extensions = children(vm_id, "extensions", resources | {new["id"].lower(): dict(new)})
    # A stored extension's `type` is its resource type, so only the publisher identifies it.
    scripts = [each for each in extensions if each.get("publisher") == "Microsoft.Azure.Extensions"]
    if len(scripts) > 1:
        message = "Multiple VMExtensions per handler not supported for OS type 'Linux'."
        raise RefusalError(400, "BadRequest", message)
    for extension, settings in product(scripts, ("settings", "protectedSettings")):
        if len(dig(extension, f"{settings}.script") or "") > _SCRIPT_CHARACTERS:
            message = f"A script must be at most {_SCRIPT_CHARACTERS} characters of base64."
            raise RefusalError(400, "InvalidParameter", message)


def _check_machines(new: Properties, old: Properties | None) -> None:
    profile = new.get(_PROFILE, new)
    if len(base64.b64decode(dig(profile, "osProfile.customData") or "")) > _CUSTOM_DATA_BYTES:
        message = f"Custom data must be at most {_CUSTOM_DATA_BYTES} bytes."
        raise RefusalError(400, "InvalidParameter", message)
    if is_spot(new) and dig(profile, "scheduledEventsProfile.terminateNotificationProfile.enable"):
        raise RefusalError(400, "BadRequest", "Spot instances cannot have terminate notifications.")
    if new.get("singlePlacementGroup"):
        name = catalogue.decode(size_of(new))
        if name and name.rack_scale:
            raise RefusalError(400, "BadRequest", "The Vertical Connect feature is unavailable.")
        if old and old.get("singlePlacementGroup") is False:
            check_unchanged(["singlePlacementGroup"], old, new)


def check_allocation(
    new: Properties, old: Properties | None, resources: Resources, market: Market
) -> None:
    size, region = size_of(new), fold(new.get("location", ""))
    more = usage_of(new) - usage_of(old or {})
    zones = set(new.get("zones") or new.get("availabilityZones") or ())
    closed = any(not r.zones or zones & set(r.zones) for r in market.restrictions(size, region))
    missing = not market.offers(size, region) or not zones <= set(ZONES)
    if more and (closed or missing or (is_spot(new) and not market.has_spot(size))):
        message = f"The requested size {size} is currently not available in location '{region}'."
        raise RefusalError(409, "SkuNotAvailable", message)
    used = usage_in(region, resources)
    for row, amount in more.items():
        quota = market.limit(row)
        usage = quota.used + used[row]
        if usage + amount > quota.limit:
            raise RefusalError(
                409,
                "OperationNotAllowed",
                "Operation could not be completed as it results in exceeding approved "
                f"{_QUOTA_LABELS.get(row, f'{row} Cores')} quota. Location: {region}, "
                f"Current Limit: {quota.limit}, Current Usage: {usage}, Additional Required: "
                f"{amount}, (Minimum) New Limit Required: {usage + amount}.",
            )
