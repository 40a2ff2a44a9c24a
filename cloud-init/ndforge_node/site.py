"""What makes machines one cluster: their accounts, shared folders and scheduler."""

from __future__ import annotations

import contextlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from ndforge_node import store
from ndforge_node.errors import UsageError
from ndforge_node.settings import SECRET_SETTINGS_FILE

SITE_FILE = Path("/etc/ndforge/site.json")
SETUP_FILE = "setup.json"  # in the state folder: how this boot's setup went
ENVIRONMENT_FILE = Path("/etc/ndforge/environment")
SLURM_CONFIG_FILE = Path("/etc/ndforge/slurm.json")
MUNGE_KEY_FILE = "/etc/ndforge/munge.key"
KEYS_DIR = "/etc/ssh/ndforge-keys"
REPAIR_USER = "ndforge-repair"
HOME = "/home"
LUSTRE = "/shared"  # where the stack's own Lustre is mounted
CONTROLLER_PORT = 6817
CONTROLLER_DISK = "/var/lib/ndforge-controller"
REPAIR_FOLDER = f"{CONTROLLER_DISK}/repair"
NO_TEAM = "no-team"
# Slurm's daemons start only once this exists, so never before the mounts and the key.
DAEMON_OPTIONS_FILE = "/run/ndforge/slurm.env"
PLUGINS_DIR = "/etc/ndforge/plugstack.d"


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    keys: list[str]
    sudo: bool = False


@dataclass(frozen=True)
class Share:
    kind: str
    source: str
    path: str
    options: str


@dataclass(frozen=True)
class Slurm:
    version: str
    controller: str  # its address
    gres: str | None  # such as gpu:h100:8; None on the head
    containers: bool
    microsoft_url: str
    github_url: str


@dataclass(frozen=True)
class Monitoring:
    """Only the head has more than the name."""

    cluster: str
    usd_per_node_hour: float | None = None
    is_spot: bool = False
    rules: str = ""
    notify_command: str | None = None
    remote_write: str | None = None

    def unsealed(self) -> Monitoring:
        """With those of the last two that are secrets."""
        with contextlib.suppress(OSError):
            return replace(self, **store.read(SECRET_SETTINGS_FILE))
        return self


@dataclass(frozen=True)
class Team:
    name: str
    share: int = 1
    max_gpus: int | None = None
    users: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Accounting:
    teams: list[Team]


@dataclass(frozen=True)
class Site:
    users: list[User] = field(default_factory=list)
    shares: list[Share] = field(default_factory=list)
    slurm: Slurm | None = None
    repair_key: str = ""  # the repair loop's public key
    monitoring: Monitoring | None = None
    accounting: Accounting | None = None  # on the head

    def to_json(self) -> str:
        return store.dumps({key: value for key, value in asdict(self).items() if value != ""})

    @classmethod
    def load(cls, path: Path) -> Site:
        try:
            content = store.read(path)
            monitoring, accounting = content.get("monitoring"), content.get("accounting")
            return cls(
                [store.build(User, user) for user in content["users"]],
                [store.build(Share, share) for share in content["shares"]],
                store.build(Slurm, content["slurm"]) if content["slurm"] else None,
                content.get("repair_key", ""),
                monitoring and store.build(Monitoring, monitoring),
                accounting and Accounting([store.build(Team, it) for it in accounting["teams"]]),
            )
        except (KeyError, OSError, TypeError, ValueError) as error:
            raise UsageError(
                f"cannot use {path}: {error!r}", fix="restore the file, or name another with --site"
            ) from None
