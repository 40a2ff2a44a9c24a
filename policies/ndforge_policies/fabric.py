"""Turn a resource, and what the stack declared before it, into the placement rule's terms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ndforge import placement
from ndforge.placement import UNKNOWN, Placement, Unknown
from ndforge_policies.machines import ScaleSetOrVm
from ndforge_policies.pools import NodePool
from ndforge_policies.resource import SCALE_SET, VIRTUAL_NETWORK, Resource, listed


def placement_of(
    machines: ScaleSetOrVm, earlier: Sequence[Resource], node_limit: int | Unknown
) -> Placement:
    own = Placement(name=machines.resource.name, size=machines.size, capacity=1)
    home = _scale_set_of(machines, earlier)
    if machines.is_scale_set:
        own = _of_scale_set(machines, earlier)
    elif home is not None:
        own = _of_member(machines, home, earlier)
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
        name=pool.resource.name,
        size=sizes[0] if sizes else UNKNOWN,
        capacity=sum(counts) if is_countable else UNKNOWN,
        zones=_zones(pool.resource, "availabilityZones"),
        address_space=_address_space(listed(pool.resource.get("vnetSubnetID")), earlier),
        node_limit=node_limit,
    )


def _of_scale_set(machines: ScaleSetOrVm, earlier: Sequence[Resource]) -> Placement:
    resource = machines.resource
    return Placement(
        name=resource.name,
        size=machines.size,
        capacity=machines.capacity,
        zones=_zones(resource),
        single_placement_group=resource.get("singlePlacementGroup"),
        orchestration_mode=resource.get("orchestrationMode", "Uniform"),
        overprovision=resource.get("overprovision", True),
        upgrade_mode=resource.get("upgradePolicy.mode", "Manual"),
        repair_action=_repair_action(resource),
        address_space=_address_space(machines.ip_configurations("subnet.id"), earlier),
    )


def _of_member(
    vm: ScaleSetOrVm, home: Resource | str | Unknown, earlier: Sequence[Resource]
) -> Placement:
    """A Flexible set may name no size, so it is judged through each VM that joins it."""
    others = filter(None, map(ScaleSetOrVm.of, earlier))
    members = [vm, *(other for other in others if _scale_set_of(other, earlier) == home)]
    named = [_zones(member.resource) for member in members]
    zones = [zone for each in named for zone in ([UNKNOWN] if each is UNKNOWN else each)]
    if isinstance(home, Resource):
        shared = _of_scale_set(ScaleSetOrVm(home), earlier)
    else:
        # Another stack's set is that stack's to judge. One that is not known yet may be anything.
        single = UNKNOWN if home is UNKNOWN else True
        shared = Placement(name="", size="", single_placement_group=single, overprovision=False)
    own = shared.capacity or 0
    return replace(
        shared,
        name=vm.resource.name,
        size=vm.size,
        capacity=UNKNOWN if own is UNKNOWN else own + len(members),
        zones=UNKNOWN if home is UNKNOWN else zones or shared.zones,
    )


def _scale_set_of(vm: ScaleSetOrVm, earlier: Sequence[Resource]) -> Resource | str | Unknown | None:
    """The scale set that a VM joins: one of this stack, or else its id."""
    joined: str | Unknown | None = vm.resource.get("virtualMachineScaleSet.id")
    sets = [each for each in earlier if each.kind == SCALE_SET]
    if joined is UNKNOWN:
        flexible = [each for each in sets if each.get("orchestrationMode") in ("Flexible", UNKNOWN)]
        return flexible[0] if len(flexible) == 1 else UNKNOWN
    return joined and next((each for each in sets if each.may_be(joined)), joined.lower())


def _zones(resource: Resource, path: str = "zones") -> list[str | Unknown] | Unknown:
    zones = resource.get(path)
    return UNKNOWN if zones is UNKNOWN else [z if z is UNKNOWN else str(z) for z in listed(zones)]


def _repair_action(scale_set: Resource) -> Any:
    enabled = scale_set.get("automaticRepairsPolicy.enabled", False)
    action = scale_set.get("automaticRepairsPolicy.repairAction", "Replace")
    if not enabled:
        return None
    return UNKNOWN if enabled is UNKNOWN and str(action).lower() == "replace" else action


def _fabric(machines: ScaleSetOrVm, earlier: Sequence[Resource]) -> Any:
    """What gives these machines one fabric: a scale or availability set, or else themselves."""
    home = _scale_set_of(machines, earlier)
    shared = home.urn if isinstance(home, Resource) else home
    shared = shared or machines.resource.get("availabilitySet.id", machines.resource.urn)
    return shared.lower() if isinstance(shared, str) else shared


def _siblings(machines: ScaleSetOrVm, earlier: Sequence[Resource]) -> list[str] | Unknown:
    cluster = machines.resource.tag(placement.CLUSTER_TAG)
    if cluster is None or not machines.may_have_rdma:
        return []
    certain, possible = [], False
    for other in filter(None, map(ScaleSetOrVm.of, earlier)):
        theirs = other.resource.tag(placement.CLUSTER_TAG)
        if theirs is None or not other.may_have_rdma:
            continue
        if UNKNOWN in (cluster, theirs):
            possible = True
        elif cluster == theirs:
            fabrics = [_fabric(machines, earlier), _fabric(other, earlier)]
            if other.size is UNKNOWN or UNKNOWN in fabrics:
                possible = True
            elif fabrics[0] != fabrics[1]:
                certain.append(other.resource.name)
    return UNKNOWN if possible and not certain else certain


def _address_space(subnets: Sequence[Any], earlier: Sequence[Resource]) -> list[str] | Unknown:
    """That of the subnets' network, if this stack declares it."""
    networks = [resource for resource in earlier if resource.kind == VIRTUAL_NETWORK]
    if UNKNOWN in subnets:
        # The subnet is new, so it is most likely in one of this stack's networks, but in which?
        spaces = [_prefixes(network) for network in networks]
        clashes = [space for space in spaces if space is UNKNOWN or _clashes(space)]
        if clashes and (UNKNOWN in clashes or len(clashes) < len(spaces)):
            return UNKNOWN
    else:
        spaces = [_prefixes(net) for net in networks if any(map(net.may_be, subnets))]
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
