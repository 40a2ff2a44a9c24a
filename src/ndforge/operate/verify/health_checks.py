"""Azure's node health checks, judged by their log: they exit with 0 on a size they do not know."""

import re
from collections.abc import Iterable, Iterator, Mapping

from ndforge.control.fabric.judges import repair
from ndforge.control.fabric.rounds import Task
from ndforge.diagnose.report import printable
from ndforge.words import counted, grouped
from ndforge_node.checks.outcomes import failed, passed, unknown, warned
from ndforge_node.findings import Action, Finding

PROGRAM = "/opt/azurehpc/test/azurehpc-health-checks/run-health-checks.sh"

_ID, _SUBJECT = "azure-health", "Azure's health checks"
_ABSENT = "the image does not have them"
# They append to their log, so each run gets a new one. What stops them early is not logged.
_SCRIPT = f"""\
[ -e {PROGRAM} ] || {{ echo '{_ABSENT}'; exit; }}
cd "$(mktemp -d)" || exit
sudo -n {PROGRAM} -a -o "$PWD/log" >console 2>&1
cat log || true
grep -qs 'Health checks completed' log || tail -n 3 console
rm -r "$PWD"
"""
TASK = Task(_SCRIPT, ranks_per_node=1, seconds=15 * 60)  # they take 5 to 8 minutes

_FAILED = re.compile(r"Health check failed: +(.+)")
_NEARLY = re.compile(r"Nearing a failure threshold: +(.+)")
_COMPLETED = re.compile(r"Health checks completed with exit code: (\d+)")
_UNSUPPORTED = re.compile(r"The vm SKU '(.*)' is currently not supported")


def judge(logs: Mapping[str, str]) -> Iterator[Finding]:
    """`logs` are by node."""
    failures = {name: _said(_FAILED.findall(log)) for name, log in logs.items()}
    doubts = {name: _doubt(log) for name, log in logs.items() if not failures[name]}
    if len(logs) > 1 and all(failures.values()):
        message = f"all {len(logs)} nodes fail, such as with: {next(iter(failures.values()))}"
        fix = "drain nothing yet: check what they share, such as the image and the checks' marks"
        yield failed(_ID, _SUBJECT, message, Action.IGNORE, fix)
        return
    for name, log in logs.items():
        if failures[name]:
            yield failed(_ID, name, failures[name], Action.REBOOT, repair(name, Action.REBOOT))
        elif nearly := _said(_NEARLY.findall(log)):
            yield warned(_ID, name, f"it is close to failing: {nearly}", "jobs can go on")
    for doubt, names in grouped(doubts):
        fix = f"leave out --deep, or run {PROGRAM} on a node to see more"
        yield unknown(_ID, _SUBJECT, f"no verdict on {names}: {doubt}", fix)
    if count := sum(not doubt for doubt in doubts.values()):
        yield passed(_ID, _SUBJECT, f"passed on {counted(count)}")


def _doubt(log: str) -> str:
    """Why a log that names no failure is still no pass."""
    if unsupported := _UNSUPPORTED.search(log):
        return printable(f"they do not support the size {unsupported[1]}")
    if completed := _COMPLETED.search(log):
        return "" if completed[1] == "0" else f"they ended with status {completed[1]}"
    last = log.strip().rpartition("\n")[2]
    return _ABSENT if last == _ABSENT else printable(f"they did not finish: {last or 'no output'}")


def _said(messages: Iterable[str]) -> str:
    return printable("; ".join(dict.fromkeys(message.strip() for message in messages)))
