"""Reboot, redeploy or reimage nodes, and put them back to work once they prove healthy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ndforge.arm.errors import ArmError
from ndforge.arm.machines import Node
from ndforge.control import activity, image_versions
from ndforge.control.activity import WhenBusy
from ndforge.control.cluster import Cluster
from ndforge.control.ports import Azure
from ndforge.control.repairs import evidence, readmission
from ndforge.control.upgrade_state import refuse_while_untried
from ndforge.errors import InputError
from ndforge.words import listed
from ndforge_node.findings import Finding


@dataclass(frozen=True)
class Repair:
    name: str
    effect: str  # follows "This", and takes the nodes' names
    operation: Callable[[Azure], Callable[[Sequence[Node]], None]]


REBOOT = Repair("reboot", "restarts {}. The NVMe scratch is kept.", lambda azure: azure.restart)
REDEPLOY = Repair(
    "redeploy",
    "moves {} to other hardware, if Azure has some, and wipes the NVMe scratch.",
    lambda azure: azure.redeploy,
)
REIMAGE = Repair(
    "reimage",
    "wipes the OS disk of {} and installs today's image and settings. Count the NVMe scratch "
    "as lost too.",
    lambda azure: azure.reimage,
)


REPAIRS = {each.name: each for each in (REBOOT, REDEPLOY, REIMAGE)}


def plan(cluster: Cluster, repair: Repair, nodes: Sequence[Node], when_busy: WhenBusy) -> list[str]:
    """The lines to agree to before `carry_out`. It raises if the repair would be refused."""
    if off := [node for node in nodes if node.power == "deallocated"]:
        raise InputError(f"{listed(off)} is deallocated", fix="`ndforge resume` starts it")
    lines = [f"This {repair.effect.format(listed(nodes))}"]
    if repair is REIMAGE:
        refuse_while_untried(cluster)
    return [*lines, *activity.check(cluster, nodes, when_busy)]


def carry_out(
    cluster: Cluster, repair: Repair, nodes: Sequence[Node], when_busy: WhenBusy
) -> list[Finding]:
    begin(cluster, repair, nodes, when_busy)
    return readmission.readmit(cluster, nodes, REPAIRS)


def begin(cluster: Cluster, repair: Repair, nodes: Sequence[Node], when_busy: WhenBusy) -> None:
    """All that comes before the test. The nodes stay held."""
    activity.vacate(cluster, nodes, repair.name, when_busy)
    evidence.save_and_announce(cluster, nodes)
    if repair is REIMAGE:
        image_versions.pin(cluster)
    cluster.say(f"Asking Azure to {repair.name} {listed(nodes)}")
    try:
        repair.operation(cluster.azure)(nodes)
    except ArmError as error:
        held = "they stay drained until it is run again, or `ndforge node resume` is"
        fix = f"{error.fix}; {held}" if cluster.slurm else error.fix
        raise ArmError(error.cause, fix=fix, code=error.code) from None
    finally:
        if repair is REIMAGE:
            cluster.shell.forget(nodes)
