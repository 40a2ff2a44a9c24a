"""A cluster with its real Prometheus and slurmdbd, into which a test can write a past."""

import json
from datetime import UTC, datetime
from urllib.parse import quote

from ndforge import scaffold
from ndforge_node.monitoring import PROMETHEUS_PORT
from ndforge_node.site import CONTROLLER_DISK
from node import hardware
from rigs.cluster import estate, rig
from rigs.cluster.rig import USER, until
from support.builders import spec

DAEMONS = (
    "prometheus",
    "prometheus-alertmanager",
    "prometheus-node-exporter",
    "mariadbd",
    "slurmdbd",
)
_STATES = {"COMPLETED": 3, "CANCELLED": 4, "REQUEUED": 0x400}
_GPU_TRES = 1001
_DRAINED = 0x200 | 2


class Recorded(estate.Estate, rig.Queue):
    extras = {}  # noqa: RUF012
    store = f"/home/{USER}/store"

    def deploy(self):
        self.keys["users"] = [self.admin, *self.keys["users"]]
        self.configure()
        super().deploy()
        for name, text in scaffold.job_files(spec(**self.keys)).items():
            (self.home / USER / name).write_text(text)
        trainer = (rig.GUEST_FILES / "plain_trainer.py").read_text()
        (self.home / USER / "plain_trainer.py").write_text(trainer)

    def _image(self, machine, guest):
        super()._image(machine, guest)
        machine.write("/rig/outputs/metrics", hardware.gpu_metrics())

    def sh(self, script):
        return self.head.sh(script, USER)

    def query(self, expression):
        url = f"http://127.0.0.1:{PROMETHEUS_PORT}/api/v1/query?query={quote(expression)}"
        answer = self.head.run(f"curl -s '{url}'").stdout
        return json.loads(answer)["data"]["result"] if answer.startswith("{") else []

    def created_at(self, time):
        created = datetime.fromtimestamp(time, UTC).isoformat()
        self.cloud.change_outside("virtualMachineScaleSets", {"timeCreated": created})

    def record_gpus(self, censuses):
        """`censuses` has the GPUs of each use, by time."""
        lines = [
            f'ndforge_gpus{{use="{use}"}} {census.get(use, 0)} {time}\n'
            for use in ("job", "idle", "repair")
            for time, census in sorted(censuses.items())
        ]
        self.head.write("/tmp/past", "".join([*lines, "# EOF\n"]))
        data = f"{CONTROLLER_DISK}/prometheus"
        self.head.sh(
            f"systemctl stop ndforge-prometheus; promtool tsdb create-blocks-from openmetrics "
            f"--max-block-duration=720h /tmp/past {data}; chown -R prometheus {data}; "
            "systemctl start ndforge-prometheus"
        )
        until(lambda: self.query("vector(1)"))

    def record_runs(self, runs, drains=()):
        uids = {user: self.head.sh(f"id -u {user}") for user in {run.user for run in runs}}
        jobs = (
            f"({run.job}, {uids[run.user]}, '{run.team}', {_text(run.name)}, {run.start}, "
            f"{run.start}, {run.start}, {run.end}, {_STATES[run.state]}, "
            f"'{_GPU_TRES}={run.gpus}', '{run.nodes}', {_text(run.comment)})"
            for run in runs
        )
        columns = (
            "id_job, id_user, account, job_name, time_submit, time_eligible, time_start, time_end, "
            "state, tres_alloc, nodelist, derived_es"
        )
        statements = [f"INSERT INTO `lab-dev_job_table` ({columns}) VALUES {','.join(jobs)}"]
        statements += (
            "INSERT INTO `lab-dev_event_table` (node_name, time_start, time_end, state, reason) "
            f"VALUES ('{it.node}', {it.time}, {it.time + 60}, {_DRAINED}, {_text(it.reason)})"
            for it in drains
        )
        self.head.write("/tmp/past.sql", ";\n".join(["SET sql_mode=''", *statements]))
        self.head.sh("mariadb -S /run/ndforge-database/socket slurm_acct_db </tmp/past.sql")


def _text(text):
    return f"UNHEX('{text.encode().hex()}')"
