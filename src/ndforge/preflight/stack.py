"""Preflight for a whole cluster: the cluster component and `ndforge preflight -s` both run it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ndforge import naming
from ndforge.arm import ids
from ndforge.arm.client import ArmClient
from ndforge.arm.errors import ArmError
from ndforge.arm.ids import ResourceId
from ndforge.arm.machines import Node
from ndforge.arm.properties import Properties, dig
from ndforge.arm.transport import is_azure
from ndforge.catalogue.images import MarketplaceImage
from ndforge.changes import guard, loss
from ndforge.preflight import images, lustre, network, notes
from ndforge.preflight.gather import Question, gather
from ndforge.preflight.judge import judge, unread
from ndforge.preflight.plan import HEAD, NODES, REPAIRER, CapacityPlan, VmGroup, Vms
from ndforge.preflight.rights import check_rights, check_rights_for_the_loop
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
    nodes: Sequence[Node] | None = None  # None if they were not listed
    lustre: Properties | None = None  # read only if the spec wants one
    repairer: Properties | None = None  # likewise


def read_running(spec: ClusterSpec, names: naming.Names, read: Reader) -> Running:
    group = spec.resource_group or names.resource_group
    scale_set = read(ResourceId.own(group, ids.SCALE_SET, names.scale_set))
    head = read(ResourceId.own(group, ids.VIRTUAL_MACHINE, names.head))
    found = Running(scale_set, head)
    if spec.lustre_tib:
        found = replace(found, lustre=read(ResourceId.own(group, ids.LUSTRE, names.lustre)))
    if spec.has_repair_loop:
        repairer = ResourceId.own(group, ids.VIRTUAL_MACHINE, names.repairer)
        found = replace(found, repairer=read(repairer))
    if spec.subnet_id or not (scale_set or head or found.lustre):
        return found
    own_network = ResourceId.own(group, ids.VIRTUAL_NETWORK, names.virtual_network)
    return replace(found, network=read(own_network))


def judge_changes(spec: ClusterSpec, names: naming.Names, running: Running) -> Iterator[Finding]:
    """The guard's findings, which apply whatever `preflight` is set to."""
    yield from guard.judge_pool(spec, running.scale_set, running.nodes, names.scale_set)
    yield from guard.judge_head(spec, running.head, names.head)
    running_subnet = dig(running.scale_set, guard.SUBNET_PATH)
    own_subnet = f"/{names.virtual_network}/subnets/{naming.SUBNET}"
    is_ours = str(running_subnet).lower().endswith(own_subnet)
    subnet = {"id": "none" if is_ours else running_subnet}
    yield from guard.judge_move(spec, "Subnet", subnet, names.cluster)
    yield from guard.judge_move(spec, "VirtualNetwork", running.network, names.cluster)
    yield from lustre.judge_change(spec, running.lustre)


def judge_examples(spec: ClusterSpec, running: Running, *, is_real: bool) -> Iterator[Finding]:
    is_real = is_real and not running.head
    return notes.judge_examples(spec.has_example_key, "sshFrom", spec.ssh_from, is_real=is_real)


def plan_for(spec: ClusterSpec, running: Running) -> CapacityPlan:
    scale_set, head, image = running.scale_set, running.head, spec.node_image
    held_nodes = held_head = None
    if scale_set:
        spot = dig(scale_set, "virtualMachineProfile.priority") in ("Spot", "Low")
        held_nodes = Vms(dig(scale_set, "sku.name"), loss.capacity(scale_set), spot)
    if head:
        held_head = Vms(dig(head, "hardwareProfile.vmSize"))
    repairer = running.repairer and Vms(dig(running.repairer, "hardwareProfile.vmSize"))
    loop = VmGroup(REPAIRER, Vms(spec.repair_size), repairer or None, image_architecture="x64")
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
        others=(loop,) if spec.has_repair_loop else (),
    )


def judge_azure(
    spec: ClusterSpec, names: naming.Names, running: Running, azure: ArmClient
) -> list[Finding]:
    """Whether Azure would grant what the spec asks for beyond what is running."""
    plan = plan_for(spec, running)
    question = Question(azure, lambda: list(_judge_what_it_builds_on(spec, names, running, azure)))
    [facts] = gather(azure, [spec.region], plan.concerns)
    return [*judge(plan, facts), *_answered(question)]


def survey(spec: ClusterSpec, azure: ArmClient) -> tuple[Running, list[Finding]]:
    """What is running, and every finding that does not depend on a region's quota."""
    names = naming.Names(str(spec.name))

    def read() -> Running:
        found = read_running(spec, names, azure.read)
        return replace(found, nodes=azure.nodes(found.scale_set["id"]) if found.scale_set else None)

    running = Question(azure, read).answer()
    if isinstance(running, ArmError):
        return Running(), [unread("what the cluster holds already", running)]
    question = Question(azure, lambda: list(_judge_what_it_builds_on(spec, names, running, azure)))
    examples = judge_examples(spec, running, is_real=is_azure())
    return running, [*judge_changes(spec, names, running), *examples, *_answered(question)]


def blocking(findings: list[Finding], plan: CapacityPlan) -> list[Finding]:
    """What could not be checked stops creation and growth, and nothing else."""
    stops = (Status.FAIL, Status.UNKNOWN) if plan.acquires else (Status.FAIL,)
    return [finding for finding in findings if finding.status in stops]


def _answered(question: Question[list[Finding]]) -> list[Finding]:
    answer = question.answer()
    return (
        [unread("the image, the subnet and rights", answer)]
        if isinstance(answer, ArmError)
        else answer
    )


def _judge_what_it_builds_on(
    spec: ClusterSpec, names: naming.Names, running: Running, azure: ArmClient
) -> Iterator[Finding]:
    yield from images.judge_exists(spec, running.scale_set, azure)
    # The head is created after the roles, so once it runs they are assigned.
    if spec.assigns_roles and not running.head:
        yield check_rights(spec, names, azure)
    if spec.has_repair_loop and not running.repairer:
        yield check_rights_for_the_loop(spec, names, azure)
    if spec.lustre_tib and not running.lustre:
        yield from lustre.judge_new(spec, running.network, azure)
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
    found = read(subnet)
    yield network.judge_subnet(str(subnet), found, needed)
    if not running.scale_set and (parent := read(subnet.parent)):
        yield from network.judge_network(parent, spec.region, rdma=spec.hardware.rdma)
        table = dig(found, "routeTable.id")
        routes = read(ResourceId.parse(table)) if table else None
        downloads = spec.runs_slurm and "microsoft_mirror" not in spec.model_fields_set
        yield from network.judge_way_out(found or {}, parent, routes, needed=downloads)
