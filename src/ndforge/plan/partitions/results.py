"""What `mig` answers."""

from dataclasses import dataclass

from ndforge.catalogue.mig.aks import Strategy
from ndforge.plan.answer import Answer


@dataclass(frozen=True, kw_only=True)
class GpuInstance:
    profile: str
    start: int  # the first of its memory slots, from 0
    slots: int


@dataclass(frozen=True, kw_only=True)
class PlannedPool:
    name: str
    strategy: Strategy
    layout: tuple[str, ...]  # of one GPU, in the order to create them
    placement: tuple[GpuInstance, ...]
    nodes: int
    limited_by: str | None  # slices, cpu, memory or pods: what one node fewer would lack
    resources: dict[str, int] | None  # of one node; None if the number of GPUs is unknown
    node_selector: dict[str, str]
    taint: str
    az_flags: tuple[str, ...] | None  # for `az aks nodepool add`; None if AKS cannot build it


@dataclass(frozen=True, kw_only=True)
class Slices:
    """One profile's supply and demand."""

    profile: str
    pool: str | None = None  # None, like `resource`, if no pool has the profile
    resource: str | None = None
    demand: int
    offered: int = 0
    idle: int = 0
    pending: int


@dataclass(frozen=True, kw_only=True)
class Alternative:
    strategy: str
    nodes: int
    vcpus: int
    usd_per_hour: float | None
    pools: tuple[PlannedPool, ...]


@dataclass(frozen=True, kw_only=True)
class MigPlan(Answer):
    """Without a plan, `pools` is empty and the totals are None."""

    size: str
    gpu: str
    gpus: int | None
    profiles: tuple[str, ...]
    quota_family: str | None
    strategy: str | None = None
    nodes: int | None = None
    vcpus: int | None = None
    replacement_peak_vcpus: int | None = None
    usd_per_hour: float | None = None
    usd_per_month: float | None = None
    pools: tuple[PlannedPool, ...] = ()
    slices: tuple[Slices, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    nearest_layouts: tuple[tuple[str, ...], ...] = ()
