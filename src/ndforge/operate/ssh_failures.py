"""Why ssh did not reach a machine. This is the only place that reads what ssh printed."""

import re
import shlex
from pathlib import Path

from ndforge.arm.machines import Head, Machine
from ndforge.control.ports import Cause, Failure
from ndforge.operate import ssh_config

_WHILE_BOOTING = re.compile("refused|timed out|closed|reset|booting|No route", re.IGNORECASE)


def predict(machine: Machine) -> Failure | None:
    """The failure that Azure's view of the machine makes certain, if there is one."""
    if machine.power in ("deallocated", "stopped"):
        return Failure(Cause.OFF, f"it is {machine.power}", "`ndforge resume` starts it")
    if machine.power not in ("running", "unknown"):
        cause = Cause.NOT_UP_YET if machine.power == "starting" else Cause.OFF
        return Failure(cause, f"it is {machine.power}")
    return None if ssh_config.address_of(machine) else Failure(Cause.OFF, "it has no address yet")


def classify(machine: Machine, stderr: str, known_hosts: Path) -> Failure:
    """For a run in which ssh itself failed, and not the command that it was given."""
    if "Host key verification failed" in stderr:
        alias = ssh_config.host_key_alias(machine)
        forget = shlex.join(["ssh-keygen", "-R", alias, "-f", str(known_hosts)])
        fix = f"if you know why, run: {forget}"
        return Failure(Cause.HOST_KEY_CHANGED, "its host key has changed", fix)
    lines = [line.strip().removeprefix("ssh: ") for line in stderr.splitlines() if line.strip()]
    if denied := [line for line in lines if "Permission denied" in line]:
        fix = "pass --ssh-key or --ssh-user; a key with a passphrase needs `ssh-add` first"
        return Failure(Cause.LOGIN_DENIED, denied[0], fix)
    # The lines after the first only echo it, from the other end of the tunnel.
    problem = lines[0] if lines else "no SSH connection"
    may_be_booting = not lines or _WHILE_BOOTING.search(problem)
    cause = Cause.NOT_UP_YET if may_be_booting else Cause.NO_CONNECTION
    fix = "check that ndforge:sshFrom lists your address, or that your VPN is up"
    if problem.startswith("Azure Bastion"):
        cause = Cause.NO_CONNECTION
        fix = "it needs `az login`, `az extension add --name bastion`, and native client support"
    elif isinstance(machine, Head) and not machine.public_address:
        fix = "it has no public address: bring your VPN up, or set ndforge:bastionId or sshFrom"
    return Failure(cause, problem, fix if isinstance(machine, Head) else "")


def of_script(exit_code: int, stderr: str) -> Failure:
    """For a script that has ended with an error."""
    lines = stderr.strip().splitlines()
    problem = lines[-1] if lines else f"exit status {exit_code}"
    if stderr.startswith("sudo: "):
        fix = "pass --ssh-user with the admin, or with a user who has `sudo: true`"
        return Failure(Cause.NO_SUDO, problem, fix)
    return Failure(Cause.SCRIPT_FAILED, problem)


def behind_the_head(machine: Machine, heads_failure: Failure) -> Failure:
    """What asking a machine comes to while the head does not let us in."""
    if isinstance(machine, Head):
        return heads_failure
    blocked = Failure(Cause.HEAD_UNREACHABLE, "the head cannot be reached", heads_failure.fix)
    return predict(machine) or blocked
