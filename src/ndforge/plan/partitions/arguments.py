"""A demand and a node, read from the planner's arguments."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial

from ndforge.catalogue.mig import aks
from ndforge.catalogue.mig.layouts import Layout, parse_layout
from ndforge.catalogue.mig.profiles import Gpu, MigError, Profile
from ndforge.catalogue.mig.sizes import MigSize, mig_size
from ndforge.catalogue.units import GIB, MIB
from ndforge.errors import ArgumentError
from ndforge.plan import amounts
from ndforge.plan.amounts import Amount
from ndforge.plan.partitions.packing import NodeCapacity, PodGroup

PerProfile = Amount | Mapping[str, Amount] | Iterable[str]

_MOST_PODS = 1_000_000
# A comma before three digits groups thousands, and a space may come before a unit.
_BETWEEN = re.compile(r";|,(?!\d{3}(?![\dgG]))|(?<![Mm][Ii][Gg]) (?=[^ ,;=]+=)")


@contextmanager
def _as_argument(name: str) -> Iterator[None]:
    """Add the argument's name to an error from the catalogue."""
    try:
        yield
    except MigError as error:
        raise ArgumentError(name, error.given, error.cause, fix=error.fix) from None


def read_size(name: str) -> MigSize:
    with _as_argument("size"):
        return mig_size(name)


def read_layout(gpu: Gpu, layout: str | Iterable[str]) -> Layout:
    with _as_argument("layout"):
        return parse_layout(gpu, layout)


def read_demand(
    gpu: Gpu, demand: PerProfile, pod_cpu: PerProfile | None, pod_memory: PerProfile | None
) -> tuple[PodGroup, ...]:
    """Smallest profile first, and without those that no pod asks for."""
    counts = {
        profile: amounts.count("demand", given, most=_MOST_PODS, zero=True)
        for profile, given in _entries(gpu, "demand", demand, shared=False).items()
        if profile
    }
    if not any(counts.values()):
        raise ArgumentError("demand", 0, "it asks for no slice", fix="write it like 1g=40,2g=12")
    cpu = _requests(gpu, "pod_cpu", pod_cpu, _millicores, counts)
    read_memory = partial(_bytes, "pod_memory", least=MIB, example="16Gi", zero=True)
    memory = _requests(gpu, "pod_memory", pod_memory, read_memory, counts)
    return tuple(
        PodGroup(profile, count, cpu.get(profile, 0), memory.get(profile, 0))
        for profile, count in sorted(counts.items())
        if count
    )


def with_overrides(
    size: MigSize, gpus: Amount | None, host_memory: Amount | None, hourly_price: Amount | None
) -> MigSize:
    """The size, with what the caller says of it in place of what the catalogue says."""
    if gpus is not None:
        count = amounts.count("gpus", gpus, most=8)
        if size.gpus not in (None, count):
            raise ArgumentError("gpus", gpus, f"{size.name} has {size.gpus}", fix="leave it out")
        size = replace(size, gpus=count)
    if hourly_price is not None:
        size = replace(size, usd_per_hour=float(amounts.price("hourly_price", hourly_price)))
    if host_memory is not None:
        memory = _bytes("host_memory", host_memory, least=GIB, example="1900GiB")
        size = replace(size, memory_bytes=memory)
    return size


def read_max_pods(max_pods: Amount) -> int:
    limit = amounts.count("max_pods", max_pods, most=aks.MOST_MAX_PODS)
    if limit < aks.LEAST_MAX_PODS:
        problem = f"a pool of one node needs room for {aks.LEAST_MAX_PODS} pods"
        fix = f"give {aks.LEAST_MAX_PODS} to {aks.MOST_MAX_PODS}"
        raise ArgumentError("max_pods", max_pods, problem, fix=fix)
    return limit


def node_for(size: MigSize, max_pods: int, demand: Iterable[PodGroup]) -> NodeCapacity:
    gpus, memory = size.gpus, size.memory_bytes
    unknown = f"ndforge's catalogue lacks {size.name}"
    look_up = f"`az vm list-skus --size {size.name}` gives it as"
    if gpus is None:
        raise ArgumentError("gpus", "needed", unknown, fix=f"{look_up} GPUs")
    if memory is None and any(pods.memory_bytes for pods in demand):
        raise ArgumentError("host_memory", "needed", unknown, fix=f"{look_up} MemoryGB, in GiB")
    allocatable = aks.allocatable_memory(memory, max_pods) if memory else 0
    return NodeCapacity(
        gpus, aks.allocatable_millicores(size.vcpus), allocatable, max_pods - aks.SYSTEM_PODS
    )


def _entries(
    gpu: Gpu, name: str, given: PerProfile, *, shared: bool
) -> dict[Profile | None, Amount]:
    """`P=N` pairs. If they may have a `shared` value, one without a profile, it is under None."""
    pairs: list[tuple[str | None, Amount]]
    if isinstance(given, Mapping):
        pairs = [(str(typed), value) for typed, value in given.items()]
    elif isinstance(given, Iterable):
        text = given if isinstance(given, str) else ";".join(map(str, given))
        entries = _BETWEEN.split(re.sub(" ?= ?", "=", " ".join(text.split())))
        split = (entry.rpartition("=") for entry in entries if entry.strip())
        pairs = [(typed if equals else None, value) for typed, equals, value in split]
    else:
        pairs = [(None, given)]
    found: dict[Profile | None, Amount] = {}
    for typed, value in pairs:
        with _as_argument(name):
            profile = None if typed is None else gpu.profile(typed.strip())
        if profile is None and not shared:
            problem = "it needs a profile and a count"
            raise ArgumentError(name, value, problem, fix="write it like 1g=40,2g=12")
        if profile in found:
            what = profile.name if profile else "a value for all pods"
            entry = value if typed is None else f"{typed.strip()}={value}"
            fix = "give each profile once, and join one flag's values with commas: 1g=2,3g=8"
            raise ArgumentError(name, entry, f"{what} is given twice", fix=fix)
        found[profile] = value
    return found


def _requests(
    gpu: Gpu,
    name: str,
    given: PerProfile | None,
    read: Callable[[Amount], int],
    demanded: Mapping[Profile, int],
) -> dict[Profile, int]:
    entries = {} if given is None else _entries(gpu, name, given, shared=True)
    requests = dict.fromkeys(demanded, read(entries.pop(None))) if None in entries else {}
    for profile, value in entries.items():
        if profile is None or profile not in demanded:
            fix = f"name one of {', '.join(map(str, demanded))}"
            raise ArgumentError(name, f"{profile}={value}", "the demand has no such pods", fix=fix)
        requests[profile] = read(value)
    return requests


def _millicores(given: Amount) -> int:
    """As in Kubernetes, 500m is half a core, and a finer request is rounded up."""
    millicores = re.fullmatch(r"\s*(\d{1,7})m\s*", str(given), re.ASCII)
    cores = Fraction(int(millicores[1]), 1000) if millicores else given
    return math.ceil(1000 * amounts.number("pod_cpu", cores, most=10_000, zero=True))


def _bytes(name: str, given: Amount, *, least: int, example: str, zero: bool = False) -> int:
    """As in Kubernetes, 16G is 16GB."""
    spelt = f"{given}B" if re.fullmatch(r"[\d. ]+[kMGgT]", str(given)) else given
    value = amounts.size(name, spelt, most="100TB", zero=zero)
    if 0 < value < least:
        fix = f"give a unit, as in {example}"
        raise ArgumentError(name, given, f"that is only {value:,} bytes", fix=fix)
    return value
