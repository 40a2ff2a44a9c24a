"""What the gate is told to expect of a pool, as flags."""

from collections.abc import Sequence

from ndforge import catalogue
from ndforge.spec.aks_pool import Pool


def ib_ports(pool: Pool) -> int:
    size = catalogue.find(pool.size)
    return size.ib_ports if size and pool.fabric else 0


def gate_flags(pool: Pool, gpus: int, partitions: Sequence[str]) -> list[str]:
    """No scratch and no topology file: AKS's nodes have neither."""
    size = catalogue.find(pool.size)
    flags = [f"--gpu-vendor={pool.vendor}", f"--gpus={gpus}"]
    if partitions:
        flags.append(f"--mig={','.join(partitions)}")
    # MIG turns the links off. With no number they are not queried, and the fabric still is.
    if size and not (partitions and size.nvlinks):
        flags.append(f"--nvlinks={size.nvlinks}")
    if size and ib_ports(pool):
        flags += [f"--ib-ports={size.ib_ports}", f"--ib-rate={size.ib_floor_gbps}"]
    return flags
