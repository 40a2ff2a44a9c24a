"""One job on one size: its layout, nodes, quota, pace and cost."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil

from ndforge.catalogue import Size
from ndforge.catalogue.units import GB
from ndforge.plan import prices, ring
from ndforge.plan.training.layout import TrainingJob
from ndforge.plan.training.pace import Pace, nic_rate

MOST_NODES = 100_000
_MOST_STAGES = 64


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    job: TrainingJob
    pace: Pace
    nodes: int | None
    any_tensor_parallel: bool
    any_pipeline: bool
    tokens: int | None
    deadline: Fraction | None
    price: Fraction | None


@dataclass(frozen=True, kw_only=True)
class ClusterOption:
    size: str
    nodes: int
    gpus: int
    data_parallel: int
    tensor_parallel: int
    pipeline: int
    state_bytes_per_gpu: int
    activation_bytes_per_gpu: int
    gpu_memory_bytes: int
    reserve_bytes: int
    quota_family: str | None
    quota_vcpus: int
    batch_tokens: int
    micro_batches: int
    step_seconds: float
    tokens_per_second: float
    bytes_per_nic: int
    required_gbs: float
    sustained_gbs: float | None
    fabric_carries: bool
    usd_per_hour: float | None
    duration_seconds: float | None
    total_usd: float | None


def best_cluster(request: TrainingRequest, size: Size) -> ClusterOption | None:
    """The fewest nodes, and among equals the simplest layout."""
    counts = ((_nodes(request, job, size), job) for job in _layouts(request, size))
    fitting = [(nodes, job) for nodes, job in counts if nodes]
    if not fitting:
        return None
    nodes, job = min(fitting, key=lambda pair: pair[0])
    return _cluster(request, job, size, nodes)


def _layouts(request: TrainingRequest, size: Size) -> Iterator[TrainingJob]:
    job = request.job
    powers = (2**power for power in range(min(job.model.layers, _MOST_STAGES).bit_length()))
    degrees = job.model.splits(size.nvlink_domain)
    for stages in powers if request.any_pipeline else [job.pipeline]:
        for degree in degrees if request.any_tensor_parallel else [job.tensor_parallel]:
            yield replace(job, tensor_parallel=degree, pipeline=stages)


def _nodes(request: TrainingRequest, job: TrainingJob, size: Size) -> int | None:
    nodes = request.nodes or job.fewest_nodes(size)
    if nodes and request.tokens and request.deadline and not request.nodes:
        needed, step = request.tokens / request.deadline, job.node_step(size)
        # A node gets no faster as more join, so scaling up by the shortfall never overshoots.
        while job.can_run(size, nodes) and nodes <= MOST_NODES:
            shortfall = needed / request.pace.throughput(job, size, nodes)
            if shortfall <= 1:
                break
            nodes = ceil(nodes * shortfall / step) * step
    return nodes if nodes and nodes <= MOST_NODES and job.fits(size, nodes) else None


def _cluster(request: TrainingRequest, job: TrainingJob, size: Size, nodes: int) -> ClusterOption:
    pace, ranks = request.pace, job.data_parallel(size, nodes)
    throughput = pace.throughput(job, size, nodes)
    traffic = pace.bytes_per_nic(job, size, nodes)
    busy = pace.compute_seconds(job, size, nodes)
    required = ring.required(traffic, step_seconds=busy, share=pace.comm_share)
    sustained = nic_rate(size) if size.rdma else None
    price = prices.hourly(size, nodes, request.price)
    duration = float(request.tokens / throughput) if request.tokens else None
    return ClusterOption(
        size=size.name,
        nodes=nodes,
        gpus=nodes * size.gpus,
        data_parallel=ranks,
        tensor_parallel=job.tensor_parallel,
        pipeline=job.pipeline,
        state_bytes_per_gpu=ceil(job.state(ranks)),
        activation_bytes_per_gpu=ceil(job.activations),
        gpu_memory_bytes=job.memory.total(size),
        reserve_bytes=round(job.memory.total(size) * job.memory.reserve),
        quota_family=size.family,
        quota_vcpus=nodes * size.vcpus,
        batch_tokens=pace.batch(job, ranks),
        micro_batches=pace.micro_batches(job, ranks),
        step_seconds=float(pace.step_seconds(job, size, nodes)),
        tokens_per_second=float(throughput),
        bytes_per_nic=ceil(traffic),
        required_gbs=float(required / GB),
        sustained_gbs=float(sustained / GB) if sustained else None,
        fabric_carries=required <= (sustained or 0),
        usd_per_hour=price,
        duration_seconds=duration,
        total_usd=price and duration and round(price * duration / 3600, 2),
    )
