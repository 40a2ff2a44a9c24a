"""Preflight for a whole cluster: the cluster component and `ndforge preflight -s` both run it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ndforge import naming
from ndforge.arm import ids
from ndforge.arm.client import ArmClient
from ndforge.arm.errors import ArmError
from ndforge.arm.ids import ResourceId
from ndforge.arm.properties import Properties, dig
from ndforge.catalogue.images import MarketplaceImage
from ndforge.changes import guard, loss
from ndforge.preflight import network
from ndforge.preflight.gather import Question, gather
from ndforge.preflight.judge import judge, unread
from ndforge.preflight.plan import HEAD, NODES, CapacityPlan, VmGroup, Vms
from ndforge.preflight.rights import check_rights
from ndforge.spec import ClusterSpec
from ndforge_node.findings import Finding, Status

# Gives a resource's properties, or None if it does not exist. Raises ArmError if it cannot tell.
Reader = Callable[[ResourceId], Properties | None]


@dataclass(frozen=True)
class Running:
    """The cluster as Azure has it now."""

    scale_set: Properties | None = None
    head: Properties | None = None
    network: Properties | None = None


def read_running(spec: ClusterSpec, names: naming.Names, read: Reader) -> Running:
    group = spec.resource_group or names.resource_group
    scale_set = read(ResourceId.own(group, ids.SCALE_SET, names.scale_set))
    head = read(ResourceId.own(group, ids.VIRTUAL_MACHINE, names.head))
    if spec.subnet_id or not (scale_set or head):
        return Running(scale_set, head)
    own_network = ResourceId.own(group, ids.VIRTUAL_NETWORK, names.virtual_network)
    return Running(scale_set, head, read(own_network))


def judge_changes(spec: ClusterSpec, names: naming.Names, running: Running) -> Iterator[Finding]:
    """The guard's findings, which apply whatever `preflight` is set to."""
    yield from guard.judge_pool(spec, running.scale_set, names.scale_set)
    yield from guard.judge_head(spec, running.head, names.head)
    running_subnet = dig(running.scale_set, guard.SUBNET_PATH)
    own_subnet = f"/{names.virtual_network}/subnets/{naming.SUBNET}"
    is_ours = str(running_subnet).lower().endswith(own_subnet)
    subnet = {"id": "none" if is_ours else running_subnet}
    yield from guard.judge_move(spec, "Subnet", subnet, names.cluster)
    yield from guard.judge_move(spec, "VirtualNetwork", running.network, names.cluster)


def plan_for(spec: ClusterSpec, running: Running) -> CapacityPlan:
    scale_set, head, image = running.scale_set, running.head, spec.node_image
    held_nodes = held_head = None
    if scale_set:
        spot = dig(scale_set, "virtualMachineProfile.priority") in ("Spot", "Low")
        held_nodes = Vms(dig(scale_set, "sku.name"), loss.capacity(scale_set), spot)
    if head:
        held_head = Vms(dig(head, "hardwareProfile.vmSize"))
    return CapacityPlan(
        nodes=VmGroup(
            NODES,
            Vms(spec.size, spec.nodes, spec.spot),
            held_nodes,
            zone=spec.zone,
            image_architecture=image.architecture if isinstance(image, MarketplaceImage) else None,
            rebuilds=bool(guard.changes(guard.fixed_in_pool(spec), scale_set)),
        ),
        head=VmGroup(
            HEAD,
            Vms(spec.head_size),
            held_head,
            image_architecture="x64",
            rebuilds=bool(guard.changes(guard.fixed_in_head(spec), head)),
        ),
    )


def judge_azure(
    spec: ClusterSpec, names: naming.Names, running: Running, azure: ArmClient
) -> list[Finding]:
    """Whether Azure would grant what the spec asks for beyond what is running."""
    plan = plan_for(spec, running)
    question = Question(azure, lambda: list(_judge_rights_and_network(spec, names, running, azure)))
    [facts] = gather(azure, [spec.region], plan.concerns)
    return [*judge(plan, facts), *_answered(question)]


def survey(spec: ClusterSpec, azure: ArmClient) -> tuple[Running, list[Finding]]:
    """What is running, and every finding that does not depend on a region's quota."""
    names = naming.Names(str(spec.name))
    running = Question(azure, lambda: read_running(spec, names, azure.read)).answer()
    if isinstance(running, ArmError):
        return Running(), [unread("what the cluster holds already", running)]
    question = Question(azure, lambda: list(_judge_rights_and_network(spec, names, running, azure)))
    return running, [*judge_changes(spec, names, running), *_answered(question)]


def blocking(findings: list[Finding], plan: CapacityPlan) -> list[Finding]:
    """What could not be checked stops creation and growth, and nothing else."""
    stops = (Status.FAIL, Status.UNKNOWN) if plan.acquires else (Status.FAIL,)
    return [finding for finding in findings if finding.status in stops]


def _answered(question: Question[list[Finding]]) -> list[Finding]:
    answer = question.answer()
    return [unread("the subnet and rights", answer)] if isinstance(answer, ArmError) else answer


def _judge_rights_and_network(
    spec: ClusterSpec, names: naming.Names, running: Running, azure: ArmClient
) -> Iterator[Finding]:
    # The head is created after the roles, so once it runs they are assigned.
    if spec.assigns_roles and not running.head:
        yield check_rights(spec, names, azure)
    try:
        if spec.subnet_id:
            yield from _judge_subnet(spec, ResourceId.parse(spec.subnet_id), running, azure.read)
        elif group := spec.resource_group:
            for service in spec.dns_zones_to_create:
                zone = ResourceId.own(group, ids.PRIVATE_DNS_ZONE, naming.dns_zone(service))
                yield from network.judge_dns_zone(azure.read(zone), names.cluster, service)
    except ArmError as error:
        yield unread("your network", error)


def _judge_subnet(
    spec: ClusterSpec, subnet: ResourceId, running: Running, read: Reader
) -> Iterator[Finding]:
    needed = spec.addresses_needed
    if running.scale_set:
        needed = max(0, spec.nodes - loss.capacity(running.scale_set))
    yield network.judge_subnet(str(subnet), read(subnet), needed)
    if not running.scale_set and (parent := read(subnet.parent)):
        yield from network.judge_network(parent, spec.region, rdma=spec.hardware.rdma)
