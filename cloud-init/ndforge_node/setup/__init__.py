"""Join a machine to its cluster. Every step runs at every boot, and does only what is missing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from ndforge_node.cli import PATIENCE_SECONDS
from ndforge_node.findings import Finding, Status
from ndforge_node.host import ToolError
from ndforge_node.setup import accounts, containers, daemons, packages, py_spy, shares
from ndforge_node.setup.machine import Machine, NotYetError

__all__ = ["Machine", "run"]


def run(machine: Machine) -> Iterator[Finding]:
    """One finding for each step, up to the first that fails."""
    for name, step in _steps(machine).items():
        try:
            step(machine)
        except (OSError, ToolError) as error:
            # Without pyxis the head refuses container jobs. A node would run them on the host.
            optional = name == "py-spy" or (name == "containers" and not machine.slurm.gres)
            still = "a hang will show no stacks" if name == "py-spy" else "plain jobs still run"
            fix = (
                f"{still}; after a repair, `systemctl restart ndforge-setup`"
                if optional
                else "it is tried again by itself; see `journalctl -u ndforge-setup`"
            )
            status = Status.WARN if optional else Status.FAIL
            if isinstance(error, NotYetError) and machine.host.uptime() < PATIENCE_SECONDS:
                status, fix = Status.UNKNOWN, "wait a few minutes"
            yield Finding(f"setup-{name}", status, name, str(error), fix)
            if not optional:
                return
        else:
            yield Finding(f"setup-{name}", Status.PASS, name, "done")


def _steps(machine: Machine) -> Mapping[str, Callable[[Machine], None]]:
    steps = {"accounts": accounts.create, "shares": shares.mount, "homes": accounts.make_homes}
    if slurm := machine.site.slurm:
        steps |= {"packages": packages.install_slurm, "munge": daemons.start_munge}
        if slurm.containers:
            steps["containers"] = containers.install
        steps["slurm"] = daemons.join if slurm.gres else daemons.start_controller
        if slurm.gres:
            steps["py-spy"] = py_spy.install
    return steps
