"""`ndforge plan fabric`."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

import typer

from ndforge.cli.common import JsonOption
from ndforge.cli.plan.common import REQUIRED, option, planner_arguments, show
from ndforge.cli.terminal import say, table
from ndforge.errors import InputError
from ndforge.plan import fabrics
from ndforge.plan.fabrics.result import FabricPlan
from ndforge.textfiles import overwrite
from ndforge.words import counted, figure
from ndforge_node.findings import Status


def fabric(
    ctx: typer.Context,
    nodes: str = option("N", "GPU nodes.", REQUIRED),
    rails: str = option("N", "Compute adapters in a node: 2, 4 or 8.", "8"),
    switch: str = option("MODEL", "quantum-2 or quantum-x800.", "quantum-2"),
    radix: str | None = option("N", "Ports on a switch, if not the model's."),
    oversubscription: str = option("RATIO", "Downlinks to uplinks, as in 3:1.", "1"),
    trim: bool = typer.Option(
        False, "--trim", help="Give leaves only the uplinks that their nodes need."
    ),
    force_rails: bool = typer.Option(
        False, "--force-rails", help="A leaf for each rail, even if one switch does."
    ),
    ufm: bool = typer.Option(False, "--ufm", help="Keep 4 ports for UFM."),
    adapter: str = option("CAGE", "The adapters' cage: osfp or qsfp112.", "osfp"),
    nodes_per_rack: str = option("N", "Nodes in a rack.", "4"),
    storage_ports: str = option("N", "The ports of all storage servers; adds a storage rail.", "0"),
    svg: str | None = option("FILE", "Draw the design."),
    csv: str | None = option("FILE", "Write the cable list, port by port."),
    as_json: JsonOption = False,
) -> NoReturn:
    """Switches and cables for an InfiniBand cluster of your own.

    \b
    ndforge plan fabric --nodes 127 --ufm --svg fabric.svg --csv cables.csv
    """
    plan = fabrics.fabric(**planner_arguments(ctx, without=("svg", "csv")))
    if svg and csv and _resolved(svg) == _resolved(csv):
        raise InputError("--svg and --csv name the same file", fix="give each its own")
    if plan.status is Status.FAIL:
        if svg or csv:
            say("No file is written, as the design does not fit.")
    else:
        if svg is not None:
            _write("--svg", svg, [fabrics.fabric_svg(plan)])
        if csv is not None:
            _write("--csv", csv, fabrics.fabric_csv(plan))
    show(plan, _describe, as_json)


def _resolved(name: str) -> Path:
    # pathlib's versions raise on an unknown user or a loop of links, and these do not.
    return Path(os.path.realpath(os.path.expanduser(name)))  # noqa: PTH111


def _write(flag: str, name: str, lines: Iterable[str]) -> None:
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    if name.endswith(os.sep) or (os.path.exists(path) and not path.is_file()):  # noqa: PTH110
        raise InputError(f"{flag} is {name or 'empty'}: that is not a file", fix="name a file")
    overwrite(path, map(str.encode, lines))
    say(f"Wrote {name}")


def _describe(plan: FabricPlan) -> str:
    cluster = f"{counted(plan.nodes)} on {plan.rails} rails"
    if not plan.tiers:
        return f"{cluster}: no design. Three tiers hold {plan.most_nodes:,}."
    orders = [("compute", order) for order in plan.cables]
    orders += [("storage", order) for order in plan.storage.cables] if plan.storage else []
    cables = [(name, f"{o.count:,}", o.kind, o.medium, o.ends) for name, o in orders]
    return "\n\n".join(
        [
            f"{cluster}: {_switches(plan.leaves, plan.spines, plan.cores)}",
            table(list(_figures(plan))),
            table([("FABRIC", "COUNT", "PART", "MEDIUM", "ENDS"), *cables]),
        ]
    )


def _switches(leaves: int, spines: int, cores: int = 0) -> str:
    if not spines:
        return "1 switch"
    tiers = [counted(leaves, "leaf", "leaves"), counted(spines, "spine")]
    return ", ".join([*tiers, counted(cores, "core")] if cores else tiers)


def _figures(plan: FabricPlan) -> Iterator[tuple[str, str]]:
    links = {
        "host": plan.host_links,
        "leaf-spine": plan.leaf_spine_links,
        "spine-core": plan.spine_core_links,
    }
    yield "Links", ", ".join(f"{number:,} {tier}" for tier, number in links.items() if number)
    yield "Oversubscription", f"{figure(plan.oversubscription or 1)}:1"
    yield "Injection", f"{figure(plan.injection_gbps / 1000)} Tb/s"
    yield "Bisection", f"{figure(plan.bisection_gbps / 1000)} Tb/s"
    if bus := plan.bus_bandwidth:
        expected = f"~{figure(bus.expected_gbs)} of {figure(bus.ceiling_gbs)} GB/s"
        marks = f"healthy from {figure(bus.healthy_gbs)}, a fault under {figure(bus.faulty_gbs)}"
        yield "Bus bandwidth", f"{expected}; {marks}"
        if bus.scattered_gbs < bus.expected_gbs:
            yield "", f"~{figure(bus.scattered_gbs, 0)} GB/s if ranks are scattered over the leaves"
    yield "Racks", f"{plan.node_racks:,} of nodes, {plan.switch_racks:,} of compute switches"
    if rail := plan.storage:
        ports = f"{rail.node_ports:,} node and {rail.target_ports:,} target ports"
        yield "Storage rail", f"{_switches(rail.leaves, rail.spines)} for {ports}"
