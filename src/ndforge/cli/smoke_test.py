"""`ndforge smoke-test`"""

import os
from pathlib import Path
from typing import Annotated

import typer

from ndforge.cli.common import SshKeyOption, StackOption, YesOption, confirm
from ndforge.cli.terminal import say, show
from ndforge.errors import InputError
from ndforge.words import counted


def smoke_test(
    stack: StackOption = None,
    nodes: Annotated[
        int, typer.Option(min=0, help="GPU nodes to add, for the gate, `verify` and a job.")
    ] = 0,
    clean_up: Annotated[
        bool, typer.Option("--clean-up", help="Only remove what a killed smoke test has left.")
    ] = False,
    yes: YesOption = False,
    ssh_key: SshKeyOption = None,
) -> None:
    """Make a throwaway cluster like the stack's, check it, remove it, and print a report."""
    from ndforge.cli import smoke_run, stacks
    from ndforge.engine import throwaway
    from ndforge.engine.project import Project
    from ndforge.preflight.cost import cost_of
    from ndforge.preflight.plan import Vms
    from ndforge.spec import is_aks
    from ndforge_node.findings import render_text, worst

    project = Project.find(Path.cwd())
    name = project.choose_stack(stack)
    stacks.check_config(project, name)
    own = stacks.decrypted_config(project, name)
    if is_aks(own):
        raise InputError(f"{name} is an AKS stack", fix="name a stack with ndforge:size")
    os.environ.update(throwaway.login_variables(own))
    leftovers = smoke_run.remove_leftovers()
    if clean_up or any(each.status.exit_code for each in leftovers):
        show(render_text(leftovers) or "No smoke test has left anything.")
        raise typer.Exit(worst(leftovers).exit_code if leftovers else 0)
    config = throwaway.config_like(own, project.root, nodes)
    spec = stacks.spec_of(project, name, config)
    say(f"This makes the cluster {spec.name} in {spec.region}, checks it, and removes all of it.")
    say(f"Its head ({spec.head_size}), network and storage bill meanwhile.")
    if nodes:
        cost = cost_of(Vms(spec.size, nodes, spec.spot), spec.usd_per_node_hour)
        price = (
            f"${cost.usd_per_hour:,.2f} an hour, at {cost.source}" if cost else "an unknown price"
        )
        say(f"It adds {counted(nodes)} of {spec.size}, for {price}.")
    confirm("Go on?", yes=yes)
    findings = smoke_run.run(config, ssh_key)
    print(smoke_run.report(spec, findings))
    raise typer.Exit(worst(findings).exit_code)
