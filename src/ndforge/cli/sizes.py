"""`ndforge sizes`"""

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer

from ndforge import catalogue
from ndforge.catalogue import Size
from ndforge.cli.common import JsonOption
from ndforge.cli.terminal import table

_PRICE_NOTE = f"Prices are Linux list prices of {catalogue.PRICES_AS_OF}, in eastus or eastus2."


def sizes(
    name: Annotated[str | None, typer.Argument(help="Any VM size name, to decode.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the GPU sizes, or decode one size's name."""
    if name is None:
        listed = [asdict(size) for size in catalogue.SIZES.values()]
        print(json.dumps({"sizes": listed}, indent=2) if as_json else _list())
        return
    catalogue.refuse_unrentable(name)
    size = catalogue.find(name)
    decoded = catalogue.decode(size.name if size else name)
    if decoded is None:
        raise catalogue.unknown_size(name)
    near = catalogue.nearest(name) if decoded.has_gpus and not size else None
    if as_json:
        report: dict[str, Any] = {
            "name": size.name if size else str(decoded),
            "parts": [{"part": part, "meaning": meaning} for part, meaning in decoded.explain()],
            "size": asdict(size) if size else None,
            "nearest": near.name if near else None,
        }
        print(json.dumps(report, indent=2))
        return
    print(size.name if size else decoded)
    print(table([("", part, meaning) for part, meaning in decoded.explain()]), end="\n\n")
    hint = f" Did you mean {near.name}?" if near else ""
    print(_details(size) if size else f"It is not in the GPU catalogue.{hint}")


def _infiniband(size: Size) -> str:
    return f"{size.ib_ports} x {size.ib_gbps} Gb/s" if size.rdma else "none"


def _price(size: Size) -> str:
    return f"{size.usd_per_hour:.2f}" if size.usd_per_hour else "unknown"


def _list() -> str:
    rows: list[tuple[object, ...]] = [("SIZE", "GPUS", "INFINIBAND", "VCPUS", "USD/HOUR", "NOTES")]
    for size in catalogue.SIZES.values():
        notes = ["ROCm"] if size.gpu_vendor == "amd" else []
        if size.rack_nodes:
            notes += [size.architecture, f"racks of {size.rack_nodes}", "experimental"]
        hardware = (size.gpu_summary, _infiniband(size), size.vcpus)
        rows.append((size.name, *hardware, _price(size), ", ".join(notes)))
    return f"{table(rows)}\n\n{_PRICE_NOTE}"


def _details(size: Size) -> str:
    rows = [
        ("GPUs", size.gpu_summary),
        ("InfiniBand", _infiniband(size)),
        ("Host", f"{size.vcpus} vCPUs ({size.architecture}), {size.memory_gib} GiB"),
        ("Local NVMe disks", str(size.nvme_disks)),
        ("Quota family", size.family or "unknown"),
        ("Image", size.image),
        ("Topology file", size.topology_file or "none"),
        (f"{size.collectives} settings", " ".join(f"{k}={v}" for k, v in size.environment.items())),
        ("USD per hour", f"{_price(size)} (list price, {catalogue.PRICES_AS_OF})"),
    ]
    if size.rack_nodes:
        rows.append(("Experimental", f"comes in racks of {size.rack_nodes} nodes"))
    if not size.documented:
        rows.append(("Experimental", "Azure does not document it; this is inferred from its name"))
    return table(rows)
