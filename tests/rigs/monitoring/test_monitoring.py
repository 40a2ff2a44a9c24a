"""Real Prometheus, node_exporter, Alertmanager, MariaDB, slurmdbd and Slurm, as they are set up."""

import csv
import io
import json
import os
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ndforge.cli.operating import open_cluster
from ndforge.operate.usage import last_copy, panels
from ndforge.operate.usage import report as reporting
from node import hardware
from node.fakes import serving
from operate import history
from rigs.cluster import estate
from rigs.cluster.namespaces import GATEWAY
from rigs.cluster.rig import USER, until
from rigs.monitoring.recorded import DAEMONS, Recorded
from support.builders import KEY
from support.outside import program

HOT = """\
groups:
  - name: own
    rules:
      - alert: Hot
        expr: max by (node) (ndforge_gpu_temperature_celsius) > 90
        annotations: {summary: '{{ $labels.node }} is "hot"'}
"""
OFF_THE_BUS = "NVRM: Xid (PCI:0001:00:00): 79, pid=0, GPU has fallen off the bus.\n"
USERS = [
    {"name": USER, "sshPublicKey": KEY, "team": "vision"},
    {"name": "bob", "sshPublicKey": KEY, "team": "speech"},
]


class TheirPrometheus(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.heard.append(self.headers["X-Prometheus-Remote-Write-Version"])
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *args):
        pass


class Watched(Recorded):
    def deploy(self):
        self.theirs = self._stack.enter_context(serving(HTTPServer((GATEWAY, 0), TheirPrometheus)))
        self.theirs.heard = []
        self.keys["metricsRemoteWrite"] = f"http://{GATEWAY}:{self.theirs.server_port}/write"
        super().deploy()


@pytest.fixture(scope="module")
def shared():
    for each in DAEMONS:
        program(each)
    keys = {
        "nodes": 2,
        "users": USERS,
        "teams": {"vision": {"share": 3}, "speech": {"maxGpus": 2}},
        "usdPerNodeHour": 80,
        "alertRules": HOT,
        "notifyCommand": 'echo "$NDFORGE_NOTIFY_KIND $NDFORGE_NOTIFY_MESSAGE" >>/root/told',
        "environment": {"NDFORGE_SHARED": "/home"},
    }
    with estate.running(Watched, **keys) as lab:
        lab.nodes[0].write("/rig/outputs/metrics", hardware.gpu_metrics(celsius=95))
        yield lab


@pytest.fixture
def lab(shared):
    yield shared
    print(shared.logs(), shared.head.run("squeue; sacct -aXD; tail /home/*/*.log").stdout)
    shared.head.sh("scancel --partition gpu")


def state(lab, job):
    return lab.head.sh(f"squeue --noheader --states all --jobs {job} --format '%T %r'")


def test_it_is_set_up_and_only_slurm_and_sshd_listen_beyond_the_heads_loopback(lab):
    assert lab.ndforge("status", "--wait", "--timeout", 120).code == 0
    assert lab.head.run("ndforge-node setup --last").stdout.count("PASS") == 9
    listening = {line.split()[3] for line in lab.head.sh("ss -Hltn").splitlines()}
    ports = {each.rpartition(":")[2] for each in listening if not each.startswith("127.")}
    assert ports == {"22", "6817", "6819"}


def test_a_team_is_held_to_its_limit_and_nobody_is_locked_out(lab):
    sleep = "sbatch --parsable --mem=100 --gpus 2 -c 1 -o /dev/null --wrap 'sleep 600'"
    first, second = (lab.head.sh(sleep, "bob") for _ in range(2))
    until(
        lambda: (state(lab, first), state(lab, second)) == ("RUNNING None", "PENDING AssocGrpGRES")
    )
    shares = lab.sh("sshare --all --noheader --parsable2 --format Account,User,RawShares").split()
    assert {"vision||3", "speech|bob|1", "no-team|azureuser|1"} <= set(shares)
    for machine in (lab.head, *lab.nodes):
        machine.sh("useradd --uid 4242 --home-dir /tmp by-hand")
    until(lambda: lab.head.run(f"cd /tmp; {sleep}", "by-hand").returncode == 0, 2)


def test_a_gpu_is_labelled_with_its_job_and_a_requeue_is_listed_with_its_cause(lab):
    steps = "plain_trainer.py --steps 99999 --save-every 40"
    job = lab.train(steps, options="--nodes 1")
    lab.await_output(job, "is safe")
    [node] = [each for each in lab.nodes if each.name == lab.job(job, "BatchHost")]
    held = until(lambda: lab.query(f'ndforge_gpu_power_watts{{slurm_job="{job}"}}'), 1)
    assert [(it["metric"]["user"], it["metric"]["node"]) for it in held] == [(USER, node.name)] * 8
    assert until(lambda: lab.query(f'ndforge_job_saved_timestamp_seconds{{slurm_job="{job}"}}'), 1)
    node.write("/rig/kernel.log", OFF_THE_BUS)
    node.run_gate()
    until(lambda: lab.output(job).count("starting at step") == 2)
    report = lab.json("report", "--since", "1h")
    node.write("/rig/kernel.log", "Linux version 6.8.0\n")
    node.run_gate()
    [stop] = report["interruptions"]
    assert (stop["job"], stop["cause"][:23]) == (job, f"{node.name}: gpu-xid")
    [row] = [each for each in report["jobs"] if each["job"] == job]
    assert (row["team"], row["parts"]["kept"] > 0, row["parts"]["other_jobs"]) == (
        "vision",
        True,
        0,
    )


