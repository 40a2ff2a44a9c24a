"""A scripted Resource Manager on loopback, for replies that the rehearsal never gives."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from support.builders import head_sku, sku, usages


class ArmStub(ThreadingHTTPServer):
    """`replies` maps part of a URL to a list of replies, of which the last one repeats.

    A reply is a body, `(status, body, headers)`, or a function that answers by itself.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.replies = {
            "/skus": [{"value": [sku(), head_sku()]}],
            "/usages": [{"value": usages()}],
            "/resourceGroups/": [error(404, "ResourceGroupNotFound")],
            "0/providers/Microsoft.Authorization/permissions": [{"value": [{"actions": ["*"]}]}],
        }
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def asked(self, part):
        return [request for request in self.requests if part in unquote(request.path)]

    def stop(self):
        self.shutdown()
        self.server_close()


def error(status, code, message="No.", **headers):
    return status, {"error": {"code": code, "message": message}}, headers


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.requests.append(self)
        parts = [part for part in self.server.replies if part in unquote(self.path)]
        script = self.server.replies[parts[-1]]
        reply = script.pop(0) if len(script) > 1 else script[0]
        if callable(reply):
            reply(self)
        else:
            self.send(*reply if isinstance(reply, tuple) else (200, reply, {}))

    do_POST = do_PUT = do_GET  # noqa: N815

    def send(self, status, body, headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        defaults = {"Content-Type": "application/json", "Content-Length": len(content)}
        for name, value in (
            defaults | {k.replace("_", "-"): v for k, v in headers.items()}
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
