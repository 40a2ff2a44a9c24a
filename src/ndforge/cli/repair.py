"""`ndforge repair`: follow and steer the repair loop, through its folder on the head."""

import getpass
import json
import secrets
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from ndforge.cli.common import JsonOption
from ndforge.cli.operating import on_cluster, printable
from ndforge.cli.terminal import say, show
from ndforge.control.autorepair import board
from ndforge.control.autorepair.history import Entry
from ndforge.control.autorepair.view import Orders, State
from ndforge.control.ports import Answer, Failure, Request, UnreachableError
from ndforge.control.staleness import Manifests
from ndforge.errors import InputError
from ndforge.operate import health_report
from ndforge.operate.session import Session
from ndforge.words import counted


@on_cluster
def log(
    cluster: Session,
    lines: Annotated[int, typer.Option("--lines", "-n", min=1, help="The newest so many.")] = 40,
    as_json: JsonOption = False,
) -> None:
    """Show what the loop has seen, decided and done."""
    entries = _ask(cluster, board.Read([board.LOG])).log[-lines:]
    if as_json:
        print(json.dumps({"entries": list(map(asdict, entries))}, indent=2))
    elif entries:
        show("\n".join(map(_line, entries)))
    else:
        say("The loop has logged nothing.")


@on_cluster
def evidence(
    cluster: Session,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", file_okay=False, metavar="DIR", help="Save them here."),
    ] = None,
) -> None:
    """Fetch the loop's snapshots, and print the commands that send its Guest Health Reports."""
    folder, files = output or cluster.folder / board.EVIDENCE, _ask(cluster, board.FetchEvidence())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        cause = f"cannot save the evidence in {folder}: {error.strerror}"
        raise InputError(cause, fix="pass another --output") from None
    say(f"Saved {counted(len(files), 'file')} in {folder}. Nothing was sent to Azure.")
    for name in sorted(name for name in files if name.endswith(".report.json")):
        report = health_report.stored_in(folder / name)
        say(printable(f"To report {report.host} for {report.category.rpartition('.')[2]}:"))
        print(report.command)


@on_cluster
def reset(cluster: Session) -> None:
    """Close the breaker, clear the day's caps, and let it try the nodes that it gave up on."""
    _order(cluster, lambda orders: replace(orders, reset=secrets.token_hex(4)))
    say("The loop takes the reset when it next looks. `ndforge status` shows what it does then.")


def _line(entry: Entry) -> str:
    stamp = time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(entry.time))
    return printable(f"{stamp}  {entry.subject}: {entry.message}")


def _state_command(name: str, state: State, summary: str, effect: str) -> Callable[..., None]:
    def command(cluster: Session) -> None:
        _order(cluster, lambda orders: replace(orders, state=state))
        say(effect)

    command.__name__, command.__doc__ = name, summary
    return on_cluster(command)


pause = _state_command(
    "pause",
    "paused",
    "Let it take no further step.",
    "The loop ends the step that it is on, and takes no other until `ndforge repair resume`.",
)
dry_run = _state_command(
    "dry_run",
    "dry-run",
    "Let it only say what it would do.",
    "From its next step the loop only logs what it would do. `ndforge repair resume` lets it act.",
)
resume = _state_command("resume", "running", "Let it act again.", "The loop may act.")


def _order(cluster: Session, change: Callable[[Orders], Orders]) -> None:
    stored = cluster.ask(cluster.head(), board.Read([board.ORDERS]))
    # Orders that cannot be read stop the loop, so new ones must be able to take their place.
    orders = Orders("paused") if isinstance(stored, Failure) else stored.orders
    changed = replace(change(orders), by=getpass.getuser())
    _ask(cluster, board.Post({board.ORDERS: board.encoded(changed)}))
    head = Manifests.deployed(cluster.inventory).head
    if not (head and head.has_repair_loop):
        say("warning: this cluster has no loop yet. It will obey this once autoRepair is set.")


def _ask(cluster: Session, request: Request[Answer]) -> Answer:
    if cluster.slurm is None:
        raise InputError("this cluster has no Slurm, and so no repair loop", fix="see `status`")
    answer = cluster.ask(cluster.head(), request)
    if isinstance(answer, Failure):
        raise UnreachableError(f"the head did not answer: {answer.problem}", fix=answer.fix)
    return answer
