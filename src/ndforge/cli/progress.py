"""Live progress of a Pulumi operation, from the engine's events."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from pulumi import automation
from pulumi.automation import OpType
from rich.text import Text

from ndforge.arm import advice
from ndforge.arm.properties import dig
from ndforge.cli import spinner
from ndforge.cli.terminal import fitted, say
from ndforge.engine.stack import PulumiError
from ndforge.errors import NdforgeError

# An operation's mark, colour, and verb when planned and when done.
_STEPS = {
    OpType.CREATE: ("+", "green", "create", "created"),
    OpType.UPDATE: ("~", "yellow", "update", "updated"),
    OpType.DELETE: ("-", "red", "delete", "deleted"),
    OpType.CREATE_REPLACEMENT: ("+", "magenta", "recreate", "recreated"),
    OpType.DELETE_REPLACED: ("-", "magenta", "delete", "deleted"),
}
_STYLES = {"error": "red", "warning": "yellow"}
# The engine's own advice is to lift the protection, which would cost the nodes or the data.
_PROTECTED = (
    "this change would move the cluster, or delete its nodes, its resource group or its storage"
    "\n  fix: undo the change (`name`, `resourceGroup`, `aksClusterId` and the storage keys cannot "
    "change on a running cluster), or run `ndforge destroy` first; if it was deleted outside "
    "Pulumi, add --refresh"
)
# What the engine adds after the message that matters.
_ECHOES = re.compile(
    r"(preview|update) failed|an unhandled error occurred: .*exit code: 1"
    r"|using \S+ from \$PATH at .*"
)


class Reporter:
    """Prints each finished step and each message once, under a spinner for the steps under way."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self.errors: set[str] = set()  # of the last phase
        self._running: dict[tuple[OpType, str], str] = {}
        self._planning = False
        self._advice: NdforgeError | None = None
        self._progress = spinner.display()
        self.counts: Counter[str] = Counter()
        self.events: list[automation.StepEventMetadata] = []

    @contextmanager
    def phase(self, title: str, *, planning: bool = False) -> Iterator[None]:
        self._planning, self._progress = planning, spinner.display()
        self.counts.clear()
        self._running.clear()
        self._advice, self._said, self.errors = None, self._said - self.errors, set()
        self.events = []
        try:
            with spinner.paused(), self._progress:
                self._progress.print(Text(title, style="bold"))
                self._progress.add_task("working")
                yield
        except PulumiError:
            if self._advice:
                raise self._advice from None
            if not self.errors:
                raise
            outcome = "nothing was changed" if planning else "run it again to finish the rest"
            raise NdforgeError(f"stopped for the reason above; {outcome}") from None
        summary = ", ".join(f"{count} {verb}" for verb, count in self.counts.items())
        say(f"{summary or 'No changes'}.")

    def __call__(self, event: automation.EngineEvent) -> None:
        if started := event.resource_pre_event:
            self.events.append(started.metadata)
            self._start(started.metadata)
        elif finished := event.res_outputs_event:
            self._end(finished.metadata, succeeded=True)
        elif failed := event.res_op_failed_event:
            self._end(failed.metadata, succeeded=False)
        elif policy := event.policy_event:
            severity = "error" if policy.enforcement_level == "mandatory" else "warning"
            self._say(severity, f"policy {policy.policy_name}: {policy.message}")
        elif (note := event.diagnostic_event) and note.severity != "debug" and not note.ephemeral:
            self._say(note.severity, note.message)

    def _start(self, step: automation.StepEventMetadata) -> None:
        if step.op not in _STEPS or not step.provider:
            return
        if self._planning:
            self._list(step, f"to {_STEPS[step.op][2]}")
        else:
            label = f"{_STEPS[step.op][2]} {_describe(step)}"
            self._running[step.op, step.urn] = label
            self._show_running()

    def _end(self, step: automation.StepEventMetadata, *, succeeded: bool) -> None:
        if self._running.pop((step.op, step.urn), None):
            self._show_running()
            self._list(step, _STEPS[step.op][3] if succeeded else "failed")

    def _show_running(self) -> None:
        for task in self._progress.task_ids:
            self._progress.update(task, description=", ".join(self._running.values()) or "working")

    def _list(self, step: automation.StepEventMetadata, verb: str) -> None:
        mark, colour, _, _ = _STEPS[step.op]
        self.counts[verb] += 1
        self._progress.print(Text.assemble((f"  {mark} {verb} ", colour), _describe(step)))

    def _say(self, severity: str, message: str) -> None:
        text = re.sub(r"<\{%.*?%\}>|\x1b\[[0-9;]*m", "", message).strip()
        if re.search("marked for protection|because it is protected", text):
            text = _PROTECTED
        if not text or text in self._said or _ECHOES.fullmatch(text):
            return
        self._said.add(text)
        label = f"{severity}: " if severity in _STYLES else ""
        line = Text(fitted(label + text, sys.stderr))
        line.stylize(_STYLES.get(severity, ""), 0, len(label))
        self._progress.print(line)
        if severity == "error":
            self.errors.add(text)
            self._advice = self._advice or advice.explain(text)


def _describe(step: automation.StepEventMetadata) -> str:
    label = f"{step.type.rpartition(':')[2]} {step.urn.rpartition('::')[2]}"
    old, new = (dig(side.inputs, "sku") if side else None for side in (step.old, step.new))
    before, after = dig(old, "capacity"), dig(new, "capacity")
    if step.op is OpType.UPDATE and before != after:
        return f"{label} ({before} -> {after} nodes)"
    if step.op is OpType.UPDATE and step.diffs:
        return f"{label} ({', '.join(step.diffs)})"
    sku = old if step.op in (OpType.DELETE, OpType.DELETE_REPLACED) else new
    return f"{label} ({sku['capacity']} x {sku['name']})" if sku and "capacity" in sku else label
