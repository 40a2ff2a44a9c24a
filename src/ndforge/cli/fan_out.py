"""`ndforge exec` and `ndforge hostfile`"""

import shlex
import sys
from dataclasses import asdict
from typing import Annotated, Any

import typer

from ndforge.cli.common import JsonOption
from ndforge.cli.operating import condensed, on_cluster, optional_nodes, report
from ndforge.cli.terminal import say
from ndforge.control import node_names
from ndforge.control.fabric import peers
from ndforge.control.ports import Failure, UnreachableError
from ndforge.operate import overview
from ndforge.operate.session import Session
from ndforge.operate.ssh import Finished
from ndforge.words import grouped
from ndforge_node.findings import Finding, Status, render_text, worst

_HOSTFILE = "hostfile"


@on_cluster
def execute(
    cluster: Session,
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
    inventory = cluster.inventory
    machines = node_names.pick(inventory.machines, nodes) if nodes else inventory.nodes
    script = command[0] if len(command) == 1 else shlex.join(command)
    results = cluster.ssh.run(inventory, machines, script, as_root=sudo, seconds=timeout)
    findings = [_judge(name, result) for name, result in results.items()]
    outputs = [{"name": name, **_output(result)} for name, result in results.items()]
    if as_json:
        report(findings, as_json, nodes=outputs)
    # Each line starts with the machine's name, as with pdsh, so that grep and dshbak work on it.
    for each in outputs:
        for text, stream in ((each["stdout"], sys.stdout), (each["stderr"], sys.stderr)):
            stream.writelines(f"{each['name']}: {line}\n" for line in text.splitlines())
            stream.flush()
    if problems := [each for each in findings if each.status is not Status.PASS]:
        say(render_text(condensed(problems)))
    raise typer.Exit(worst(findings).exit_code)


def _judge(name: str, result: Finished | Failure) -> Finding:
    if isinstance(result, Failure):
        return Finding("node-unreachable", Status.UNKNOWN, name, result.problem, result.fix)
    status = Status.FAIL if result.exit_code else Status.PASS
    return Finding("exec", status, name, f"exit status {result.exit_code}")


def _output(result: Finished | Failure) -> dict[str, Any]:
    if isinstance(result, Failure):
        return {"exit_code": None, "stdout": result.output.decode(errors="replace"), "stderr": ""}
    return asdict(result) | {"stdout": result.stdout.decode(errors="replace")}


@on_cluster
def hostfile(
    cluster: Session,
    nodes: Annotated[list[str] | None, optional_nodes("These, healthy or not.")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every node, healthy or not.")] = False,
    names: Annotated[bool, typer.Option("--names", help="Host names, not addresses.")] = False,
    install: Annotated[
        bool,
        typer.Option("--install", help="Put it on the machines, and let mpirun log in among them."),
    ] = False,
) -> None:
    """Print the usable nodes for mpirun or DeepSpeed, with a slot for each GPU."""
    inventory = cluster.inventory
    chosen = cluster.pick(nodes) if nodes else list(inventory.nodes)
    if not (nodes or everyone):
        rows = overview.gather(cluster, cluster.spec).rows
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
