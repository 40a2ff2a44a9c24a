"""Ready a project for a team: state in Blob storage, and a workflow that deploys it."""

import re
from pathlib import Path

from ndforge import scaffold
from ndforge.engine.backend import LocalBackend
from ndforge.engine.project import Project
from ndforge.errors import InputError
from ndforge.textfiles import read_text

_CONTAINER = re.compile(
    r"(?:https://)?([a-z0-9]{3,24})(?:\.blob\.core\.windows\.net)?/([a-z0-9][a-z0-9-]{2,62})/?"
)


def state_url(container: str) -> str:
    """From `ACCOUNT/CONTAINER`, or from the container's URL as the portal shows it."""
    if match := _CONTAINER.fullmatch(container.strip().lower()):
        return f"azblob://{match[2]}?storage_account={match[1]}"
    raise InputError(  # the text is not shown, as it may end in a SAS
        "--state does not name a Blob container", fix="give ACCOUNT/CONTAINER, with no token"
    )


def keep_state_at(project: Project, url: str) -> None:
    """Name the backend in Pulumi.yaml, where it wins over anyone's login."""
    if project.backend == url:
        return
    if "backend" in project.settings:
        raise InputError("Pulumi.yaml names a backend already", fix="edit it there")
    local = LocalBackend.of_user()
    if deployed := [stack for stack in project.stack_files() if local.holds(project, stack)]:
        raise InputError(
            f"the stack {deployed[0]} is deployed, and its state is in {local.state}",
            fix='move it as docs/cluster.md says under "Teams"',
        )
    text = read_text(project.file).rstrip()
    project.file.write_text(f"{text}\nbackend:\n  url: {url}\n", encoding="utf-8")


def add_workflow(project: Project) -> Path:
    stacks = list(project.stack_files())
    stack = scaffold.FIRST_STACK if scaffold.FIRST_STACK in stacks or not stacks else stacks[0]
    return scaffold.write_workflow(project.root, stack)
