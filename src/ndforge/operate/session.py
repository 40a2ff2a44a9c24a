"""A cluster as an operator's computer reaches it: the real adapters, and perhaps a stack."""

import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ndforge import values
from ndforge.arm import ids
from ndforge.control.cluster import Cluster
from ndforge.control.journal import TagJournal
from ndforge.engine.backend import LocalBackend
from ndforge.engine.project import Project
from ndforge.engine.state import Place
from ndforge.errors import InputError
from ndforge.naming import Names
from ndforge.operate.ssh import OpenSsh
from ndforge.operate.ssh_config import Access, private_key
from ndforge.spec import ClusterSpec

if TYPE_CHECKING:  # Pulumi and the Azure SDK are slow to load
    from ndforge.engine.stack import Stack
    from ndforge.operate.fleet import Fleet


@dataclass(frozen=True)
class StackConfig:
    project: Project
    name: str
    config: Mapping[str, Any]  # decrypted
    spec: ClusterSpec
    opened: "Stack | None" = None  # for a command that changes the cluster

    @property
    def place(self) -> Place:
        names = Names(str(self.spec.name))
        return Place(names.cluster, self.spec.resource_group or names.resource_group)


class Session(Cluster):
    def __init__(
        self,
        fleet: "Fleet",
        say: Callable[[str], None],
        stack: StackConfig | None,
        ssh_user: str | None,
        ssh_key: Path | None,
    ) -> None:
        data = LocalBackend.of_user().folder.absolute()
        place = re.sub(
            r"[^\w.-]", "_", f"{fleet.names.cluster}.{fleet.group}.{fleet.subscription}".lower()
        )
        folder = data / "clusters" / place
        self.stack = stack
        self.spec = stack.spec if stack else None
        if stack and not ssh_key:
            named = str(stack.config.get("ndforge:sshPublicKey", ""))
            ssh_key = private_key(stack.spec.ssh_public_key, named, stack.project.root)
        key = ssh_key and ssh_key.absolute()
        self.access = Access(folder / "known_hosts", ssh_user, key, _bastion_id(self.spec))
        self.ssh = OpenSsh(self.access)
        super().__init__(
            names=fleet.names,
            azure=fleet,
            shell=self.ssh,
            journal=TagJournal(fleet),
            clock=time,
            say=say,
            folder=folder,
            baselines_folder=Path(os.environ.get("NDFORGE_BASELINES") or data / "baselines"),
        )

    def close(self) -> None:
        self.ssh.close()


def _bastion_id(spec: ClusterSpec | None) -> str | None:
    if not (given := os.environ.get("NDFORGE_BASTION_ID")):
        return spec.bastion_id if spec else None
    try:
        return values.resource_id(given, ids.BASTION)
    except InputError as error:
        raise InputError(f"NDFORGE_BASTION_ID: {error.cause}", fix=error.fix) from None
