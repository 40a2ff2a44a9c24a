"""Judge what the repair loop has posted: whether it is alive, what it does, and why it waits."""

import time
from collections.abc import Iterator

from ndforge.control.autorepair.board import Board, Report
from ndforge.control.autorepair.history import CLUSTER
from ndforge.control.autorepair.loop import DRY_RUN
from ndforge.control.ports import Failure
from ndforge.words import duration
from ndforge_node.findings import Finding, Status

ALIVE = "repair-loop"
SILENT_SECONDS = 600  # looking at a node that hangs can take minutes

_LOOP = "repair loop"
_ITS_LOG = (
    "run `ndforge node sync` if you have just turned it on; else see why with `az vm run-command "
    "invoke --command-id RunShellScript --scripts 'journalctl -n 40 -u ndforge-repair'` on its VM"
)


def judge(board: Board | Failure) -> Iterator[Finding]:
    if isinstance(board, Failure):
        message = f"its report on the head cannot be read: {board.problem}"
        yield Finding(ALIVE, Status.UNKNOWN, _LOOP, message, board.fix)
        return
    report, orders = board.report, board.orders
    if report is None or board.age > SILENT_SECONDS:
        since = f"for {duration(board.age)}" if report else "yet"
        message = f"it has not reported {since}, so no node may be repaired"
        yield Finding(ALIVE, Status.UNKNOWN, _LOOP, message, _ITS_LOG)
        return
    doing = "it has nothing to do" if not report.waits else "it waits"
    if report.doing:
        since = time.strftime("%H:%M UTC", time.gmtime(report.since))
        doing = f"since {since} its step is to {report.doing}"
    message = f"alive {duration(board.age)} ago, with autoRepair: {report.mode}; {doing}"
    yield Finding(ALIVE, Status.PASS, _LOOP, message, facts={"state": report.state})
    if orders.state != report.state:
        message = f"{orders.by} has set it to {orders.state}, which it has not read yet"
        yield Finding("repair-waits", Status.WARN, _LOOP, message)
    yield from (_judge_wait(report, subject, why) for subject, why in report.waits.items())


def _judge_wait(report: Report, subject: str, why: str) -> Finding:
    if subject in (CLUSTER, DRY_RUN):
        if subject in report.for_a_person:
            fix = "find the common cause in `ndforge repair log`, then run `ndforge repair reset`"
            return Finding("repair-breaker", Status.FAIL, _LOOP, why, fix)
        fix = "" if report.state == "running" else "`ndforge repair resume` lets it act"
        return Finding("repair-waits", Status.WARN, _LOOP, why, fix)
    if subject in report.for_a_person:
        fix = "see `ndforge repair evidence`; `ndforge node replace` or `node resume` settles it"
        return Finding("repair-handed-over", Status.FAIL, subject, why, fix)
    return Finding("repair-waits", Status.WARN, subject, why)
