"""Run Pulumi until it is done or truly stuck, and see what has come of it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pulumi.automation import EngineEvent

from ndforge.arm.errors import ArmError
from ndforge.cli.progress import Reporter
from ndforge.cli.terminal import say
from ndforge.engine.recovery import Failures
from ndforge.engine.stack import OnEvent, RunOptions
from ndforge.engine.state import SCALE_SET, VIRTUAL_MACHINE, is_in
from ndforge.errors import NdforgeError
from ndforge.operate.claim import Claim, Site
from ndforge.operate.removal import Removal
from ndforge.words import counted
from ndforge_node.findings import Finding, Status

_Result = TypeVar("_Result")
_MOST_RACES = 4  # each waits three times as long as the one before


def deploy(claim: Claim, reporter: Reporter, options: RunOptions) -> dict[str, Any]:
    """Return the stack's outputs."""

    def attempt(on_event: OnEvent) -> dict[str, Any]:
        nonlocal options
        now, options = options, replace(options, refresh=False)
        return claim.stack.up(on_event, now)

    try:
        outputs = _persist(claim, reporter, "Deploying", attempt)
    except NdforgeError as error:
        for finding in unallocated(claim.sites):
            error.add_note(f"{finding.message}: {finding.fix}.")
        raise
    # A consent lifts the protection for one rebuild, and the state would keep it lifted.
    machines = (s for s in reporter.events if s.type in (SCALE_SET, VIRTUAL_MACHINE) and s.new)
    if unprotected := [
        s.urn
        for s in machines
        if is_in({"urn": s.urn}, "HeadNode", "GpuPool") and not (s.new and s.new.protect)
    ]:
        claim.stack.protect(unprotected)
    return outputs


def remove(claim: Claim, removal: Removal) -> None:
    for fleet, resource_id in removal.strays:
        say(f"Deleting {resource_id.rpartition('/')[2]}")
        fleet.remove(resource_id)
    if removal.teardown.removed:
        _persist(claim, Reporter(), "Destroying", partial(claim.stack.destroy, removal.teardown))


def unallocated(sites: Sequence[Site]) -> list[Finding]:
    try:
        items = [item for site in sites for item in site.read() if item.unallocated]
    except ArmError:
        return []  # the bill says that Azure cannot be read
    return [
        Finding(
            "allocation",
            Status.FAIL,
            item.live["name"],
            f"Azure has hardware for {item.nodes} of {counted(item.nodes + item.unallocated)}",
            f"`ndforge up` asks again for the rest; with ndforge:nodes: {item.nodes} it keeps just "
            "these; `ndforge destroy` gives them back",
        )
        for item in items
    ]


def _persist(
    claim: Claim, reporter: Reporter, title: str, attempt: Callable[[OnEvent], _Result]
) -> _Result:
    races = 0
    while True:
        failures = Failures()

        def listen(event: EngineEvent, failures: Failures = failures) -> None:
            failures(event)
            reporter(event)

        try:
            with reporter.phase(title):
                return attempt(listen)
        except NdforgeError:
            try:
                taken_back = claim.take_back(failures)
            except NdforgeError as later:  # the first error is the one to report
                say(f"warning: the state may lack what Azure has made: {later.cause}")
                taken_back = []
            if not failures.are_worth_a_retry(taken_back) or races == _MOST_RACES:
                raise
        if not taken_back:
            say("Azure was not ready for that yet.")
            time.sleep(2 * 3**races)
            races += 1
