"""Turn Pulumi's events into the steps that the impact is judged on."""

from collections.abc import Iterable

from pulumi.automation import OpType, StepEventMetadata

from ndforge.changes.step import Action, Step

_ACTIONS: dict[OpType, Action] = {
    OpType.SAME: "same",
    OpType.CREATE: "create",
    OpType.UPDATE: "update",
    OpType.REPLACE: "replace",
    OpType.CREATE_REPLACEMENT: "replace",
    OpType.DELETE: "delete",
    OpType.DELETE_REPLACED: "delete",
}


def steps_in(events: Iterable[StepEventMetadata]) -> list[Step]:
    """One step for the three events of a replacement. Components and providers have none."""
    steps = {
        (action, event.urn): Step(
            action,
            event.urn,
            (event.old and event.old.inputs) or {},
            (event.new and event.new.inputs) or {},
            tuple(sorted(event.detailed_diff or event.diffs or ())),
        )
        for event in events
        if event.provider and (action := _ACTIONS.get(event.op))
    }
    return [
        step
        for step in steps.values()
        if step.action != "delete" or ("replace", step.urn) not in steps
    ]
