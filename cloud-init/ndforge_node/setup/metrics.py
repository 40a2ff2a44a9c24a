"""The exporters on every machine, and Prometheus and Alertmanager on the head."""

from __future__ import annotations

import json
import socket
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ndforge_node import install, monitoring
from ndforge_node.monitoring import (
    AGENT_PORT,
    ALERTMANAGER_PORT,
    EXPORTER_PORT,
    PROMETHEUS_PORT,
    SCRAPE_SECONDS,
)
from ndforge_node.setup import services
from ndforge_node.setup.machine import Machine
from ndforge_node.site import CONTROLLER_DISK, ENVIRONMENT_FILE, Monitoring

RULES = Path(monitoring.__file__).with_name("alerts.yml")

_FOLDER = "/etc/ndforge/monitoring"
_OWN_RULES = f"{_FOLDER}/own-rules.yml"
_USER = "prometheus"
_NO_DISKS = "tmpfs|overlay|squashfs|vfat|fuse|nsfs|autofs|ramfs|efivarfs|rpc_pipefs"
_COLLECTORS = ("filesystem", "infiniband", "loadavg", "meminfo", "netdev")
# The rest would be five times as many series, and shorten the history as much.
_KEPT = (
    "ndforge_.*|node_(load1|memory_Mem(Available|Total)_bytes|filesystem_(avail|size)_bytes"
    "|network_(receive|transmit)_bytes_total|infiniband_(port_data_.*_bytes_total|state_id"
    "|link_downed_total|symbol_error_total|port_receive_errors_total|rate_bytes_per_second))"
)
# Half of the disk, which Slurm's state, the database and the repair loop's evidence share.
_RETENTION = "--storage.tsdb.retention.size=16GB --storage.tsdb.retention.time=400d"


def start(machine: Machine) -> None:
    wanted, is_head = machine.site.monitoring, not machine.slurm.gres
    if not (wanted or machine.site.accounting):
        services.if_set_up(machine, "stop", "metrics")
    elif is_head:
        files = (ENVIRONMENT_FILE, ENVIRONMENT_FILE.with_name("secret-environment"))
        _serve(machine, "root", "".join(f"EnvironmentFile=-{file}\n" for file in files))
    else:
        _serve(machine, "nobody", "")
    if wanted is None:
        services.if_set_up(machine, "stop", "exporter", "prometheus", "alertmanager")
        return
    _start_exporter(machine, is_head)
    if is_head:
        _start_prometheus(machine, wanted)


def add_own_rules(machine: Machine) -> None:
    """A step of its own, as a mistake in them must not stop the rest."""
    rules = machine.site.monitoring.rules if machine.site.monitoring else ""
    machine.host.save(draft := f"{_OWN_RULES}.draft", rules or "groups: []\n")
    if rules:
        machine.run("promtool", "check", "rules", draft)
    if machine.host.save(_OWN_RULES, rules or "groups: []\n"):
        services.if_set_up(machine, "restart", "prometheus")


def prometheus_config(head: str, cluster: str, remote_write: str | None) -> dict[str, Any]:
    keep = [{"source_labels": ["__name__"], "regex": _KEPT, "action": "keep"}]
    own = [
        {"targets": [f"127.0.0.1:{AGENT_PORT}"], "labels": {"job": "ndforge"}},
        {"targets": [f"127.0.0.1:{EXPORTER_PORT}"], "labels": {"job": "node", "node": head}},
    ]
    nodes = [{"url": f"http://127.0.0.1:{AGENT_PORT}/targets", "refresh_interval": "30s"}]
    every = f"{SCRAPE_SECONDS}s"
    return {
        "global": {
            "scrape_interval": every,
            "scrape_timeout": every,
            "evaluation_interval": every,
            "external_labels": {"cluster": cluster},
        },
        "rule_files": [f"{_FOLDER}/*rules.yml"],
        "alerting": {
            "alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{ALERTMANAGER_PORT}"]}]}]
        },
        "scrape_configs": [
            {"job_name": "head", "static_configs": own, "metric_relabel_configs": keep},
            {"job_name": "nodes", "http_sd_configs": nodes, "metric_relabel_configs": keep},
        ],
        "remote_write": [_remote_write(remote_write)] if remote_write else [],
    }


