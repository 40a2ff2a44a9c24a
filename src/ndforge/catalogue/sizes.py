"""The GPU sizes in `sizes.toml`, found by whatever people type."""

import difflib
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any

from ndforge.catalogue.names import decode
from ndforge.catalogue.units import GIB
from ndforge.errors import InputError
from ndforge_node.settings import Hardware

HPC_IMAGE = "microsoft-dsvm:ubuntu-hpc:2404"


@dataclass(frozen=True, kw_only=True)
class Size:
    name: str
    family: str | None
    vcpus: int
    memory_gib: int
    architecture: str = "x64"
    gpu: str
    gpu_vendor: str = "nvidia"
    gpus: int
    gpu_memory_gb: int
    gpu_memory_mib: int | None = None
    gpu_tflops: int
    bfloat16: bool = True
    nvlinks: int = 0
    all_reduce_floor_gbs: float | None = None
    ib_ports: int = 0
    ib_gbps: int = 0
    ib_floor_gbps: int = 0
    pcie_generation: int = 5
    nvme_disks: int
    rack_nodes: int | None = None
    image: str = HPC_IMAGE
    pytorch_image: str = "nvcr.io#nvidia/pytorch:25.06-py3"  # for x86-64 and Arm64
    topology_file: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict, hash=False)
    usd_per_hour: float | None = None
    documented: bool = True

    @property
    def rdma(self) -> bool:
        return self.ib_ports > 0

    @property
    def memory_bytes(self) -> int:
        return self.memory_gib * GIB

    @property
    def domain_nodes(self) -> int:
        """The VMs that are rented together and share NVLink: a whole rack, or else one."""
        return self.rack_nodes or 1

    @property
    def nvlink_domain(self) -> int:
        """The GPUs that NVLink or Infinity Fabric joins. NC sizes have PCIe cards, in pairs."""
        if self.name.startswith("Standard_NC"):
            return min(self.gpus, 2)
        return self.gpus * self.domain_nodes

    @property
    def experimental(self) -> bool:
        return self.rack_nodes is not None or not self.documented

    @property
    def for_agent(self) -> Hardware:
        """What the node agent is told to expect."""
        return Hardware(
            size=self.name,
            gpu_vendor=self.gpu_vendor,
            gpus=self.gpus,
            ib_ports=self.ib_ports,
            ib_rate_gbps=self.ib_floor_gbps,
            nvme_disks=self.nvme_disks,
            nvlinks=self.nvlinks,
            rack_scale=self.rack_nodes is not None,
            topology_file=self.topology_file,
        )

    @property
    def gpu_summary(self) -> str:
        return f"{self.gpus} x {self.gpu} {self.gpu_memory_gb} GB"

    @property
    def gres(self) -> str:
        return f"gpu:{self.gpu.lower()}:{self.gpus}"

    @property
    def collectives(self) -> str:
        return "RCCL" if self.gpu_vendor == "amd" else "NCCL"


def _key(name: str) -> str:
    return re.sub(r"^standard|[\s_-]", "", name.strip().lower())


