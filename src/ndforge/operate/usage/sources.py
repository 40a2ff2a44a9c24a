"""Ask the head what slurmdbd and Prometheus have recorded."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from ndforge.control.ports import Request
from ndforge_node.monitoring import PROMETHEUS_PORT, rows

Series = tuple[Mapping[str, str], list[tuple[float, float]]]  # its labels, and times with values

_RUN_FIELDS = "JobIDRaw,User,Account,JobName,Start,End,State,AllocTRES,NodeList,Comment"
_EVENT = re.compile(r"(?m)^([\w.-]+)\|(\d+)\|(.*)$")
_MOST_POINTS = 10_000  # of one series in one answer; Prometheus allows 11,000


@dataclass(frozen=True)
class Run:
    """A job from its start to its end or its requeue."""

    job: str
    user: str
    team: str
    name: str
    start: int
    end: int | None  # None while it runs
    state: str
    gpus: int
    nodes: str = ""  # a hostlist
    comment: str = ""


@dataclass(frozen=True)
class Drain:
    node: str
    time: int
    reason: str


@dataclass(frozen=True)
class Records:
    runs: Sequence[Run] = ()
    drains: Sequence[Drain] = ()


@dataclass(frozen=True)
class ReadRecords(Request[Records]):
    since: int
    mark: str = field(default_factory=rows.new_mark)
    seconds = 300

    @property
    def script(self) -> str:
        sacct = "sacct --allusers --allocations --duplicates --noheader --parsable"
        events = "sacctmgr --noheader --parsable2 show event Event=Node"
        return f"""\
set -e
export SLURM_TIME_FORMAT=%s
since=$(date -d @{self.since} +%FT%T)
echo {self.mark}{self.mark}part
{sacct} --delimiter={self.mark} --starttime=$since --endtime=now --format={_RUN_FIELDS}
echo {self.mark}{self.mark}part
{shlex.join(rows.squeue(("JobID", "Comment"), self.mark))}
echo {self.mark}{self.mark}part
{events} Start=$since format=NodeName,TimeStart,Reason
"""

    def parse(self, output: bytes) -> Records:
        _, stored, queued, events = output.decode(errors="replace").split(
            f"{self.mark}{self.mark}part\n"
        )
        live = {row[0]: row[1] for row in rows.parse(queued, self.mark, 2)}
        runs = []
        for row in rows.parse(stored, self.mark, _RUN_FIELDS.count(",") + 1):
            job, user, team, name, start, end, state, tres, nodes, comment = row
            # A record that has no end, of a job that Slurm no longer knows, tells nothing.
            if start.isdecimal() and (end.isdecimal() or job in live):
                ended, comment = (int(end), comment) if end.isdecimal() else (None, live[job])
                held = state.partition(" ")[0], rows.gpus_in(tres), nodes, comment
                runs.append(Run(job, user, team, name, int(start), ended, *held))
        drains = [Drain(node, int(time), why) for node, time, why in _EVENT.findall(events)]
        return Records(runs, drains)


@dataclass(frozen=True)
class Query(Request[list[list[Series]]]):
    """Each expression at each `step` from `start` to `end`, or at the present."""

    expressions: Sequence[str]
    start: int = 0
    end: int = 0
    step: int = 0
    seconds = 300

    @property
    def script(self) -> str:
        return "curl --silent --show-error --fail --fail-early --noproxy '*' -w '\\n' --config -"

    @property
    def stdin(self) -> bytes:
        api = f"http://127.0.0.1:{PROMETHEUS_PORT}/api/v1/query{'_range' if self.step else ''}"
        queries = ({"query": each, **span} for each in self.expressions for span in self._spans)
        return "".join(f'url = "{api}?{urlencode(each)}"\n' for each in queries).encode()

    @property
    def _spans(self) -> list[dict[str, int]]:
        if not self.step:
            return [{}]
        starts = range(self.start, self.end + 1, self.step * _MOST_POINTS)
        reach = self.step * (_MOST_POINTS - 1)
        return [{"start": at, "end": min(at + reach, self.end), "step": self.step} for at in starts]

    def parse(self, output: bytes) -> list[list[Series]]:
        lines = (line for line in output.splitlines() if line.startswith(b'{"status"'))
        answers, each = [json.loads(line)["data"]["result"] for line in lines], len(self._spans)
        if len(answers) != each * len(self.expressions):
            raise ValueError("an answer is missing")
        return [_joined(answers[at : at + each]) for at in range(0, len(answers), each)]


def _joined(answers: Sequence[Sequence[Mapping[str, Any]]]) -> list[Series]:
    points: dict[Any, list[tuple[float, float]]] = defaultdict(list)
    for series in (each for answer in answers for each in answer):
        values = series.get("values") or [series["value"]]
        points[tuple(series["metric"].items())] += [(time, float(value)) for time, value in values]
    return [(dict(labels), values) for labels, values in points.items()]
