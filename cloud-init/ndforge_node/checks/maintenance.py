"""Maintenance that Azure has announced for this VM."""

from __future__ import annotations

from ndforge_node.checks.base import Check
from ndforge_node.checks.outcomes import failed, or_passed, unknown, warned
from ndforge_node.events import Event, Schedule
from ndforge_node.findings import Action, Finding

_ID = "maintenance"
_SUBJECT = "Scheduled Events"
_LEAVES_THE_HOST = ("Preempt", "Redeploy", "Terminate")


def judge(schedule: Schedule | None) -> list[Finding]:
    """It fails for exactly the events that make the watcher drain the node."""
    findings = [_judge_event(event) for event in schedule.events] if schedule else []
    if schedule is None or schedule.stale:
        message = "no recent answer from the metadata service"
        fix = "see `journalctl -u ndforge-watch`; where no watcher runs, pass --imds"
        findings.append(unknown(_ID, _SUBJECT, message, fix))
    elif schedule.unreadable:
        message = f"events that cannot be read, and may name this VM: {schedule.unreadable}"
        fix = "look at the metadata service's scheduledevents document"
        findings.append(unknown(_ID, _SUBJECT, message, fix))
    return or_passed(findings, _ID, _SUBJECT, "none for this VM")


# The watcher has asked Azure already, so gathering is only a look at what it left.
CHECK = Check(_SUBJECT, lambda node: node.memory.schedule, lambda schedule, _: judge(schedule))


def _judge_event(event: Event) -> Finding:
    subject = f"event {event.id}"
    if not event.disrupts:
        return warned(_ID, subject, event.summary, "expect a pause of seconds")
    action = Action.REPLACE if event.type in _LEAVES_THE_HOST else Action.REBOOT
    fix = "checkpoint, and start no job here until the event is over"
    started = event.status.lower() == "started"
    return failed(_ID, subject, event.summary, action, fix, planned=True, started=started)