def _remote_write(url: str) -> dict[str, Any]:
    """Prometheus shows a URL to anyone on the head, and hides a password only in its own field."""
    parts = urlsplit(url)
    target: dict[str, Any] = {
        "url": parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    }
    if parts.username:
        login = unquote(parts.username), unquote(parts.password or "")
        target["basic_auth"] = dict(zip(("username", "password"), login))
    return target


def _serve(machine: Machine, user: str, more: str) -> None:
    # Anew each time, as the setup runs again only at a boot or after a sync.
    services.run(
        machine, "metrics", user, f"{install.LAUNCHER} metrics serve", more=more, anew=True
    )


def _start_exporter(machine: Machine, is_head: bool) -> None:
    services.install(machine, {"prometheus-node-exporter": "prometheus-node-exporter"})
    # Every node would report the shared filesystems, and hang when they do.
    left_out = _NO_DISKS + ("" if is_head else "|nfs|lustre")
    flags = (
        f"--web.listen-address={'127.0.0.1' * is_head}:{EXPORTER_PORT}",
        "--web.disable-exporter-metrics --collector.disable-defaults",
        *(f"--collector.{name}" for name in _COLLECTORS),
        f"--collector.filesystem.fs-types-exclude=^({left_out})",
    )
    services.run(machine, "exporter", _USER, f"/usr/bin/prometheus-node-exporter {' '.join(flags)}")
    services.await_port(machine, "exporter", EXPORTER_PORT)


def _start_prometheus(machine: Machine, wanted: Monitoring) -> None:
    names = ("prometheus", "prometheus-alertmanager")
    services.install(machine, {name: name for name in names})
    for name in ("prometheus", "alertmanager"):
        machine.make_folder(f"{CONTROLLER_DISK}/{name}", "750", _USER)
        # A rebuilt head may give the account another id.
        machine.run("chown", "-R", f"{_USER}:", f"{CONTROLLER_DISK}/{name}")
    hook = {"url": f"http://127.0.0.1:{AGENT_PORT}/alerts"}
    route = {"receiver": "hook", "group_by": ["alertname"], "repeat_interval": "12h"}
    routing = {"route": route, "receivers": [{"name": "hook", "webhook_configs": [hook]}]}
    services.run(
        machine,
        "alertmanager",
        _USER,
        f"/usr/bin/prometheus-alertmanager --config.file={_FOLDER}/alertmanager.yml "
        f"--storage.path={CONTROLLER_DISK}/alertmanager --cluster.listen-address= "
        f"--web.listen-address=127.0.0.1:{ALERTMANAGER_PORT}",
        anew=machine.host.save(f"{_FOLDER}/alertmanager.yml", json.dumps(routing)),
    )
    config = prometheus_config(socket.gethostname(), wanted.cluster, wanted.unsealed().remote_write)
    changes = [
        machine.host.save(f"{_FOLDER}/rules.yml", RULES.read_text()),
        machine.host.save(f"{_FOLDER}/prometheus.yml", json.dumps(config, indent=2), 0o600),
    ]
    machine.run("chown", _USER, f"{_FOLDER}/prometheus.yml")
    services.run(
        machine,
        "prometheus",
        _USER,
        f"/usr/bin/prometheus --config.file={_FOLDER}/prometheus.yml {_RETENTION} "
        f"--storage.tsdb.path={CONTROLLER_DISK}/prometheus "
        f"--web.listen-address=127.0.0.1:{PROMETHEUS_PORT}",
        anew=any(changes),
    )
    services.await_port(machine, "alertmanager", ALERTMANAGER_PORT)
    services.await_port(machine, "prometheus", PROMETHEUS_PORT)
