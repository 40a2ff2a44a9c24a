"""How OpenSSH reaches each machine, and by which key it knows it."""

import contextlib
import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ndforge.arm.machines import Head, Machine, Node
from ndforge.control.inventory import Inventory
from ndforge.errors import InputError
from ndforge.operate import bastion
from ndforge.textfiles import named_file, read_text
from ndforge_node.host import replace_file

# Ours come first and so win. The user's add what is personal: an agent, a way to the head.
USERS_OWN = "Host *\n  Include ~/.ssh/config /etc/ssh/ssh_config\n"

_USER_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_HOST_NAME = re.compile(r"[A-Za-z0-9][\w.:-]*", re.ASCII)


@dataclass(frozen=True)
class Access:
    known_hosts: Path
    user: str | None = None  # the admin, unless given
    key: Path | None = None
    bastion_id: str | None = None


def private_key(public_key: str, named: str, base: Path) -> Path | None:
    """Find the private half of the key: beside the file that the config names, or in ~/.ssh."""
    files = sorted((Path.home() / ".ssh").glob("*.pub"))
    with contextlib.suppress(InputError):
        files.insert(0, named_file(named.strip(), base))
    for file in files:
        with contextlib.suppress(InputError):
            private = file.with_suffix("")
            if private == file or not private.is_file():
                continue
            if public_key.split()[1] in read_text(file, lossy=True):
                return private
    return None


def host_key_alias(machine: Machine) -> str:
    """Azure reuses names and addresses. A key belongs to one VM and one OS disk."""
    digest = hashlib.sha256(f"{machine.vm_id}/{machine.disk}".lower().encode()).hexdigest()
    return f"{machine.name.lower()}.{digest[:12]}"  # as OpenSSH stores it


def address_of(machine: Machine) -> str | None:
    """None while Azure is still creating the machine."""
    public = machine.public_address if isinstance(machine, Head) else None
    address = public or machine.address or ""
    return address if all(map(_HOST_NAME.fullmatch, (address, machine.name))) else None


def render(inventory: Inventory, access: Access) -> str:
    user = access.user or inventory.admin
    if not _USER_NAME.fullmatch(user):
        raise InputError(f"{user!r} is not a user's name", fix="correct --ssh-user")
    shared = [
        f"User {user}",
        *([f"IdentityFile {quoted(access.key)}"] if access.key else []),
        f"UserKnownHostsFile {quoted(access.known_hosts)}",
        # A machine's key is learnt at first contact, and any other is refused from then on.
        "StrictHostKeyChecking accept-new",
        "HashKnownHosts no",
        "CheckHostIP no",
        "UpdateHostKeys no",
        # Azure drops a connection that is idle for four minutes.
        "ServerAliveInterval 15",
    ]
    blocks = (
        "\n  ".join([*_own_lines(machine, inventory.head, access.bastion_id), *shared]) + "\n"
        for machine in inventory.machines
        if address_of(machine)
    )
    return "\n".join(blocks)


def write(inventory: Inventory, access: Access, folder: Path) -> Path:
    """Write a file for `ssh -F`. Concurrent calls, as from mpirun, each find a whole one."""
    text = f"{render(inventory, access)}\n{USERS_OWN}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    who = hashlib.sha256(f"{access.user}/{access.key}".encode()).hexdigest()[:8]
    file = folder / f"ssh_config.{who}"
    replace_file(file, text)
    return file


def quoted(path: Path) -> str:
    if re.search(r'["\\\x00-\x1f]|\$\{', str(path)):
        raise InputError(
            f"OpenSSH's configuration cannot hold the path {str(path)!r}",
            fix="use one without quotes, backslashes or ${",
        )
    return '"{}"'.format(str(path).replace("%", "%%"))


def _own_lines(machine: Machine, head: Head | None, bastion_id: str | None) -> Iterator[str]:
    names = [machine.name, machine.name.lower()]
    if isinstance(machine, Node) and _HOST_NAME.fullmatch(machine.instance_name):
        names.append(machine.instance_name)
    yield f"Host {' '.join(dict.fromkeys(names))}"
    yield f"HostName {address_of(machine)}"
    yield f"HostKeyAlias {host_key_alias(machine)}"
    if head and machine is not head:
        yield f"ProxyJump {head.name}"
    elif bastion_id:
        yield f"ProxyCommand {bastion.proxy_command(bastion_id, machine.resource_id)}"
    if bastion_id:
        yield f"ConnectTimeout {bastion.START_SECONDS + 10}"
