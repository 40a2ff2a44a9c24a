"""The metadata service's Scheduled Events document. Each event is judged for the VMs it names."""

import re
from collections.abc import Iterator

from ndforge.diagnose.expectations import Expectations
from ndforge.diagnose.readers.common import judge_json
from ndforge_node import events
from ndforge_node.checks import maintenance
from ndforge_node.findings import Finding

_DOCUMENT = re.compile(r'\{\s*"(?:DocumentIncarnation|Events)"')


def judge(text: str, expected: Expectations) -> Iterator[Finding]:
    return judge_json(
        "Scheduled Events",
        _DOCUMENT,
        text,
        lambda each: maintenance.judge(events.parse(each, None)),
    )
