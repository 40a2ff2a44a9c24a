"""Tell whether a file was cut off within its last line.

A missing line end proves nothing, as a whole paste often has none either.
"""

import re
from collections.abc import Iterator

from ndforge.diagnose.report import cut_off
from ndforge.diagnose.stream import unlabel
from ndforge_node.checks.outcomes import warned
from ndforge_node.findings import Finding

_NUMBER = re.compile(r"\d+")


def judge(tail: str, *, is_log: bool) -> Iterator[Finding]:
    """Tools repeat themselves, so the earlier lines show how a whole one ends."""
    if tail.endswith("\n"):
        return
    *earlier, last = (_NUMBER.sub("0", unlabel(line)[1]).rstrip() for line in tail.split("\n"))
    if last.strip() in ("", "#", "}", "]") or last in earlier:
        return
    if any(line.startswith(last) for line in earlier):
        yield cut_off("file", "it ends in the middle of a line")
    elif is_log and not any(line.endswith(f" {last.split()[-1]}") for line in earlier):
        message = "its last line has no line end, so it may be cut off"
        yield warned("cut-off", "file", message, "check that it is whole")
