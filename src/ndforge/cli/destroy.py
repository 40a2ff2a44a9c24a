"""`ndforge destroy`"""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ndforge.arm.machines import held
from ndforge.arm.properties import dig
from ndforge.changes.loss import SCARCE, giving_back
from ndforge.cli.common import SshKeyOption, SshUserOption, StackOption, YesOption, confirm
from ndforge.cli.spinner import paused
from ndforge.cli.terminal import say, show
from ndforge.engine.state import State
from ndforge.engine.teardown import Teardown
from ndforge.errors import NdforgeError
from ndforge.words import OPEN_THE_STORAGE, counted

if TYPE_CHECKING:
    from ndforge.operate.claim import Claim
    from ndforge.operate.session import StackConfig


def destroy(
    stack: StackOption = None,
    yes: YesOption = False,
    purge_data: Annotated[
        bool, typer.Option("--purge-data", help="Delete the storage too; you must type its names.")
    ] = False,
    delete_lustre: Annotated[
        bool,
        typer.Option(
            "--delete-lustre", help="Delete the Lustre filesystem; you must type its name."
        ),
    ] = False,
    ssh_key: SshKeyOption = None,
    ssh_user: SshUserOption = None,
) -> None:
    """Remove the cluster and keep its storage."""
    from ndforge.cli import runs
    from ndforge.cli.claims import claimed, open_with_config
    from ndforge.engine.project import Project
    from ndforge.operate.removal import Removal

    project = Project.find(Path.cwd())
    name = project.choose_stack(stack)
    opened, configured = open_with_config(project, name, create=False)
    with claimed(opened, configured, "ndforge destroy") as claim:
        removal = Removal.of(claim, purge_data=purge_data, delete_lustre=delete_lustre)
        teardown = removal.teardown
        if not (removal.count or teardown.kept):
            show(f"The state of {name} in this Pulumi backend is empty, so nothing was removed.")
            return
        if removal.count:
            say(f"This deletes {counted(removal.count, 'resource')}.")
            if removal.nodes:
                say(f"It {giving_back(removal.nodes)}; {SCARCE}.")
                for line in _work_that_ends(claim, configured.source, ssh_user, ssh_key):
                    say(line)
            if teardown.has_head:
                say("It wipes the head node's disk.")
            if teardown.lustre:
                say(_on_lustre(claim, configured.source, ssh_user, ssh_key))
            _confirm(teardown, yes=yes)
            if teardown.has_head:
                _keep_a_report(claim, configured.source, ssh_user, ssh_key, purge_data=purge_data)
            runs.remove(claim, removal)
    left = Teardown(opened.resources(), occupied_groups=teardown.occupied_groups)
    _say_what_is_left(left, name)


def _work_that_ends(
    claim: "Claim", source: "StackConfig | None", ssh_user: str | None, ssh_key: Path | None
) -> Iterator[str]:
    from ndforge.cli.operating import printable
    from ndforge.control import activity
    from ndforge.operate.session import Session

    for fleet in (site.fleet for site in claim.sites if not site.place.aks):
        try:
            with contextlib.closing(Session(fleet, say, source, ssh_user, ssh_key)) as cluster:
                found = activity.survey(cluster, held(cluster.inventory.nodes))
            yield from map(printable, activity.described(found, "It ends"))
        except NdforgeError as error:  # a cluster that is broken must still go
            yield f"Whether work runs on {fleet.names.cluster} cannot be told: {error.cause}."


def _keep_a_report(
    claim: "Claim",
    source: "StackConfig | None",
    ssh_user: str | None,
    ssh_key: Path | None,
    *,
    purge_data: bool,
) -> None:
    from ndforge.operate.session import Session
    from ndforge.operate.usage import last_copy

    for fleet in (site.fleet for site in claim.sites if not site.place.aks):
        try:
            with contextlib.closing(Session(fleet, say, source, ssh_user, ssh_key)) as cluster:
                for line in last_copy.keep(cluster, cluster.spec, in_storage=not purge_data):
                    say(line)
        except (NdforgeError, OSError) as error:  # the nodes bill until they are gone
            say(f"warning: no last report is kept: {str(error).splitlines()[0]}")


def _on_lustre(
    claim: "Claim", source: "StackConfig | None", ssh_user: str | None, ssh_key: Path | None
) -> str:
    from ndforge.cli.operating import printable
    from ndforge.control.ports import Failure
    from ndforge.control.shared_filesystem import ListShared
    from ndforge.operate.session import Session

    why = "Azure cannot be asked"
    for site in claim.sites[:1]:
        try:
            with contextlib.closing(Session(site.fleet, say, source, ssh_user, ssh_key)) as cluster:
                answer = cluster.ask(cluster.head(), ListShared())
        except NdforgeError as error:
            why = error.cause
        else:
            if not isinstance(answer, Failure):
                return printable(f"The Lustre filesystem holds {answer}.")
            why = answer.problem
    return f"What is on the Lustre filesystem cannot be told: {why}."


def _confirm(teardown: Teardown, *, yes: bool) -> None:
    doomed = []
    for account in sorted(teardown.storage_accounts, key=_is_home) if teardown.purge_data else ():
        content = "every user's home" if _is_home(account) else "every checkpoint"
        doomed.append(("storage account", dig(account, "outputs.name"), content))
    if teardown.lustre and teardown.delete_lustre:
        doomed.append(("filesystem", dig(teardown.lustre, "outputs.name"), "every file"))
    if not doomed:
        confirm("Go on?", yes=yes)
    # Not even --yes skips this. A script pipes the name in.
    for kind, name, content in doomed:
        say(f"It deletes the {kind} {name} and {content} in it, for good.")
        say(f"Type the {kind.split()[-1]}'s name to go on:")
        with paused():
            typed = sys.stdin.readline()
        if typed.strip() != name:
            raise NdforgeError(f"that is not the {kind.split()[-1]}'s name; nothing was deleted")


def _is_home(account: State) -> bool:
    return bool(dig(account, "inputs.kind") == "FileStorage")


def _say_what_is_left(left: Teardown, stack: str) -> None:
    for account in left.storage_accounts:
        name, group = dig(account, "outputs.name"), dig(account, "inputs.resourceGroupName")
        billed = "the home share's whole size" if _is_home(account) else "the data in it"
        show(f"Kept the storage account {name} in {group}. It still bills for {billed}.")
    if left.storage_accounts:
        show("The next `ndforge up` attaches the data; `ndforge destroy --purge-data` deletes it.")
    for account in left.storage_accounts:
        if not _is_home(account):
            show(f"To fetch from it: `ndforge checkpoint ls -s {stack}`, or `data ls`.")
            if dig(account, "inputs.publicNetworkAccess") == "Disabled":
                show(f"It is closed now: {OPEN_THE_STORAGE}.")
    if left.lustre:
        name, size = dig(left.lustre, "outputs.name"), dig(left.lustre, "inputs.storageCapacityTiB")
        show(f"Kept the Lustre filesystem {name} and its network. It bills for all {size:g} TiB.")
        show(
            "`up` with ndforge:nodes: 0 mounts it on a head; `destroy --delete-lustre` deletes it."
        )
    for group, reason in left.occupied_groups.items():
        show(f"Kept the resource group {group.rpartition('/')[2]}, which {reason}.")
    for resource in left.kept_for_others:
        if resource["id"] not in left.occupied_groups:
            show(f"Kept {resource['id']}, which is protected and may still bill.")
    for resource in left.removed:
        show(f"Kept {resource['id']}, which a protected resource needs. It may still bill.")
    if not (left.kept or left.removed):
        show("Nothing of this stack is left in Azure.")
