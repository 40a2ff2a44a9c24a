"""The agent's side of Prometheus: metrics, and on the head its targets and its alerts."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ndforge_node.host import Host, ToolError
from ndforge_node.monitoring import AGENT_PORT, EXPORTER_PORT, exposition, queue
from ndforge_node.monitoring.gpus import Gpus
from ndforge_node.notify import Notifier, inert
from ndforge_node.settings import STATE_DIR
from ndforge_node.site import Site
from ndforge_node.slurm.client import Client

_MOST_BYTES = 2_000_000
_MOST_ALERTS_TOLD = 5
_LONGEST_MESSAGE = 1000

Pages = Mapping[str, Callable[[], str]]


def node_pages(host: Host) -> Pages:
    gpus = Gpus(host)

    def metrics() -> str:
        gate = host.read(f"{STATE_DIR}/gate.prom")
        return exposition.render(gpus.samples()) + (f"{gate}\n" if gate else "")

    return {"/metrics": metrics}


def head_pages(host: Host, site: Site) -> Pages:
    def targets() -> str:
        """If this fails, Prometheus keeps the ones that it has."""
        groups = [
            {"targets": [f"{address}:{port}"], "labels": {"node": name, "job": job}}
            for name, address in queue.addresses(Client(host).nodes()).items()
            for job, port in (("ndforge", AGENT_PORT), ("node", EXPORTER_PORT))
        ]
        return json.dumps(groups)

    return {"/metrics": lambda: exposition.render(queue.samples(host, site)), "/targets": targets}


def tell(notice: Mapping[str, Any], notifier: Notifier) -> None:
    """One message for each of Alertmanager's groups, so that a hundred nodes make one."""
    name = inert(str(notice["commonLabels"]["alertname"]))
    firing = [each for each in notice["alerts"] if each["status"] == "firing"]
    lines = [str(each["annotations"].get("summary", each["labels"])) for each in firing]
    more = [f"And {len(lines) - _MOST_ALERTS_TOLD} more."] * (len(lines) > _MOST_ALERTS_TOLD)
    text = " ".join([*lines[:_MOST_ALERTS_TOLD], *more]) or "it is over."
    message = inert(f"{name}: {text}")[:_LONGEST_MESSAGE]
    notifier.send("alert" if firing else "alert-over", message, NDFORGE_ALERT=name)


def server(
    address: tuple[str, int], pages: Pages, notifier: Notifier | None
) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_GET(self) -> None:
            try:
                body = pages[self.path]().encode()
            except (KeyError, ToolError):
                self.send_error(503 if self.path in pages else 404)
                return
            self.send_response(200)
            kind = "text/plain; version=0.0.4" if self.path == "/metrics" else "application/json"
            self.send_header("Content-Type", kind)
            self.end_headers()
            with contextlib.suppress(OSError):  # the scrape has timed out
                self.wfile.write(body)

        def do_POST(self) -> None:
            status = 400
            with contextlib.suppress(
                AttributeError, KeyError, RecursionError, TypeError, ValueError
            ):
                if notifier and 0 < (length := int(self.headers["Content-Length"])) < _MOST_BYTES:
                    tell(json.loads(self.rfile.read(length)), notifier)
                    status = 200
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            """Two lines a minute would bury the rest of the journal."""

    return ThreadingHTTPServer(address, Handler)
