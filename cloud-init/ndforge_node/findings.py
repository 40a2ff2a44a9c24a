"""Findings: what every check yields, and the one way they are reported."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Union

Fact = Union[str, int, float, bool]


class Status(str, Enum):
    """A verdict. Members run from best to worst."""

    PASS = "pass"
    WARN = "warn"
    UNKNOWN = "unknown"
    FAIL = "fail"

    @property
    def severity(self) -> int:
        return list(Status).index(self)

    @property
    def exit_code(self) -> int:
        return {Status.FAIL: 1, Status.UNKNOWN: 3}.get(self, 0)


class Action(str, Enum):
    """What a finding on a node calls for."""

    IGNORE = "ignore"
    RESET = "reset"
    REBOOT = "reboot"
    REPLACE = "replace"


@dataclass(frozen=True)
class Finding:
    """One check's verdict on one subject.

    The message and the fix are for people. Programs go by the id, the action and the facts.
    """

    id: str
    status: Status
    subject: str
    message: str
    fix: str = ""
    action: Action | None = None
    facts: Mapping[str, Fact] = field(default_factory=dict, hash=False)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Finding:
        return cls(
            fields["id"],
            Status(fields["status"]),
            fields["subject"],
            fields["message"],
            fields["fix"],
            Action(fields["action"]) if "action" in fields else None,
            dict(fields.get("facts", {})),
        )

    def as_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = {
            "id": self.id,
            "status": self.status.value,
            "subject": self.subject,
            "message": self.message,
            "fix": self.fix,
        }
        if self.action:
            fields["action"] = self.action.value
        if self.facts:
            fields["facts"] = dict(self.facts)
        return fields


def worst(findings: Iterable[Finding]) -> Status:
    """The overall verdict. With no findings nothing was checked, so it is unknown."""
    statuses = (finding.status for finding in findings)
    return max(statuses, key=lambda status: status.severity, default=Status.UNKNOWN)


def as_report(findings: Sequence[Finding]) -> dict[str, object]:
    return {"status": worst(findings).value, "findings": [f.as_dict() for f in findings]}


def render_json(findings: Sequence[Finding], **extra: object) -> str:
    return json.dumps({**as_report(findings), **extra}, indent=2)


_ANSI_COLOUR = {Status.PASS: 32, Status.WARN: 33, Status.UNKNOWN: 35, Status.FAIL: 31}
_LABEL_WIDTH = 8


def render_text(findings: Iterable[Finding], *, colour: bool = False) -> str:
    lines = []
    for finding in findings:
        label = finding.status.name.ljust(_LABEL_WIDTH)
        if colour:
            label = f"\x1b[1;{_ANSI_COLOUR[finding.status]}m{label}\x1b[0m"
        shows_action = finding.action and finding.status is not Status.PASS
        tag = f"{finding.id}, {Action(finding.action).value}" if shows_action else finding.id
        lines.append(f"{label}{finding.subject}: {finding.message} [{tag}]")
        if finding.fix:
            lines += [" " * _LABEL_WIDTH + line for line in f"fix: {finding.fix}".splitlines()]
    return "\n".join(lines)
