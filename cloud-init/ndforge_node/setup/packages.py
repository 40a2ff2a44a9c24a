"""apt, through its locks and flaky mirrors, and Slurm from Microsoft's repository."""

from __future__ import annotations

import logging
import re

from ndforge_node.host import ToolError, ToolMissingError
from ndforge_node.setup.machine import Machine, StepError

log = logging.getLogger(__name__)

_ATTEMPTS = 4
_PAUSE_SECONDS = 10
_APT = (
    *("apt-get", "--quiet", "--yes", "-o", "Acquire::Retries=8", "-o", "DPkg::Lock::Timeout=300"),
    *("-o", "Dpkg::Options::=--force-confold"),
)
_KEYRINGS = ("/usr/share/keyrings", "/etc/apt/trusted.gpg.d")
_PREFERENCES = "Package: slurm-smd*\nPin: version {version}-*\nPin-Priority: 1001\n"


def install(machine: Machine, *names: str) -> None:
    """Packages that are there already cost no network. A name may be a .deb file's path."""
    if missing := [name for name in names if not has(machine, name)]:
        _install(machine, *missing)


def has(machine: Machine, name: str) -> bool:
    status = ("dpkg-query", "--show", "--showformat=${db:Status-Status}")
    return machine.ask(*status, name) == "installed"


def install_slurm(machine: Machine) -> None:
    slurm, host = machine.slurm, machine.host
    daemon = "slurmd" if slurm.gres else "slurmctld"
    if machine.ask(daemon, "-V").endswith(f" {slurm.version}"):
        return
    release = re.search(r"(?m)^VERSION_CODENAME=(\w+)", host.read("/etc/os-release") or "")
    keys = [key for key in (f"{d}/microsoft-prod.gpg" for d in _KEYRINGS) if host.exists(key)]
    if not (release and keys):
        raise StepError(
            f"the image has no Slurm {slurm.version}, and is not Ubuntu with Microsoft's apt key: "
            "build it on Azure's HPC image, or install packages-microsoft-prod in it"
        )
    repository = f"{slurm.microsoft_url}/repos/slurm-ubuntu-{release[1]}"
    # The HPC image lists the repository's `insiders` suite in this very file.
    source = f"deb [signed-by={keys[0]}] {repository} stable main\n"
    host.save("/etc/apt/sources.list.d/slurm.list", source)
    host.save("/etc/apt/preferences.d/ndforge-slurm", _PREFERENCES.format(version=slurm.version))
    names = ["slurm-smd", "slurm-smd-client", "slurm-smd-dev", f"slurm-smd-{daemon}"]
    version = ("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Version}")
    if not all(machine.ask(*version, n).startswith(f"installed {slurm.version}-") for n in names):
        _install(machine, "munge", *(f"{name}={slurm.version}-*" for name in names))


def _install(machine: Machine, *wanted: str) -> None:
    """The lock timeout does not cover apt's lists, so whole commands are repeated."""
    options = ("--no-install-recommends", "--allow-downgrades", "--allow-change-held-packages")
    for attempt in range(1, _ATTEMPTS + 1):
        machine.ask("dpkg", "--configure", "--pending", "--force-confold")
        machine.ask(*_APT, "update")  # the image's other repositories may be out of reach
        try:
            machine.run(*_APT, "install", *options, *wanted, timeout=1800)
            return
        except ToolError as error:
            if attempt == _ATTEMPTS or isinstance(error, ToolMissingError):
                raise
            log.info("trying again: %s", error)
            machine.host.sleep(_PAUSE_SECONDS)
