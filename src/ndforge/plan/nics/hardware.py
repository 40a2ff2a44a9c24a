"""A node's NICs, and what PCIe and the collectives library leave of their rate."""

import re
from dataclasses import dataclass, replace
from fractions import Fraction

from ndforge.catalogue import SIZES, Size, find, lookup
from ndforge.catalogue.units import GB
from ndforge.errors import ArgumentError
from ndforge.plan import amounts, ring
from ndforge.plan.amounts import Amount

NDR, XDR = 400, 800
LINK_NAMES = {100: "EDR", 200: "HDR", NDR: "NDR", XDR: "XDR"}

_LINK = re.compile(r"(\d{3}) ?(?:g|gb/s|gbps)?", re.ASCII)
_SLOT = re.compile(r"(?:gen)? ?([3-6])(?:\.0)?(?: ?x(4|8|16))?")


@dataclass(frozen=True)
class Slot:
    generation: int
    lanes: int = 16

    def __str__(self) -> str:
        return f"Gen{self.generation} x{self.lanes}"

    @property
    def rate(self) -> Fraction:
        """Bytes a second, one way. Data sheets add both ways."""
        # Gen6 drops the 128b/130b code for flits that carry 242 bytes in 256.
        payload = Fraction(242, 256) if self.generation == 6 else Fraction(128, 130)
        return (1 << self.generation) * GB * self.lanes * payload / 8

    @classmethod
    def oldest_for(cls, rate: Fraction) -> "Slot | None":
        return next((slot for slot in map(cls, range(3, 7)) if slot.rate >= rate), None)


@dataclass(frozen=True, kw_only=True)
class Server:
    gpu: str
    size: str | None = None
    gpus: int
    nics: int
    ports: int = 1  # of each NIC
    line_gbps: int
    slot: Slot
    nvlink: bool = True
    domain_nodes: int = 1  # that reach each other without a NIC
    rccl: bool = False

    @property
    def domain_gpus(self) -> int:
        return self.gpus * self.domain_nodes

    @property
    def nic_gbps(self) -> int:
        return self.ports * self.line_gbps

    @property
    def ports_rate(self) -> Fraction:
        return self.ports * ring.sustained(self.line_gbps)

    @property
    def rate(self) -> Fraction:
        """Bytes a second that collectives get from one NIC."""
        return min(self.ports_rate, self.slot.rate) * (ring.RCCL_SHARE if self.rccl else 1)

    @property
    def gpu_rate(self) -> Fraction:
        return self.rate * self.nics / self.gpus

    def upgraded(self, line_gbps: int) -> "Server":
        """With one faster port on each NIC, in a slot that keeps up with it."""
        slot = Slot.oldest_for(ring.sustained(line_gbps)) or self.slot
        faster = max(self.slot, slot, key=lambda each: each.rate)
        return replace(self, line_gbps=line_gbps, ports=1, slot=faster)


# Azure rents no such server. This is the usual one for inference.
_L40S = Server(gpu="L40S", gpus=8, nics=2, ports=2, line_gbps=200, slot=Slot(4), nvlink=False)


def with_overrides(
    node: Server,
    node_gpus: Amount | None,
    nics: Amount | None,
    ports: Amount | None,
    link: str | int | None,
    pcie: str | int | None,
) -> Server:
    gpus = amounts.count.optional("node_gpus", node_gpus, most=16) or node.gpus
    cards = min(node.nics, gpus) if nics is None else amounts.count("nics", nics, most=16)
    if cards > gpus:
        fix = f"give {gpus} or fewer, leaving out NICs for storage"
        raise ArgumentError("nics", nics, "the ring model gives a GPU one NIC at most", fix=fix)
    return replace(
        node,
        gpus=gpus,
        nics=cards,
        ports=node.ports if ports is None else amounts.count("ports", ports, most=2),
        line_gbps=node.line_gbps if link is None else _line_gbps(link),
        slot=node.slot if pcie is None else _slot(pcie),
    )


def usual_server(gpu: str | None, size: str | None) -> Server:
    if size is not None:
        if gpu is not None:
            raise ArgumentError("gpu", gpu, "the size names a GPU too", fix="give one or the other")
        return _rented(lookup(size))
    if gpu is not None and (named := find(gpu)):
        return _rented(named)
    nodes = {each.gpu: _rented(each) for each in SIZES.values() if each.rdma} | {"L40S": _L40S}
    node = nodes.get("H100" if gpu is None else gpu.strip().upper())
    if node is None:
        fix = f"choose one of {', '.join(nodes)}, or an Azure size"
        raise ArgumentError("gpu", gpu, "its NICs are not known", fix=fix)
    return node


def _rented(size: Size) -> Server:
    if not size.rdma:
        twins = [each.name for each in SIZES.values() if each.rdma and each.gpu == size.gpu]
        fix = f"keep the job in one VM, or use {' or '.join(twins) or 'a size with an r'}"
        raise ArgumentError("size", size.name, "it has no InfiniBand", fix=fix)
    return Server(
        gpu=size.gpu,
        size=size.name,
        gpus=size.gpus,
        nics=size.ib_ports,
        line_gbps=size.ib_gbps,
        slot=Slot(size.pcie_generation),
        domain_nodes=size.domain_nodes,
        rccl=size.collectives == "RCCL",
    )


def _line_gbps(link: str | int) -> int:
    text = str(link).strip().lower()
    number = _LINK.fullmatch(text)
    for gbps, name in LINK_NAMES.items():
        if text == name.lower() or (number and int(number[1]) == gbps):
            return gbps
    choices = ", ".join(f"{name} or {gbps}G" for gbps, name in LINK_NAMES.items())
    raise ArgumentError("link", link, "there is no such link", fix=f"choose {choices}")


def _slot(pcie: str | int) -> Slot:
    match = _SLOT.fullmatch(str(pcie).strip().lower())
    if match is None:
        fix = "write it like gen5 or gen4x8: gen3 to gen6, with 4, 8 or 16 lanes"
        raise ArgumentError("pcie", pcie, "this is not a PCIe slot", fix=fix)
    return Slot(int(match[1]), int(match[2] or 16))
