"""A cluster as an operator's computer reaches it: the real adapters, and perhaps a stack."""

import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ndforge.control.cluster import Cluster
from ndforge.control.journal import TagJournal
from ndforge.control.ports import Azure
from ndforge.engine.backend import LocalBackend
from ndforge.engine.project import Project
from ndforge.naming import Names
from ndforge.operate.ssh import OpenSsh
from ndforge.operate.ssh_config import Access
from ndforge.spec import ClusterSpec


@dataclass(frozen=True)
class StackConfig:
    project: Project
    name: str
    config: Mapping[str, Any]  # decrypted
    spec: ClusterSpec


class Session(Cluster):
    def __init__(
        self,
        names: Names,
        azure: Azure,
        group: str,  # its name and its subscription
        say: Callable[[str], None],
        stack: StackConfig | None,
        ssh_user: str | None,
        ssh_key: Path | None,
    ) -> None:
        data = LocalBackend.of_user().folder.absolute()
        place = re.sub(r"[^\w.-]", "_", f"{names.cluster}.{group}".lower())
        folder = data / "clusters" / place
        self.stack = stack
        self.spec = stack.spec if stack else None
        self.access = Access(folder / "known_hosts", ssh_user, ssh_key)
        self.ssh = OpenSsh(self.access)
        super().__init__(
            names=names,
            azure=azure,
            shell=self.ssh,
            journal=TagJournal(azure),
            clock=time,
            say=say,
            folder=folder,
            baselines_folder=Path(os.environ.get("NDFORGE_BASELINES") or data / "baselines"),
        )

    def close(self) -> None:
        self.ssh.close()
