"""The guest's metadata service. It lists the synthetic events in a file, until a reboot."""

import json
import time
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

EVENTS = Path("/run/rig-events.json")
APPROVALS = Path("/run/rig-approvals")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if "/instance/" not in self.path:
            time.sleep(3)  # a poll each second is costly under emulation
        events = json.loads(EVENTS.read_text()) if EVENTS.exists() else []
        self.reply("gpu_0" if "/instance/" in self.path else json.dumps({"Events": events}))

    def do_POST(self):
        with APPROVALS.open("ab") as file:
            file.write(self.rfile.read(int(self.headers["Content-Length"])) + b"\n")
        self.reply("")

    def reply(self, body):
        self.send_response(200 if self.headers["Metadata"] == "true" else 400)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


if "rig.scenario=" not in Path("/proc/cmdline").read_text():
    raise SystemExit("this runs only inside the test guest")
ThreadingTCPServer(("169.254.169.254", 80), Handler).serve_forever()
