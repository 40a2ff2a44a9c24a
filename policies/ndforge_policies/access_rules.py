"""Rules on who can reach the machines and log in."""

import re
from collections.abc import Sequence
from ipaddress import IPv4Network, ip_network
from typing import Any

from ndforge import addresses
from ndforge.placement import UNKNOWN, Unknown
from ndforge_node.findings import Status
from ndforge_policies.machines import ScaleSetOrVm, each
from ndforge_policies.maybe import Breach, Maybe, all_of, any_of, breach_if, is_one_of, is_set
from ndforge_policies.pools import NodePool
from ndforge_policies.resource import Kind, Resource, field, listed
from ndforge_policies.rule import Context, Rule

_SSH_PORT = 22
_ANYWHERE = ("*", "any", "internet", "0.0.0.0", "/0", "azurecloud")  # the last is every tenant
_WINDOWS = re.compile(r"windows|(^|[-_])(win|ws)([-_\d]|$)", re.IGNORECASE)
_WIDEST_IPV6_ALLOCATION = 16


def _interface_is_public(interface: Resource) -> Maybe:
    return any_of(*map(is_set, each(interface.get("ipConfigurations"), "publicIPAddress")))


def _attached_is_public(nic_id: str | Unknown, declared: Sequence[Resource]) -> Maybe:
    if nic_id is not UNKNOWN:
        return any_of(*(_interface_is_public(nic) for nic in declared if nic.may_have_id(nic_id)))
    # An interface with no id yet is new, so it can be any of those that this stack declares.
    answers = set(map(_interface_is_public, declared))
    return UNKNOWN if len(answers) > 1 else answers.pop() if answers else False


def _public_gpus(machines: ScaleSetOrVm, context: Context) -> Breach:
    inline = map(is_set, machines.ip_configurations("publicIPAddressConfiguration"))
    declared = [resource for resource in context.earlier if resource.kind == Kind.NETWORK_INTERFACE]
    attached = each(machines.profile("networkProfile.networkInterfaces"), "id")
    public = any_of(*inline, *(_attached_is_public(id_, declared) for id_ in attached))
    return breach_if(machines.has_gpus, public, message="its GPU machines have public addresses")


def _public_pool(pool: NodePool, _: Context) -> Breach:
    public = is_one_of(pool.get("enableNodePublicIP"), "true")
    return breach_if(pool.has_gpus, public, message="enableNodePublicIP is on for its GPU nodes")


def _ranges(rule: Any, one: str, many: str) -> list[Any]:
    """Azure takes each of a rule's ranges as a single value or as a list."""
    return [value for key in (one, many) for value in listed(field(rule, key)) if value != ""]


def _covers_ssh(ports: object) -> Maybe:
    if ports is UNKNOWN:
        return UNKNOWN
    low, _, high = str(ports).replace(" ", "").partition("-")
    high = high or low
    return low == "*" or (
        low.isdecimal() and high.isdecimal() and int(low) <= _SSH_PORT <= int(high)
    )


def _is_world(sources: Sequence[Any]) -> Maybe:
    known = [str(source).strip().lower() for source in sources if source is not UNKNOWN]
    networks = []
    for source in known:
        try:
            networks.append(ip_network(source, strict=False))
        except ValueError:  # a service tag
            continue
    world = (
        any(source in _ANYWHERE or source.startswith("azurecloud.") for source in known)
        or addresses.is_world(net for net in networks if isinstance(net, IPv4Network))
        or any(net.version == 6 and net.prefixlen < _WIDEST_IPV6_ALLOCATION for net in networks)
    )
    return world or (UNKNOWN if UNKNOWN in sources else False)


def _opens_ssh(rule: Any) -> Maybe:
    ports = _ranges(rule, "destinationPortRange", "destinationPortRanges")
    return all_of(
        is_one_of(field(rule, "access"), "allow"),
        is_one_of(field(rule, "direction"), "inbound"),
        is_one_of(field(rule, "protocol"), "tcp", "*"),
        any_of(*map(_covers_ssh, ports)),
        _is_world(_ranges(rule, "sourceAddressPrefix", "sourceAddressPrefixes")),
    )


def _ssh_from_anywhere(resource: Resource, _: Context) -> Breach:
    rules = [resource.inputs] if resource.kind == Kind.SECURITY_RULE else []
    if resource.kind == Kind.SECURITY_GROUP:
        rules = listed(resource.get("securityRules"))
    answer = any_of(*map(_opens_ssh, rules))
    return breach_if(answer, message="it admits SSH from the whole internet")


def _password_login(machines: ScaleSetOrVm, _: Context) -> Breach:
    disabled = machines.profile("osProfile.linuxConfiguration.disablePasswordAuthentication")
    if disabled is not None:
        return UNKNOWN if disabled is UNKNOWN else None if disabled else "it accepts passwords"
    # Azure's default is to allow passwords. A password counts even if its value is unknown.
    has_password = machines.profile("osProfile.adminPassword") is not None
    return breach_if(has_password, _is_linux(machines), message="it accepts passwords")


def _is_linux(machines: ScaleSetOrVm) -> Maybe:
    if machines.profile("osProfile.linuxConfiguration") is not None:
        return True
    paths = ["osDisk.osType", *(f"imageReference.{part}" for part in ("publisher", "offer", "sku"))]
    marks = [machines.profile(f"storageProfile.{path}", "") for path in paths]
    configured = machines.profile("osProfile.windowsConfiguration")
    if isinstance(configured, dict) or any(_WINDOWS.search(str(mark)) for mark in marks):
        return False
    return UNKNOWN if UNKNOWN in (configured, *marks) else True


RULES = (
    Rule(
        id="no-public-gpu-address",
        status=Status.FAIL,
        catches="a GPU machine with a public address, inline or on an interface in the same "
        "stack, or an AKS pool of them with `enableNodePublicIP`",
        why="training frameworks listen on ports that have no authentication",
        fix="log in through a head node or Azure Bastion, and reach out through a NAT gateway",
        on_machines=_public_gpus,
        on_pools=_public_pool,
    ),
    Rule(
        id="no-ssh-from-anywhere",
        status=Status.FAIL,
        catches="a security rule that allows port 22 from any address, or from more than a /8",
        why="such a port is probed within minutes, and GPUs are worth stealing",
        fix="list the address ranges that people log in from",
        on_any=_ssh_from_anywhere,
    ),
    Rule(
        id="no-password-login",
        status=Status.FAIL,
        catches="a Linux machine of any size that accepts passwords over SSH",
        why="one guessed password opens every node",
        fix="set linuxConfiguration.disablePasswordAuthentication to true, and give an SSH key; on "
        "Windows, set osDisk.osType",
        on_machines=_password_login,
    ),
)
