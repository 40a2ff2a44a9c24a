"""`ndforge init` and `ndforge policy export`"""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from ndforge import naming
from ndforge.cli.common import StackOption
from ndforge.cli.terminal import say
from ndforge.errors import InputError

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Made if it does not exist.")]


def init(
    folder: Folder,
    size: Annotated[str | None, typer.Option(help="A size from `ndforge sizes`.")] = None,
    nodes: Annotated[int | None, typer.Option(help="The number of GPU nodes.")] = None,
    region: Annotated[str | None, typer.Option(help="Such as eastus.")] = None,
    ssh_key: Annotated[
        str | None, typer.Option(metavar="FILE", help="Your public key: a file, or text.")
    ] = None,
    ssh_from: Annotated[
        list[str] | None, typer.Option(metavar="CIDR", help="Where you log in from; may repeat.")
    ] = None,
    zone: Annotated[str | None, typer.Option(help="An availability zone.")] = None,
    node_limit: Annotated[
        int | None, typer.Option(help="Nodes on one fabric, if Azure support has raised it.")
    ] = None,
    state: Annotated[
        str | None, typer.Option(metavar="ACCOUNT/CONTAINER", help="Share state in Blob storage.")
    ] = None,
    github_actions: Annotated[
        bool, typer.Option("--github-actions", help="Add a workflow that previews and deploys.")
    ] = False,
) -> None:
    """Write a Pulumi project with the stack `dev`, the policy pack and a training job.

    A new project needs --size, --nodes, --region and --ssh-key. Without them, the project that is
    in DIR gets this release of ndforge, and what --state and --github-actions add.
    """
    from ndforge.engine import sharing
    from ndforge.engine.project import Project, find_root
    from ndforge.scaffold import environment

    needed = {"--size": size, "--nodes": nodes, "--region": region, "--ssh-key": ssh_key}
    given = dict(zip(("size", "nodes", "region", "sshPublicKey"), needed.values(), strict=True))
    given |= {"zone": zone, "nodeLimit": node_limit, "sshFrom": ",".join(ssh_from or ()) or None}
    exists = find_root(folder.resolve()) == folder.resolve()
    is_new = not exists or any(value is not None for value in given.values())
    url = None if state is None else sharing.state_url(state)
    if is_new and (missing := [flag for flag, value in needed.items() if value is None]):
        raise InputError(f"a new project needs {', '.join(missing)}", fix="see `ndforge init -h`")
    if github_actions and not (url or (not is_new and Project.find(folder).backend)):
        raise InputError("a workflow cannot reach local state", fix="add --state ACCOUNT/CONTAINER")

    advice = _write_project(folder, given) if is_new else []
    project = Project.find(folder)
    if url:
        sharing.keep_state_at(project, url)
        advice.append("Set PULUMI_CONFIG_PASSPHRASE, the same for the whole team.")
    if github_actions:
        advice.append(f"Wrote {sharing.add_workflow(project)}. Its top lines say what it needs.")
    if not is_new:
        advice.append(f"The project now installs {environment.pin(folder).name}.")
    say("\n".join(advice))


def _write_project(folder: Path, given: Mapping[str, object]) -> list[str]:
    from ndforge import scaffold
    from ndforge.spec import from_config

    project = naming.cluster_name(folder.resolve().name)
    config = scaffold.canonical_config(given, project=project, stack=scaffold.FIRST_STACK)
    spec = from_config(config, project=project, stack=scaffold.FIRST_STACK, base=Path.cwd())
    scaffold.write_project(folder, project, config)
    advice = [
        f"Wrote a project for {spec.nodes} x {spec.size} in {spec.region}. Next:",
        f"  cd {shlex.quote(str(folder))}",
        "  ndforge rehearse -- ndforge up   # try it with no Azure account",
        "  ndforge preflight -s dev         # check your quota",
        "  ndforge up",
    ]
    if not spec.head_is_public:
        advice.append("The head node gets no public address, as --ssh-from lists no public range.")
    return advice


def refresh_jobs(stack: StackOption = None) -> None:
    """Write jobs/train.sbatch anew, for this release and the stack's size."""
    from ndforge import scaffold
    from ndforge.cli import stacks
    from ndforge.engine.project import Project

    project = Project.find(Path.cwd())
    name = project.choose_stack(stack)
    spec = stacks.spec_of(project, name, stacks.decrypted_config(project, name))
    if kept := scaffold.refresh_batch_script(project.root / "jobs", spec):
        say(f"The script that was there is now jobs/{kept.name}; carry over your edits.")
    say("Wrote jobs/train.sbatch. It needs today's agent (`ndforge up`, then `ndforge node sync`).")
    say(f'  rsync -a -e "ndforge ssh -s {name}" jobs/train.sbatch head:')


def export_policy(folder: Folder) -> None:
    """Write the policy pack, for use with any azure-native program."""
    from ndforge import scaffold

    scaffold.export_policy_pack(folder)
    say("Wrote the pack. Enforce it from any project with:")
    say(f"  pulumi up --policy-pack {shlex.quote(str(folder.resolve()))}")
