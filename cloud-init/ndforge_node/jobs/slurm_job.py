"""The Slurm job that the runner is in. Its comment holds what must outlast a requeue."""

from __future__ import annotations

import os
import re
import signal
from urllib.parse import quote, unquote

from ndforge_node.errors import UsageError
from ndforge_node.host import Host
from ndforge_node.jobs import attempts
from ndforge_node.jobs.attempts import Attempt

_OURS = re.compile(r"\bndforge-(signal|run|nodes|hangs|attempts)=(\S*) ?")


class SlurmJob:
    def __init__(self, host: Host) -> None:
        self._host = host
        if os.environ.get("SLURM_PROCID") != "0":
            raise UsageError("this is not a batch job", fix="run `sbatch train.sbatch`")
        self.id, self.name = os.environ["SLURM_JOB_ID"], os.environ["SLURM_JOB_NAME"]
        self.nodes = int(os.environ["SLURM_JOB_NUM_NODES"])
        self.start = f"{self.id}.{os.environ.get('SLURM_RESTART_COUNT', 0)}"
        task = os.environ.get("SLURM_ARRAY_TASK_ID")
        self.task = f"_{task}" if task else ""
        # One task of an array has the array's own id, which would mean all of them.
        self._address = os.environ.get("SLURM_ARRAY_JOB_ID", self.id) + self.task
        self._attempts: list[Attempt] = []
        noted = dict(_OURS.findall(self._comment()))
        self.run = unquote(noted.get("run", ""))
        self.first_nodes = int(noted.get("nodes", self.nodes))
        self.hangs = int(noted.get("hangs", 0))  # since its last new save

    def claim(self, run: str, nodes: int) -> None:
        """Note the run, and ask for a signal before maintenance."""
        self.run, self.first_nodes = run, nodes
        self._note()
        mark = f"ndforge-run={quote(run)}"
        others = ("squeue", "--noheader", "--me", "--states=RUNNING", "--format=%A %k")
        for job, *words in map(str.split, self._ask(*others).splitlines()):
            if mark in words and job != self.id:
                raise UsageError(
                    f"job {job} is training the run {run} already",
                    fix="cancel that job, or give this one another --job-name",
                )

    def count_hangs(self, hangs: int) -> None:
        if hangs != self.hangs:
            self.hangs = hangs
            self._note()

    def note_attempts(self, so_far: list[Attempt]) -> None:
        self._attempts = so_far
        self._note()

    def has_a_node_out(self) -> bool:
        nodes = f"--nodes={os.environ['SLURM_JOB_NODELIST']}"
        states = self._ask("sinfo", "--noheader", "--Node", nodes, "--Format=StateComplete:")
        return bool(re.search("drain|down|not_responding", states))

    def requeue(self, nodes: int | None) -> None:
        # Slurm now ends this process, which has the grace period to finish in.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self._ask("scontrol", "requeue", self._address)
        if nodes:
            self._update(f"NumNodes={nodes}-{nodes}")

    def _note(self) -> None:
        notes = {"signal": "B:USR1", "run": quote(self.run), "nodes": self.first_nodes}
        notes |= {"hangs": self.hangs} if self.hangs else {}
        notes |= {"attempts": attempts.note(self._attempts)}
        ours = " ".join(f"ndforge-{key}={value}" for key, value in notes.items())
        self._update(f"Comment={ours} {_OURS.sub('', self._comment())}".strip())

    def _comment(self) -> str:
        comment = self._ask("squeue", "--noheader", f"--jobs={self._address}", "--format=%k")
        return "" if comment == "(null)" else comment

    def _update(self, setting: str) -> None:
        self._ask("scontrol", "update", f"JobId={self._address}", setting)

    def _ask(self, *command: str) -> str:
        return self._host.run(*command, timeout=60).strip()
