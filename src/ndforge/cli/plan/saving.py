"""`--write-stack`: save a plan as a new stack."""

import math
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from ndforge import catalogue, placement, scaffold, values
from ndforge.catalogue import managed_lustre
from ndforge.catalogue.mig.aks import DEFAULT_MAX_PODS
from ndforge.cli.terminal import say
from ndforge.engine.new_stack import NewStack
from ndforge.errors import InputError
from ndforge.plan.partitions.results import MigPlan
from ndforge.plan.training.planner import TrainingPlan
from ndforge.spec import NAMESPACE, aks_from_config
from ndforge.spec.aks_pool import MAX_KEY
from ndforge_node.findings import Status

_SAVE_BYTES_PER_PARAMETER = 14  # 16-bit weights, 32-bit weights and Adam's two moments
_SAVES_AT_ONCE = 4  # three that are kept, and one being written
_SAVE_SECONDS = 300  # half of a Redeploy's notice
_BASE_HOME_GIB = 100
_HOME_MIB_S, _HOME_MIB_S_PER_GIB = 100, 0.1  # Azure Files' provisioned throughput
_LARGEST_HOME_GIB = 4096  # the smallest Lustre is this large, and four times as fast


def save_cluster(name: str, plan: TrainingPlan, settings: Mapping[str, str | None]) -> str | None:
    """`settings` are stack keys. Those left out come from the project's other stacks."""
    stack, best = NewStack.near(Path.cwd(), name), plan.recommended
    if best is None or plan.status is Status.FAIL:
        say(f"The stack {name} is not written, as the plan fails.")
        return None
    given = {
        "size": best.size,
        "nodes": best.nodes,
        **_room_for_saves(plan),
        **settings,
        "region": _region(stack, settings["region"], best.size, best.nodes),
        "sshPublicKey": settings["sshPublicKey"] or stack.usual_key(),
        "sshFrom": settings["sshFrom"] or stack.usual_ranges(),
    }
    if not given["sshPublicKey"]:
        raise InputError("the stack needs your SSH public key", fix="add --ssh-key FILE")
    if best.nodes > placement.NODE_LIMIT and not settings["nodeLimit"]:
        raise InputError(
            f"{best.nodes} nodes are over Azure's limit of {placement.NODE_LIMIT} on one fabric",
            fix=f"once Azure support has raised it, add --node-limit {best.nodes}",
        )
    config = scaffold.canonical_config(given, project=stack.project_name, stack=name)
    if given.get("lustreTib"):
        say(f"It has {given['lustreTib']} TiB of Lustre for the saves, which bills until deleted.")
    if not given["sshFrom"]:
        say("The head node gets no public address, as there is no --ssh-from.")
    return _written(stack, config, f"{best.nodes} x {best.size}")


def _room_for_saves(plan: TrainingPlan) -> dict[str, int]:
    """The home while it writes a save well within a maintenance notice, and else Lustre."""
    save = (plan.trained_parameters or 0) * _SAVE_BYTES_PER_PARAMETER
    if plan.parameters != plan.trained_parameters:
        save += (plan.parameters or 0) * 2  # sharded saves of adapters hold the frozen weights too
    room, rate = save * _SAVES_AT_ONCE, save / _SAVE_SECONDS
    gib = _BASE_HOME_GIB + math.ceil(room / 2**30)
    gib = max(gib, math.ceil((rate / 2**20 - _HOME_MIB_S) / _HOME_MIB_S_PER_GIB))
    if gib <= _LARGEST_HOME_GIB:
        return {"homeGb": gib}
    tib = max(room / 2**40, rate / 1e6 / managed_lustre.FASTEST)
    return {"lustreTib": managed_lustre.rounded_up(tib, managed_lustre.FASTEST)}


def save_pools(
    name: str, plan: MigPlan, settings: Mapping[str, str | None], *, max_pods: int
) -> str | None:
    stack = NewStack.near(Path.cwd(), name)
    if not (plan.pools and plan.nodes) or plan.status is Status.FAIL:
        say(f"The stack {name} is not written, as the plan fails.")
        return None
    common = {
        "gpus": None if catalogue.find(plan.size) else plan.gpus,
        "zone": settings["zone"],
        "maxPods": None if max_pods == DEFAULT_MAX_PODS else max_pods,
    }
    pools = {
        key: {"size": plan.size, **pool, **{k: v for k, v in common.items() if v}}
        for key, pool in _pool_settings(plan)
    }
    region = values.region(_region(stack, settings["region"], plan.size, plan.nodes))
    config = {f"{NAMESPACE}:region": region, f"{NAMESPACE}:pools": pools}
    aks_from_config(config, project=stack.project_name, stack=name)
    say("Its API server lets nobody in until ndforge:apiFrom lists where you work from.")
    return _written(stack, config, f"{plan.nodes} x {plan.size}")


def _pool_settings(plan: MigPlan) -> Iterator[tuple[str, dict[str, object]]]:
    mixed = 0
    for pool in plan.pools:
        if pool.strategy == "single":
            yield pool.name[:MAX_KEY], {"nodes": pool.nodes, "mig": pool.layout[0]}
        else:
            mixed += 1
            layout = {"mig": ",".join(pool.layout), "strategy": "mixed"}
            yield f"mixed{mixed if mixed > 1 else ''}", {"nodes": pool.nodes, **layout}


def _region(stack: NewStack, given: str | None, size: str, nodes: int) -> object:
    if region := given or stack.shared("region"):
        return region
    scan = f"ndforge preflight --size {size} --nodes {nodes} --all-regions"
    raise InputError("the stack needs a region", fix=f"add --region; `{scan}` finds one")


def _written(stack: NewStack, config: Mapping[str, object], summary: str) -> str:
    path = stack.write(config)
    say(f"Wrote {os.path.relpath(path)}: {summary} in {config['ndforge:region']}. Next:")
    if not Path.cwd().is_relative_to(stack.root):
        say(f"  cd {shlex.quote(os.path.relpath(stack.root))}")
    say(f"  ndforge rehearse -- ndforge up -s {stack.name}   # try it with no Azure account")
    say(f"  ndforge preflight -s {stack.name}\n  ndforge up -s {stack.name}\n")
    return str(path)