def _size(name: str, entry: dict[str, Any]) -> Size:
    entry = _DATA["sizes"].get(entry.get("like"), {}) | entry
    entry.pop("like", None)
    environment = {"NCCL_SOCKET_IFNAME": "eth0"}
    environment |= _DATA["environments"].get(entry.get("environment"), {})
    if entry.get("gpu_vendor") != "amd":
        environment["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    # NCCL would take the Ethernet adapter for RDMA. It is left out, rather than the others named,
    # so that an image that names them otherwise works too.
    environment["NCCL_IB_HCA"] = "^mlx5_an"
    ports = [f"mlx5_ib{number}:1" for number in range(entry.get("ib_ports", 0))]
    environment["UCX_NET_DEVICES"] = ",".join(ports) or "eth0"
    # Told its network, NCCL fails without it and does not crawl over TCP.
    environment |= {"NCCL_NET": "IB"} if ports else {"NCCL_IB_DISABLE": "1"}
    if entry.get("topology_file"):
        environment["NCCL_TOPO_FILE"] = entry["topology_file"]
    size = Size(name=name, **entry)
    return replace(size, environment=environment, ib_floor_gbps=size.ib_floor_gbps or size.ib_gbps)


def _undocumented(name: str, like: str) -> Size:
    entry = _DATA["sizes"][like] | {"family": None, "usd_per_hour": None, "documented": False}
    decoded = decode(name)
    if not (decoded and decoded.rdma):
        entry |= {"ib_ports": 0, "ib_gbps": 0}
    return _size(name, entry)


_DATA = tomllib.loads(files(__package__).joinpath("sizes.toml").read_text(encoding="utf-8"))
SIZES: Mapping[str, Size] = {name: _size(name, entry) for name, entry in _DATA["sizes"].items()}
GPU_REGIONS: tuple[str, ...] = tuple(_DATA["regions"])
FAST_STORAGE_REGIONS = frozenset(_DATA["fast_storage_regions"])
PRICES_AS_OF: str = _DATA["prices_as_of"]
MIG_SIZES_LISTED_BY_AKS = frozenset(f"Standard_{name}" for name in _DATA["mig"]["listed_by_aks"])
SAME_GPU_AS: Mapping[str, Size] = {
    f"Standard_{name}": SIZES[f"Standard_{like}"]
    for like, names in _DATA["mig"]["same_gpu_as"].items()
    for name in names
}

_RETIRED = {_key(name) for name in _DATA["retired"]}
_BY_KEY = {_key(name): size for name, size in SIZES.items()} | {
    _key(name): _undocumented(name, like) for name, like in _DATA["undocumented"].items()
}


def find(name: str) -> Size | None:
    """Take a name in any letter case, with or without `Standard_`."""
    return _BY_KEY.get(_key(name))


def lookup(name: str) -> Size:
    """Like `find`, but a name that cannot be used raises an error that says why."""
    refuse_unrentable(name)
    size = find(name)
    if size is None:
        raise unknown_size(name)
    return size


def nearest(name: str, *, similarity: float = 0.5) -> Size | None:
    wanted = _key(name)
    same_gpu = {_key(size.name): size for size in SIZES.values() if size.gpu.lower() in wanted}
    if any(size.gpu.lower() == wanted for size in same_gpu.values()):
        return max(same_gpu.values(), key=lambda size: (size.ib_ports, size.gpu_memory_gb))
    close = difflib.get_close_matches(wanted, same_gpu or map(_key, SIZES), n=1, cutoff=similarity)
    return _BY_KEY[close[0]] if close else None


def unknown_size(name: str) -> InputError:
    guess = nearest(name)
    listing = "`ndforge sizes` lists them all"
    return InputError(
        f"{name} is not a GPU size that ndforge knows",
        fix=f"did you mean {guess.name}? {listing}" if guess else f"choose another; {listing}",
    )


def refuse_unrentable(name: str) -> None:
    key = _key(name)
    if key in _RETIRED or key == "p40":
        raise InputError(
            f"{name} cannot be rented: Azure retired the ND sizes with P40 GPUs on 2023-09-06, "
            "though their quota row (standardNDSFamily) is still listed",
            fix="use Standard_ND96amsr_A100_v4, or another size from `ndforge sizes`",
        )
    if "maia" in key:
        raise InputError(
            f"{name} cannot be rented: Maia accelerators run Microsoft's own services, such as "
            "Azure OpenAI, and Azure lists no VM size with them",
            fix="use Standard_ND96isr_H100_v5, or another size from `ndforge sizes`",
        )


def require_region(name: str) -> None:
    """For a new stack's file. The file itself may name any region, as Azure keeps adding them."""
    known = [*GPU_REGIONS, *_DATA["other_regions"]]
    if name not in known:
        close = difflib.get_close_matches(name[:100], known, n=2, cutoff=0.8)
        guess = (
            f"did you mean {' or '.join(sorted(close))}?" if close else "give one such as eastus."
        )
        fix = f"{guess} For a region that is new, change ndforge:region in the file afterwards"
        raise InputError(f"ndforge knows no region named {name[:100]}", fix=fix)
