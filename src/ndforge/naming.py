"""The names of a cluster's Azure resources. They are stored state: a change replaces them."""

import hashlib
import re
from dataclasses import dataclass

MAX_CLUSTER_NAME = 40
SUBNET = "nodes"
LUSTRE_SUBNET = "lustre"
CHECKPOINTS = "checkpoints"
DATA = "data"
HOME_SHARE = "home"
EXTENSION = "munge"  # of the type Custom Script, and it carries more than that key
_MAX_HOST_PREFIX = 15
_MAX_STORAGE_ACCOUNT = 24


def _digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def _shorten(name: str, length: int) -> str:
    """Cut a name so that two long ones stay apart."""
    return name if len(name) <= length else f"{name[: length - 5].rstrip('-')}-{_digest(name, 4)}"


def cluster_name(*words: str) -> str:
    """A valid cluster name from free text, such as the project's and the stack's names."""
    slug = re.sub(r"[^a-z0-9]+", "-", "-".join(words).lower()).strip("-")
    return _shorten(slug if slug[:1].isalpha() else f"nd{slug}", MAX_CLUSTER_NAME)


def dns_zone(service: str) -> str:
    """The zone of a storage service's private endpoints: `blob` or `file`."""
    return f"privatelink.{service}.core.windows.net"


def container_url(account: str, container: str) -> str:
    return f"https://{account}.blob.core.windows.net/{container}"


def storage_account(cluster: str, group_id: str) -> str:
    """Account names are global, so the group's id, which holds the subscription, is mixed in."""
    suffix = _digest(f"{group_id.lower()}/{cluster}", 10)
    return cluster.replace("-", "")[: _MAX_STORAGE_ACCOUNT - len(suffix)] + suffix


@dataclass(frozen=True)
class Names:
    cluster: str

    @property
    def resource_group(self) -> str:
        return self.cluster

    @property
    def storage_group(self) -> str:
        return f"{self.cluster}-storage"

    @property
    def home_group(self) -> str:
        return f"{self.cluster}-home"

    @property
    def scale_set(self) -> str:
        return f"{self.cluster}-nodes"

    @property
    def host_prefix(self) -> str:
        return _shorten(self.cluster, _MAX_HOST_PREFIX - 1) + "-"

    @property
    def head(self) -> str:
        return f"{self.cluster}-head"

    @property
    def head_interface(self) -> str:
        return f"{self.head}-nic"

    @property
    def repairer(self) -> str:
        return f"{self.cluster}-repair"

    @property
    def virtual_network(self) -> str:
        return f"{self.cluster}-vnet"

    @property
    def lustre(self) -> str:
        return f"{self.cluster}-lustre"

    @property
    def identity(self) -> str:
        return f"{self.cluster}-identity"

    @property
    def removable(self) -> list[str]:
        """All that the components put in the cluster's group, each before whatever it uses."""
        loop = ("repair", "repair-nic", "repair-nsg", "repair-identity")
        parts = ("nodes", "head", "head-state", "head-nic", "head-ip", "head-nsg", "blob", "file")
        more = ("vnet", "nat", "nat-ip", "nsg", "identity")
        return [
            *(f"{self.cluster}-{part}" for part in loop + parts + more),
            *map(dns_zone, ("blob", "file")),
        ]
