"""Serve the live page to this machine's own browser."""

import secrets
from collections.abc import Callable
from html import escape
from http.server import BaseHTTPRequestHandler, HTTPServer

from ndforge.errors import InputError, NdforgeError
from ndforge.operate import pages
from ndforge.operate.usage.page import REFRESH_SECONDS


def server(render: Callable[[], str], port: int) -> tuple[HTTPServer, str]:
    """The server and its address. No other user and no web page can guess that."""
    path = f"/{secrets.token_urlsafe(16)}"

    class Handler(BaseHTTPRequestHandler):
        timeout = 2  # a browser opens spare connections, and leaves them silent

        def do_GET(self) -> None:
            if not secrets.compare_digest(self.path.encode(), path.encode()):
                self.send_error(404)
                return
            try:
                status, page = 200, render()
            except NdforgeError as error:
                words = f"<h1>The cluster cannot be read</h1><p>{escape(str(error))}</p>"
                status, page = 503, pages.page("ndforge", "", words, refresh=REFRESH_SECONDS)
            self.connection.settimeout(60)
            self.send_response(status)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(page.encode())

        def log_message(self, *_: object) -> None:
            """The page asks twice a minute."""

    try:
        listening = HTTPServer(("127.0.0.1", port), Handler)
    except OSError as error:
        raise InputError(f"cannot use port {port}: {error.strerror}", fix="pass --port 0") from None
    return listening, f"http://127.0.0.1:{listening.server_port}{path}"
