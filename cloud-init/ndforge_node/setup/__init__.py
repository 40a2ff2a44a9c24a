"""Join a machine to its cluster. Every step runs at every boot, and does only what is missing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

from ndforge_node.cli import PATIENCE_SECONDS
from ndforge_node.findings import Finding, Status
from ndforge_node.host import ToolError
from ndforge_node.setup import (
    accounting,
    accounts,
    containers,
    daemons,
    metrics,
    packages,
    py_spy,
    shares,
)
from ndforge_node.setup.machine import Machine, NotYetError

__all__ = ["Machine", "run"]

# A machine goes on without these steps. Each has what that means.
_OPTIONAL = {
    "py-spy": "a hang will show no stacks",
    "accounting": "jobs run, and are not recorded",
    "metrics": "jobs run, and the report will have a gap",
    "alert-rules": "the earlier rules still hold",
}


def run(machine: Machine) -> Iterator[Finding]:
    """One finding for each step, up to the first that fails."""
    for name, step in _steps(machine).items():
        try:
            step(machine)
        except (OSError, ToolError) as error:
            # Without pyxis the head refuses container jobs. A node would run them on the host.
            optional = name in _OPTIONAL or (name == "containers" and not machine.slurm.gres)
            still = _OPTIONAL.get(name, "plain jobs still run")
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
            steps |= {"py-spy": py_spy.install, "metrics": metrics.start}
        else:
            steps |= {"accounting": accounting.start, "metrics": metrics.start}
            if machine.site.monitoring:
                steps["alert-rules"] = metrics.add_own_rules
    return steps
