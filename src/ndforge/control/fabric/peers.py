"""Let the admin log in from machine to machine, as mpirun does, with host keys checked."""

import io
import re
import shlex
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from ipaddress import ip_network
from pathlib import Path

from ndforge.control.cluster import Cluster
from ndforge.control.errors import UnreachableError
from ndforge.control.inventory import Machine
from ndforge.operate.access.reply import Reply
from ndforge.words import grouped

FOLDER = "/etc/ndforge/peers"

_HOST_KEY = re.compile(r"^ssh-ed25519 [\w+/=]+", re.MULTILINE)
_PRIVATE_KEY = re.compile(r"-----BEGIN OPENSSH.*?END OPENSSH PRIVATE KEY-----\n", re.DOTALL)
_ASK = f"cat /etc/ssh/ssh_host_ed25519_key.pub && {{ cat {FOLDER}/key 2>/dev/null || true; }}"
# The files come on stdin, so that the key is in no process's arguments.
_INSTALL = f"""\
set -e
mkdir -p {FOLDER} /etc/ssh/ssh_config.d
cd {FOLDER}
tar -xm --no-same-owner
chown "$admin" key
touch known_hosts
awk '!seen[$1]++' new_hosts known_hosts >merged_hosts
chmod 644 merged_hosts
mv merged_hosts known_hosts
mv ssh_config /etc/ssh/ssh_config.d/ndforge.conf
sudo -Hu "$admin" sh -ec 'umask 077; mkdir -p ~/.ssh; file=~/.ssh/authorized_keys
  grep -qsxFf authorized_key "$file" || printf "\\n%s\\n" "$(cat authorized_key)" >>"$file"'
"""
_SSH_CONFIG = f"""\
Match localuser {{admin}} exec "ssh-keygen -F '%h' -f {FOLDER}/known_hosts"
  IdentityFile {FOLDER}/key
  UserKnownHostsFile {FOLDER}/known_hosts
  StrictHostKeyChecking yes
  UpdateHostKeys no
"""


def introduce(
    cluster: Cluster, machines: Sequence[Machine], files: Mapping[str, str] | None = None
) -> None:
    """`files`, by name, are put beside the key. A key that is in use already is kept."""
    answers = _all_ok(cluster.ssh.each(machines, _ASK, root=True))
    hosts = [
        f"{name} {key}\n"
        for machine in machines
        for key in _HOST_KEY.findall(answers[machine.name])[:1]
        for name in (machine.name, machine.address)
    ]
    kept = (key for text in answers.values() for key in _PRIVATE_KEY.findall(text))
    private, public = _key_pair(next(kept, None))
    near = sorted({str(ip_network(f"{each.address}/16", strict=False)) for each in machines})
    admin = cluster.inventory.admin
    archive = _archive(
        {
            **(files or {}),
            "key": private,
            "authorized_key": f'from="{",".join(near)}" {public}',
            "new_hosts": "".join(hosts),
            "ssh_config": _SSH_CONFIG.format(admin=admin),
        }
    )
    script = f"admin={shlex.quote(admin)}\n{_INSTALL}"
    # The first goes alone: on a shared home it writes the line that the others would race to add.
    for batch in (machines[:1], machines[1:]):
        _all_ok(cluster.ssh.each(batch, script, stdin=archive, root=True))


def _key_pair(private: str | None) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "key"
        if private:
            file.touch(mode=0o600)
            file.write_text(private)
        else:
            _keygen("-q", "-t", "ed25519", "-N", "", "-C", "ndforge-peers", "-f", str(file))
        return file.read_text(), _keygen("-y", "-f", str(file))


def _keygen(*arguments: str) -> str:
    return subprocess.check_output(["ssh-keygen", *arguments], stdin=subprocess.DEVNULL, text=True)


def _archive(files: Mapping[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text.encode()), 0o600 if name == "key" else 0o644
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def _all_ok(replies: Mapping[str, Reply]) -> dict[str, str]:
    if problems := grouped({name: reply.problem for name, reply in replies.items()}):
        raise UnreachableError(
            "; ".join(f"{names} cannot be set up for mpirun: {why}" for why, names in problems),
            fix="see `ndforge status`, and name only nodes that answer",
        )
    return {name: reply.text for name, reply in replies.items()}
