"""Turn a resource, and what the stack declared before it, into the placement rule's terms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ndforge import placement
from ndforge.placement import UNKNOWN, Placement, Unknown
from ndforge_policies.machines import ScaleSetOrVm
from ndforge_policies.maybe import as_text
from ndforge_policies.pools import NodePool
from ndforge_policies.resource import Kind, Resource, listed

# The scale set that a VM joins: one that this stack declares, or else its id.
_Joined = ScaleSetOrVm | str | Unknown


def placement_of(
    machines: ScaleSetOrVm, earlier: Sequence[Resource], node_limit: int | Unknown
) -> Placement:
    own = Placement(name=machines.name, size=machines.size, capacity=1)
    parent = _scale_set_of(machines, earlier)
    if machines.is_scale_set:
        own = _of_scale_set(machines, earlier)
    elif parent is not None:
        own = _of_member(machines, parent, earlier)
    return replace(own, siblings=_siblings(machines, earlier), node_limit=node_limit)


def placement_of_pool(
    pool: NodePool, earlier: Sequence[Resource], node_limit: int | Unknown
) -> Placement | None:
    """None if the pool needs no fabric: it has MIG, or at most one RDMA node."""
    rdma = [each for each in pool.nodes if each.size is UNKNOWN or placement.has_rdma(each.size)]
    sizes = [each.size for each in rdma if each.size is not UNKNOWN]
    counts = [each.most for each in rdma if each.most is not UNKNOWN]
    # Nodes of a size that is not known yet may not count.
    is_countable = len(counts) == len(rdma) and len(sizes) in (0, len(rdma))
    if pool.has_mig is True or (len(counts) == len(rdma) and sum(counts) < 2):
        return None
    return Placement(
        name=pool.name,
        size=sizes[0] if sizes else UNKNOWN,
        capacity=sum(counts) if is_countable else UNKNOWN,
        zones=_zones(pool, "availabilityZones"),
        address_space=_address_space(listed(pool.get("vnetSubnetID")), earlier),
        node_limit=node_limit,
    )


def _of_scale_set(machines: ScaleSetOrVm, earlier: Sequence[Resource]) -> Placement:
    return Placement(
        name=machines.name,
        size=machines.size,
        capacity=machines.capacity,
        zones=_zones(machines),
        single_placement_group=machines.get("singlePlacementGroup"),
        orchestration_mode=machines.get("orchestrationMode", "Uniform"),
        overprovision=machines.get("overprovision", True),
        upgrade_mode=machines.get("upgradePolicy.mode", "Manual"),
        repair_action=_repair_action(machines),
        address_space=_address_space(machines.ip_configurations("subnet.id"), earlier),
    )


def _of_member(vm: ScaleSetOrVm, parent: _Joined, earlier: Sequence[Resource]) -> Placement:
    """A Flexible set may name no size, so it is judged through each VM that joins it."""
    others = [each for each in _machines(earlier) if _scale_set_of(each, earlier) == parent]
    named = [_zones(member) for member in (vm, *others)]
    zones = [zone for each in named for zone in ([UNKNOWN] if each is UNKNOWN else each)]
    if isinstance(parent, ScaleSetOrVm):
        shared = _of_scale_set(parent, earlier)
    else:
        # Another stack's set is that stack's to judge. One that is not known yet may be anything.
        single = UNKNOWN if parent is UNKNOWN else True
        shared = Placement(name="", size="", single_placement_group=single, overprovision=False)
    own = shared.capacity or 0
    return replace(
        shared,
        name=vm.name,
        size=vm.size,
        capacity=UNKNOWN if own is UNKNOWN else own + len(others) + 1,
        zones=UNKNOWN if parent is UNKNOWN else zones or shared.zones,
    )


def _scale_set_of(vm: ScaleSetOrVm, earlier: Sequence[Resource]) -> _Joined | None:
    joined: str | Unknown | None = vm.get("virtualMachineScaleSet.id")
    sets = [each for each in _machines(earlier) if each.is_scale_set]
    if joined is UNKNOWN:
        flexible = [each for each in sets if each.get("orchestrationMode") in ("Flexible", UNKNOWN)]
        return flexible[0] if len(flexible) == 1 else UNKNOWN
    return joined and next((each for each in sets if each.may_have_id(joined)), joined.lower())


def _machines(resources: Sequence[Resource]) -> list[ScaleSetOrVm]:
    return [each for each in resources if isinstance(each, ScaleSetOrVm)]


def _zones(resource: Resource, path: str = "zones") -> list[str | Unknown] | Unknown:
    zones = resource.get(path)
    return UNKNOWN if zones is UNKNOWN else list(map(as_text, listed(zones)))


def _repair_action(scale_set: Resource) -> Any:
    enabled = scale_set.get("automaticRepairsPolicy.enabled", False)
    action = scale_set.get("automaticRepairsPolicy.repairAction", "Replace")
    if not enabled:
        return None
    return UNKNOWN if enabled is UNKNOWN and str(action).lower() == "replace" else action


def _fabric(machines: ScaleSetOrVm, earlier: Sequence[Resource]) -> Any:
    """Identify the machines' fabric by their scale set or availability set, or else their URN."""
    parent = _scale_set_of(machines, earlier)
    shared = parent.urn if isinstance(parent, ScaleSetOrVm) else parent
    shared = shared or machines.get("availabilitySet.id", machines.urn)
    return shared.lower() if isinstance(shared, str) else shared


def _siblings(machines: ScaleSetOrVm, earlier: Sequence[Resource]) -> list[str] | Unknown:
    cluster = machines.tag(placement.CLUSTER_TAG)
    if cluster is None or not machines.may_have_rdma:
        return []
    certain, possible = [], False
    for other in _machines(earlier):
        theirs = other.tag(placement.CLUSTER_TAG)
        if theirs is None or not other.may_have_rdma:
            continue
        if UNKNOWN in (cluster, theirs):
            possible = True
        elif cluster == theirs:
            fabrics = [_fabric(machines, earlier), _fabric(other, earlier)]
            if other.size is UNKNOWN or UNKNOWN in fabrics:
                possible = True
            elif fabrics[0] != fabrics[1]:
                certain.append(other.name)
    return UNKNOWN if possible and not certain else certain


def _address_space(subnets: Sequence[Any], earlier: Sequence[Resource]) -> list[str] | Unknown:
    """Return the address space of the subnets' network, if this stack declares the network."""
    networks = [resource for resource in earlier if resource.kind == Kind.VIRTUAL_NETWORK]
    if UNKNOWN in subnets:
        # The subnet is new, so it could be in any of this stack's networks.
        spaces = [_prefixes(network) for network in networks]
        clashes = [space for space in spaces if space is UNKNOWN or _clashes(space)]
        if clashes and (UNKNOWN in clashes or len(clashes) < len(spaces)):
            return UNKNOWN
    else:
        spaces = [_prefixes(net) for net in networks if any(map(net.may_have_id, subnets))]
    known = [prefix for space in spaces if space is not UNKNOWN for prefix in space]
    return UNKNOWN if UNKNOWN in spaces and not _clashes(known) else known


def _clashes(prefixes: Sequence[str]) -> bool:
    return bool(placement.overlapping_rdma_range(prefixes))


def _prefixes(network: Resource) -> list[str] | Unknown:
    given: list[str | Unknown] | Unknown = network.get("addressSpace.addressPrefixes", [])
    if given is UNKNOWN:
        return UNKNOWN
    known = [prefix for prefix in given if prefix is not UNKNOWN]
    return known if known == given or _clashes(known) else UNKNOWN
