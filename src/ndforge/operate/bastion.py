"""ssh's ProxyCommand for a head behind Azure Bastion: `python -m ... BASTION_ID MACHINE_ID`.

The Azure CLI's tunnel can only listen on a port, so this joins that port to stdin and stdout.
"""

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from typing import IO

from ndforge.arm.ids import ResourceId

START_SECONDS = 45
_CHUNK = 1 << 16


def proxy_command(bastion_id: str, machine_id: str) -> str:
    words = [sys.executable, "-P", "-m", "ndforge.operate.bastion", bastion_id, machine_id]
    return shlex.join(words).replace("%", "%%")


def _main(bastion_id: str, machine_id: str) -> None:
    for number in (signal.SIGHUP, signal.SIGTERM):  # ssh ends its proxy with the first
        signal.signal(number, lambda *_: sys.exit())
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryFile("w+") as log:
        tunnel = _start(ResourceId.parse(bastion_id), machine_id, port, log)
        try:
            _join(_connect(tunnel, port, log))
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(tunnel.pid, signal.SIGTERM)  # `az` is a script around Python


def _start(
    bastion: ResourceId, machine_id: str, port: int, log: IO[str]
) -> subprocess.Popen[bytes]:
    command = [
        *("az", "network", "bastion", "tunnel", f"--name={bastion.names[0]}"),
        *(f"--subscription={bastion.subscription}", f"--resource-group={bastion.group}"),
        *(f"--target-resource-id={machine_id}", "--resource-port=22", f"--port={port}"),
    ]
    try:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    except FileNotFoundError:
        sys.exit("Azure Bastion needs the Azure CLI, and there is no `az` on PATH")


def _connect(tunnel: subprocess.Popen[bytes], port: int, log: IO[str]) -> socket.socket:
    deadline = time.monotonic() + START_SECONDS
    while tunnel.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port))
        time.sleep(0.1)
    log.seek(0)
    said = " ".join(log.read().split())[-400:]
    sys.exit(f"Azure Bastion opened no tunnel: {said or 'the Azure CLI gave no reason'}")


def _join(connection: socket.socket) -> None:
    def send() -> None:
        with contextlib.suppress(OSError):
            while chunk := os.read(0, _CHUNK):
                connection.sendall(chunk)
            connection.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=send, daemon=True).start()
    with contextlib.suppress(OSError):
        while chunk := connection.recv(_CHUNK):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _main(*sys.argv[1:])
