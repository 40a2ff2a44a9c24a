"""`ndforge destroy`"""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ndforge.arm.errors import ArmError, means_absent
from ndforge.arm.properties import dig
from ndforge.changes.loss import SCARCE, giving_back
from ndforge.cli.common import StackOption, YesOption, confirm
from ndforge.cli.terminal import say
from ndforge.engine.teardown import State, Teardown
from ndforge.errors import NdforgeError
from ndforge.words import counted


def destroy(
    stack: StackOption = None,
    yes: YesOption = False,
    purge_data: Annotated[
        bool, typer.Option("--purge-data", help="Delete the storage too; you must type its names.")
    ] = False,
) -> None:
    """Remove the cluster and keep its storage."""
    from ndforge.cli.progress import Reporter
    from ndforge.cli.stacks import decrypted_config, open_stack
    from ndforge.engine.project import Project

    project = Project.find(Path.cwd())
    name = project.choose_stack(stack)
    opened = open_stack(project, name, create=False)
    teardown = Teardown(opened.resources(), purge_data)
    if not (teardown.removed or teardown.kept):
        print(f"The state of {name} in this Pulumi backend is empty, so nothing was removed.")
        return
    if teardown.groups:
        teardown = _sparing_occupied_groups(teardown, decrypted_config(project, name))
    if teardown.removed:
        _confirm_teardown(teardown, yes=yes)
        reporter = Reporter()
        with reporter.phase("Destroying"):
            opened.destroy(teardown, reporter)
    _say_which_pools_still_run(teardown)
    _say_what_is_left(replace(teardown, resources=opened.resources(), purge_data=False))


def _say_which_pools_still_run(teardown: Teardown) -> None:
    from ndforge.changes.aks_request import nodepool_flags

    commands = []
    for pool in teardown.pools_left_running:
        cluster, name = dig(pool, "inputs.properties.template.resources[0].name").split("/")
        flags = nodepool_flags(dig(pool, "inputs.resourceGroupName"), cluster, name)
        commands.append(f"az aks nodepool delete {flags}")
    if commands:
        cause = "Pulumi cannot delete a pool that a template created, so it still runs and bills"
        raise NdforgeError(cause, fix="; ".join(commands))


def _sparing_occupied_groups(teardown: Teardown, config: Mapping[str, object]) -> Teardown:
    from ndforge.arm.client import ArmClient
    from ndforge.arm.login import AmbientLogin
    from ndforge.preflight.gather import DEADLINE_SECONDS

    azure = ArmClient(AmbientLogin(config), seconds=DEADLINE_SECONDS)
    occupied = {}
    for group in teardown.groups:
        try:
            if foreign := teardown.foreign_resources(azure.contents(group)):
                occupied[group] = f"also holds {', '.join(foreign)}"
        except ArmError as error:
            if not means_absent(error.code):
                occupied[group] = f"could not be checked for other resources ({error.cause})"
    return replace(teardown, occupied_groups=occupied)


def _confirm_teardown(teardown: Teardown, *, yes: bool) -> None:
    say(f"This deletes {counted(len(teardown.removed), 'resource')}.")
    if teardown.nodes:
        say(f"It {giving_back(teardown.nodes)}; {SCARCE}.")
    if teardown.has_head:
        say("It wipes the head node's disk.")
    accounts = teardown.storage_accounts
    if not (teardown.purge_data and accounts):
        confirm("Go on?", yes=yes)
        return
    # Not even --yes skips this. A script pipes the name in.
    for account in sorted(accounts, key=_is_home):
        name = dig(account, "outputs.name")
        content = "every user's home" if _is_home(account) else "every checkpoint"
        say(f"It deletes the storage account {name} and {content} in it, for good.")
        say("Type the account's name to go on:")
        if sys.stdin.readline().strip() != name:
            raise NdforgeError("that is not the account's name; nothing was deleted")


def _is_home(account: State) -> bool:
    return bool(dig(account, "inputs.kind") == "FileStorage")


def _say_what_is_left(left: Teardown) -> None:
    for account in left.storage_accounts:
        name, group = dig(account, "outputs.name"), dig(account, "inputs.resourceGroupName")
        billed = "the home share's whole size" if _is_home(account) else "the data in it"
        print(f"Kept the storage account {name} in {group}. It still bills for {billed}.")
    if left.storage_accounts:
        print("The next `ndforge up` attaches the data; `ndforge destroy --purge-data` deletes it.")
    for group, reason in left.occupied_groups.items():
        print(f"Kept the resource group {group.rpartition('/')[2]}, which {reason}.")
    for resource in left.kept_for_others:
        if resource["id"] not in left.occupied_groups:
            print(f"Kept {resource['id']}, which is protected and may still bill.")
    for resource in left.removed:
        print(f"Kept {resource['id']}, which a protected resource needs. It may still bill.")
    if not (left.kept or left.removed):
        print("Nothing of this stack is left in Azure.")
