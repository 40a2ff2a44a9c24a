"""Accounts with the same ids on every machine, as NFS and Slurm know only the numbers."""

from __future__ import annotations

from ndforge_node.setup.machine import Machine
from ndforge_node.site import HOME, KEYS_DIR, LUSTRE, REPAIR_USER

_SLURM_ID = 11100
_MARK = "ndforge user"
_SUDOERS = "/etc/sudoers.d/ndforge"
_REPAIR_HOME = f"/var/lib/{REPAIR_USER}"
# Keys stay on each machine, so that an empty or lost home locks nobody out.
_SSHD_CONFIG = f"AuthorizedKeysFile {KEYS_DIR}/%u .ssh/authorized_keys\n"


def create(machine: Machine) -> None:
    host, users = machine.host, machine.site.users
    if machine.site.slurm:
        _ensure(machine, "slurm", _SLURM_ID, "--system", "--shell", "/usr/sbin/nologin")
    for user in users:
        _ensure(machine, user.name, user.uid, "--shell", "/bin/bash", "--comment", _MARK)
        host.save(f"{KEYS_DIR}/{user.name}", "".join(f"{key}\n" for key in user.keys))
    listed = {user.name for user in users}
    for name, _, _, _, comment, *_ in _entries(machine):
        if comment == _MARK:
            machine.run("usermod", "--expiredate", "" if name in listed else "1", name)
    rules = (f"{user.name} ALL=(ALL) NOPASSWD:ALL\n" for user in users if user.sudo)
    host.save(_SUDOERS, "".join(rules), 0o440)
    _admit_the_repair_loop(machine)
    if host.save("/etc/ssh/sshd_config.d/10-ndforge.conf", _SSHD_CONFIG):
        machine.run("systemctl", "try-reload-or-restart", "ssh.service")


def make_homes(machine: Machine) -> None:
    """Machines that boot together race here, so a home appears whole or not at all."""
    script = (
        'draft=$(mktemp -d "$1.XXXXXX") && cp -RT /etc/skel "$draft" && chown -R "$2:" "$draft"'
        ' && mv -T "$draft" "$1"; rm -rf "$draft"; test -d "$1"'
    )
    for user in machine.site.users:
        home = f"{HOME}/{user.name}"
        if not machine.host.exists(home):
            machine.run("sh", "-c", script, "sh", home, user.name)
        own = f"{LUSTRE}/{user.name}"
        if any(it.path == LUSTRE for it in machine.site.shares) and not machine.host.exists(own):
            machine.run("install", "-d", "-m", "750", "-o", user.name, "-g", user.name, own)


def _admit_the_repair_loop(machine: Machine) -> None:
    """Its home is on this machine, so that it gets in while the shared one hangs."""
    key, keys = machine.site.repair_key, f"{_REPAIR_HOME}/.ssh/authorized_keys"
    if not (key or machine.host.exists(keys)):
        return
    if not machine.ask("id", "--user", REPAIR_USER):
        options = ("--system", "--password", "*", "--shell", "/bin/bash")
        machine.run("useradd", *options, "--home-dir", _REPAIR_HOME, REPAIR_USER)
    # It goes through the head to the nodes.
    machine.host.save(keys, key and f"restrict,port-forwarding {key}\n")
    rule = key and f"{REPAIR_USER} ALL=(ALL) NOPASSWD:ALL\n"
    machine.host.save(f"{_SUDOERS}-repair", rule, 0o440)


def _ensure(machine: Machine, name: str, uid: int, *options: str) -> None:
    # ROCm's devices are open only to these groups.
    groups = [group for group in ("render", "video") if machine.ask("getent", "group", group)]
    current = machine.ask("id", "--user", name)
    if not current:
        if not machine.ask("getent", "group", name):
            machine.run("groupadd", "--gid", str(uid), name)
        ids = ("--uid", str(uid), "--gid", name, "--home-dir", f"{HOME}/{name}")
        machine.run("useradd", "--no-create-home", "--password", "*", *ids, *options, name)
    elif current != str(uid):
        machine.run("groupmod", "--gid", str(uid), name)
        machine.run("usermod", "--uid", str(uid), name)
    if groups and uid != _SLURM_ID:
        machine.run("usermod", "--append", "--groups", ",".join(groups), name)


def _entries(machine: Machine) -> list[list[str]]:
    lines = (machine.host.read("/etc/passwd") or "").splitlines()
    return [line.split(":") for line in lines if line.count(":") == 6]
