"""`ndforge exec` and `ndforge hostfile`"""

import shlex
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from ndforge.cli.common import JsonOption
from ndforge.cli.operating import condensed, on_cluster, report
from ndforge.cli.terminal import say
from ndforge_node.findings import Finding, Status, render_text, worst

if TYPE_CHECKING:
    from ndforge.control.cluster import Cluster
    from ndforge.operate.access.reply import Reply

_HOSTFILE = "hostfile"


@on_cluster
def execute(
    cluster: "Cluster",
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", show_default=False)],
    nodes: Annotated[
        list[str] | None,
        typer.Option("--nodes", "--node", metavar="NODE,...", help="Only these; `head` counts."),
    ] = None,
    sudo: Annotated[bool, typer.Option("--sudo", help="Run it as root.")] = False,
    timeout: Annotated[
        int | None, typer.Option(min=1, metavar="SECONDS", help="Stop waiting after this.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a command on every GPU node at once. One quoted word is a line for bash."""
    from ndforge.control import node_names

    inventory = cluster.inventory
    machines = node_names.pick(inventory.machines, nodes) if nodes else inventory.nodes
    script = command[0] if len(command) == 1 else shlex.join(command)
    replies = cluster.ssh.each(machines, script, root=sudo, seconds=timeout)
    findings = [_judge(name, reply) for name, reply in replies.items()]
    if as_json:
        report(findings, as_json, nodes=[_document(*each) for each in replies.items()])
    _print_labelled(replies)
    if problems := [each for each in findings if each.status is not Status.PASS]:
        say(render_text(condensed(problems)))
    raise typer.Exit(worst(findings).exit_code)


def _judge(name: str, reply: "Reply") -> Finding:
    if not reply.reached:
        return Finding("node-unreachable", Status.UNKNOWN, name, reply.problem, reply.fix)
    status = Status.PASS if reply.ok else Status.FAIL
    return Finding("exec", status, name, f"exit status {reply.code}")


def _document(name: str, reply: "Reply") -> dict[str, object]:
    stderr = reply.complaint if reply.reached else ""
    return {"name": name, "exit_code": reply.code, "stdout": reply.text, "stderr": stderr}


def _print_labelled(replies: Mapping[str, "Reply"]) -> None:
    """As pdsh does, so that grep and dshbak work on it."""
    for name, reply in replies.items():
        streams = [(reply.text, sys.stdout), (reply.complaint if reply.reached else "", sys.stderr)]
        for text, stream in streams:
            stream.writelines(f"{name}: {line}\n" for line in text.splitlines())
            stream.flush()


@on_cluster
def hostfile(
    cluster: "Cluster",
    nodes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NODE...]", help="These, healthy or not.", show_default=False),
    ] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every node, healthy or not.")] = False,
    names: Annotated[bool, typer.Option("--names", help="Host names, not addresses.")] = False,
    install: Annotated[
        bool,
        typer.Option("--install", help="Put it on the machines, and let mpirun log in among them."),
    ] = False,
) -> None:
    """Print the usable nodes for mpirun or DeepSpeed, with a slot for each GPU."""
    from ndforge.control.errors import UnreachableError
    from ndforge.control.fabric import peers
    from ndforge.operate import overview
    from ndforge.words import grouped

    inventory = cluster.inventory
    chosen = cluster.pick(nodes) if nodes else list(inventory.nodes)
    if not (nodes or everyone):
        rows = overview.gather(cluster).rows
        chosen = [row.node for row in rows if row.is_usable]
        out = {row.node.name: row.why_unusable for row in rows if not row.is_usable}
        for why, left_out in grouped(out):
            say(f"Left out {left_out}: {why}")
    chosen = [node for node in chosen if node.address]
    if not chosen:
        raise UnreachableError(
            "no node is known to be usable", fix="see `ndforge status`, or pass --all"
        )
    slots = inventory.size.gpus
    text = "".join(f"{node.name if names else node.address} slots={slots}\n" for node in chosen)
    if install:
        head = [inventory.head] if inventory.head else []
        peers.introduce(cluster, [*head, *chosen], {_HOSTFILE: text})
        say(f"On the head or any of these nodes, run: mpirun --hostfile {peers.FOLDER}/{_HOSTFILE}")
    print(text, end="")