def test_an_own_rule_reaches_the_command_and_the_metrics_reach_their_prometheus(lab):
    told = lab.head.path("/root/told")
    until(lambda: told.exists() and told.read_text())
    assert told.read_text() == f"alert Hot: {lab.nodes[0].name} is 'hot'\n"
    assert until(lambda: lab.theirs.heard)[0] == "0.1.0"


def test_every_query_of_grafanas_dashboard_has_an_answer(lab):
    lab.await_output(lab.train("plain_trainer.py --steps 99999 --save-every 40"), "is safe")
    dashboard = json.loads(lab.ndforge("grafana").out)
    assert dashboard == panels.for_grafana()
    for panel in dashboard["panels"]:
        # Only a remote write adds the label, and this cluster has no repair loop.
        query = panel["targets"][0]["expr"].replace("$cluster", ".*")
        assert until(lambda query=query: lab.query(query.replace("repair_at_work", "slurm_up")), 1)


def test_the_dashboard_is_on_loopback_behind_a_secret_path(lab):
    command = [sys.executable, "-m", "ndforge", "dashboard"]
    variables = os.environ | lab.environment
    with subprocess.Popen(command, cwd=lab.root, env=variables, stdout=subprocess.PIPE) as server:
        try:
            address = server.stdout.readline().decode().strip()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            page = direct.open(address).read().decode()
            with pytest.raises(urllib.error.HTTPError, match="404"):
                direct.open(address.rpartition("/")[0])
        finally:
            server.terminate()
    assert address.startswith("http://127.0.0.1:")
    assert (page.count("97% busy"), page.count('0 GB/s sent"')) == (16, 16)


def test_a_scripted_history_gives_the_figures_on_paper(lab, monkeypatch, tmp_path):
    start = (int(time.time()) // 3600 - 30) * 3600
    lab.created_at(start)
    records = history.records(start)
    lab.record_gpus(history.censuses(start, every=30))
    lab.record_runs(records.runs, records.drains)

    class Then:
        def time(self):
            return start + history.HOURS * 3600

    with monkeypatch.context() as patch:
        patch.setattr("ndforge.operate.session.time", Then())
        report = lab.json("report", "--html", tmp_path / "page.html")
        rows = list(csv.DictReader(io.StringIO(lab.ndforge("report", "--csv").out)))
    history.assert_as_on_paper(report)
    assert [row["name"] for row in rows] == ["<script>alert(1)</script>", "'=cmd()| 9", "(no job)"]
    assert "<script" not in (tmp_path / "page.html").read_text()


def test_a_last_copy_goes_to_the_storage(lab):
    lab.head.sh("mkdir /kept; echo NDFORGE_CHECKPOINT_URL=/kept >>/etc/ndforge/environment")
    with lab.entered(), open_cluster("dev") as cluster:
        said = list(last_copy.keep(cluster, cluster.spec, in_storage=True))
    assert "The storage keeps a copy" in said[-1]
    [file] = lab.head.path("/kept/ndforge-reports").glob("*.json")
    assert json.loads(file.read_text())["format"] == reporting.FORMAT


def test_jobs_go_on_while_the_database_is_down_also_through_a_restart_of_the_controller(lab):
    lab.head.sh("systemctl stop ndforge-slurmdbd; systemctl stop ndforge-database")
    lab.head.sh("systemctl restart slurmctld")
    job = lab.submit("--gpus 1 -c 1 -o /dev/null --wrap true")
    lab.finish(job)
    down = lab.ndforge("report")
    assert (lab.job(job), down.code, "slurmdbd" in down.err) == ("COMPLETED", 3, True)
    lab.head.sh("ndforge-node setup")
    until(lambda: "COMPLETED" in lab.head.run(f"sacct -nXj {job} -o State").stdout, 1)


def test_a_sync_moves_a_user_and_a_bad_rule_stops_nothing(lab):
    users = [lab.admin, USERS[0], USERS[1] | {"team": "vision"}]
    lab.up(users=users, teams={"vision": {}}, alertRules=HOT.replace("> 90", "> >"))
    assert lab.ndforge("node", "sync").code == 0
    status = lab.ndforge("status").out
    assert re.search(r"WARN .*alert-rules: promtool", status), status
    assert lab.sh("sacctmgr -nP show association user=bob format=Account") == "vision"
    assert "AccountingStorageEnforce = none" in re.sub(" +", " ", lab.sh("scontrol show config"))
    assert until(lambda: lab.query("ndforge_slurm_up"))
    lab.head.sh("systemctl stop ssh")
    assert lab.ndforge("report").code == 3
