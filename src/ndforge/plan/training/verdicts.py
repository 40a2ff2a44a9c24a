"""What to say of the recommended cluster, or of there being none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil

from ndforge import catalogue, placement, words
from ndforge.catalogue import Size
from ndforge.plan import hardware
from ndforge.plan.training.choice import (
    changes_that_fit,
    cheapest,
    how_to_meet_deadline,
    is_late,
    ways_to_spare_the_fabric,
)
from ndforge.plan.training.clusters import ClusterOption, TrainingRequest
from ndforge_node.findings import Finding, Status


def judge(
    request: TrainingRequest, sizes: Sequence[Size], best: ClusterOption | None
) -> Iterator[Finding]:
    if best is None:
        yield Finding(
            "train-fit",
            Status.FAIL,
            request.job.model.name,
            _why_not(request, sizes),
            "; or ".join(changes_that_fit(request, sizes))
            or "shorten --sequence, or train a smaller model",
        )
        return
    need = best.state_bytes_per_gpu + best.activation_bytes_per_gpu
    usable = best.gpu_memory_bytes - best.reserve_bytes
    message = f"each GPU holds ~{words.size(need)} of the {words.size(usable)} it may use"
    yield Finding("train-fit", Status.PASS, best.size, message)
    yield _fabric(request, best)
    yield from _node_count(request, best)
    yield from _batch(request, best)
    if is_late(request, best):
        yield Finding(
            "train-deadline",
            Status.FAIL,
            best.size,
            f"the run takes ~{words.duration(best.duration_seconds or 0)}, past its deadline",
            how_to_meet_deadline(request, catalogue.lookup(best.size)),
        )


def _fabric(request: TrainingRequest, best: ClusterOption) -> Finding:
    if not best.bytes_per_nic:
        message = "no gradients cross the fabric: each exchange stays inside a node or rack"
        return Finding("train-fabric", Status.PASS, best.size, message)
    carried = best.sustained_gbs or 0
    message = (
        f"gradients need ~{words.figure(best.required_gbs, 1)} GB/s of each NIC, which carries "
        f"{words.figure(carried)}"
    )
    if best.fabric_carries:
        return Finding("train-fabric", Status.PASS, best.size, message)
    fix = "; or ".join(ways_to_spare_the_fabric(request, best))
    return Finding(
        "train-fabric",
        Status.WARN,
        best.size,
        f"{message}: GPUs will wait",
        fix or "try another size",
    )


def _node_count(request: TrainingRequest, best: ClusterOption) -> Iterator[Finding]:
    size = catalogue.lookup(best.size)
    nodes = words.counted(best.nodes)
    if best.nodes > placement.RAISED_NODE_LIMIT:
        yield Finding(
            "train-nodes",
            # Someone who names the count is asking what if, perhaps of a cluster of their own.
            Status.WARN if request.nodes else Status.FAIL,
            best.size,
            f"{nodes} are more than the {placement.RAISED_NODE_LIMIT} that one cluster can hold",
            "; or ".join(changes_that_fit(request, [size])) or "use fewer nodes, or a larger size",
        )
    elif best.nodes > placement.NODE_LIMIT:
        yield Finding(
            "train-nodes",
            Status.WARN,
            best.size,
            f"{nodes} are over Azure's limit of {placement.NODE_LIMIT} on one fabric",
            f"have Azure support raise it to {best.nodes} before you deploy",
        )
    if hardware.whole_racks(size, best.nodes) != best.nodes:
        layout = replace(request.job, tensor_parallel=best.tensor_parallel, pipeline=best.pipeline)
        racked = ceil(best.nodes / layout.node_step(size)) * layout.node_step(size)
        message = f"{nodes} are not whole racks of {size.rack_nodes}"
        yield Finding("train-racks", Status.WARN, best.size, message, f"use {racked} nodes")


def _batch(request: TrainingRequest, best: ClusterOption) -> Iterator[Finding]:
    wanted = request.pace.batch_tokens
    if wanted and best.micro_batches == 1 and best.batch_tokens > wanted:
        yield Finding(
            "train-batch",
            Status.WARN,
            best.size,
            f"one micro-batch on each of {best.data_parallel:,} replicas is already "
            f"{best.batch_tokens:,} tokens, not {wanted:,}",
            "accept the larger batch, or raise --tensor-parallel or --pipeline for fewer replicas",
        )


def _why_not(request: TrainingRequest, sizes: Sequence[Size]) -> str:
    job, nodes = request.job, request.nodes
    size = max(sizes, key=lambda size: (size.rdma, job.memory.total(size)))
    best = "" if len(sizes) == 1 else "even "
    if not size.rdma and (nodes or 1) > 1:
        return f"{size.name} has no InfiniBand, so a job stays on one node"
    if size.nvlink_domain % job.tensor_parallel:
        return f"{job.tensor_parallel} GPUs do not tile an NVLink domain of {size.nvlink_domain}"
    nodes = nodes or (None if size.rdma else 1)
    if nodes and nodes * size.gpus % job.replica_gpus:
        return f"{nodes * size.gpus:,} GPUs do not divide into replicas of {job.replica_gpus}"
    if request.deadline and cheapest(replace(request, deadline=None), sizes):
        return f"no number of nodes of {size.name} meets the deadline"
    state = job.state(job.data_parallel(size, nodes)) if nodes else job.unsharded_state
    needs = [f"{words.size(state)} of state"] if state else []
    needs.append(f"~{words.size(job.activations)} of activations")
    where = f"{nodes:,} x" if nodes else "any number of"
    return (
        f"{best}on {where} {size.name}, each GPU needs {' and '.join(needs)}, and may use "
        f"{words.size(job.memory.usable(size))}"
    )
