"""Run a distribution's daemon under a unit of our own, with our own flags and folders."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ndforge_node.setup import packages
from ndforge_node.setup.machine import Machine, StepError

_UNITS = "/etc/systemd/system"
_START_SECONDS = 60
# Nothing enables these: the setup starts them, once their disk is mounted.
_UNIT = """\
[Unit]
Description=ndforge: {name}
StartLimitIntervalSec=0

[Service]
User={user}
ExecStart={command}
Restart=always
RestartSec=10s
Nice=10
{more}"""


def install(machine: Machine, units: Mapping[str, str]) -> None:
    """`units` has each package's own unit, which would listen on every address."""
    missing = {name: unit for name, unit in units.items() if not packages.has(machine, name)}
    if missing:
        machine.run("systemctl", "mask", *(f"{unit}.service" for unit in missing.values()))
        packages.install(machine, *missing)


def run(
    machine: Machine, name: str, user: str, command: str, *, more: str = "", anew: bool = False
) -> None:
    """`anew` says that a file which it reads at its start has changed."""
    unit = f"ndforge-{name}.service"
    text = _UNIT.format(name=name, user=user, command=command, more=more)
    if changed := machine.host.save(f"{_UNITS}/{unit}", text):
        machine.run("systemctl", "daemon-reload")
    machine.run("systemctl", "restart" if changed or anew else "start", unit)


def await_port(machine: Machine, name: str, port: int) -> None:
    await_unit(machine, f"ndforge-{name}", lambda: machine.ask("ss", "-Hltn", f"sport = :{port}"))


def await_unit(machine: Machine, unit: str, is_up: Callable[[], object]) -> None:
    for _ in range(2 * _START_SECONDS):
        if is_up():
            return
        machine.host.sleep(0.5)
    raise StepError(f"{unit} has not come up; see `journalctl -u {unit}`")


def if_set_up(machine: Machine, verb: str, *names: str) -> None:
    for unit in (f"ndforge-{name}.service" for name in names):
        if machine.host.exists(f"{_UNITS}/{unit}"):
            machine.ask("systemctl", verb, unit)
