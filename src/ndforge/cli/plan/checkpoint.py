"""`ndforge plan checkpoint`."""

from typing import Annotated, NoReturn

from ndforge import words
from ndforge.cli.plan.common import (
    JsonOption,
    ModelOption,
    ParametersOption,
    naming_flags,
    show,
)
from ndforge.cli.plan.flags import Flag
from ndforge.cli.terminal import table
from ndforge.plan import checkpoints
from ndforge.plan.checkpoints import CheckpointPlan


def checkpoint(
    nodes: Annotated[str, Flag("N", "The job's nodes; each saves an equal shard.")],
    model: ModelOption = None,
    parameters: ParametersOption = None,
    contents: Annotated[str, Flag("KIND", "full, fp32 (no 16-bit copy) or weights.")] = "full",
    checkpoint_size: Annotated[
        str | None, Flag("BYTES", "A whole checkpoint, in place of a model.")
    ] = None,
    save_rate: Annotated[str, Flag("RATE", "One node's, to its own disks.")] = "2GB/s",
    save_time: Annotated[
        str | None, Flag("TIME", "A measured stall, in place of the save rate.")
    ] = None,
    upload_rate: Annotated[str, Flag("RATE", "One node's, to storage.")] = "1.1GB/s",
    store_rate: Annotated[str, Flag("RATE", "What storage takes from all nodes.")] = "60Gb/s",
    node_mtbf: Annotated[str, Flag("TIME", "One node's mean time between failures.")] = "2000h",
    restart: Annotated[str, Flag("TIME", "From a failure to training again.")] = "10min",
    interval: Annotated[
        str | None, Flag("TIME", "Judge this interval, in place of the best.")
    ] = None,
    size: Annotated[str | None, Flag("SIZE", "An Azure size, to price the waste.")] = None,
    hourly_price: Annotated[str | None, Flag("USD", "What one node costs you an hour.")] = None,
    as_json: JsonOption = False,
) -> NoReturn:
    """Size checkpoints, choose their interval, and test them against Azure's notices.

    ndforge plan checkpoint --model 70B --nodes 16 --size ND96isr_H100_v5
    """
    with naming_flags():
        answer = checkpoints.checkpoint(
            nodes=nodes,
            model=model,
            parameters=parameters,
            contents=contents,
            checkpoint_size=checkpoint_size,
            save_rate=save_rate,
            save_time=save_time,
            upload_rate=upload_rate,
            store_rate=store_rate,
            node_mtbf=node_mtbf,
            restart=restart,
            interval=interval,
            size=size,
            hourly_price=hourly_price,
        )
    show(answer, _describe, as_json)


def _describe(plan: CheckpointPlan) -> str:
    def mark(field: str) -> str:
        return "~" * (field in plan.estimates)

    def every(seconds: float, waste: float) -> str:
        return f"every ~{words.duration(seconds)}, losing ~{words.percent(waste)}"

    headline = (
        f"A checkpoint every {mark('interval_seconds')}{words.duration(plan.interval_seconds)} "
        f"loses ~{words.percent(plan.waste_share)} of the time"
    )
    if plan.monthly_waste_usd is not None:
        headline += f", or ~{words.dollars(plan.monthly_waste_usd)} a month"
    rough = mark("checkpoint_bytes")
    limit = "storage" if plan.upload_limit == "store" else "the nodes"
    rows = [
        (
            "Size",
            f"{rough}{words.size(plan.checkpoint_bytes)} on {words.counted(plan.nodes, 'node')}"
            + f", {rough}{words.size(plan.node_bytes)} each" * (plan.nodes > 1),
        ),
        (
            "Save",
            f"{mark('save_seconds')}{words.duration(plan.save_seconds)}, with training stalled",
        ),
        (
            "Upload",
            f"~{words.duration(plan.upload_seconds)} at ~{words.figure(plan.upload_gbs)} GB/s, "
            f"limited by {limit}",
        ),
        ("Failures", f"one every ~{words.duration(plan.mtbf_seconds)}"),
        ("Young", every(plan.young_seconds, plan.young_waste_share)),
        ("Daly", every(plan.daly_seconds, plan.daly_waste_share)),
        (
            "Upload lag",
            f"~{words.percent(plan.upload_waste_share)} more, as only what is uploaded is safe",
        ),
    ]
    return f"{headline}\n\n{table(rows)}"
