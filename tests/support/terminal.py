"""Run a command in a terminal of 80 columns, and see what is left on its screen."""

import contextlib
import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios
from types import SimpleNamespace

import pyte

WIDTH = 80


def in_terminal(*arguments, answers=(), cwd=None):
    """`answers` pairs a question with what to type. `lines` are as wide as they were written."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, WIDTH, 0, 0))
    variables = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "CI")}
    command = [sys.executable, "-m", "ndforge", *map(str, arguments)]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    written, answers = b"", list(answers)
    with subprocess.Popen(command, cwd=cwd, env=variables | {"TERM": "xterm"}, **streams) as run:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux ends a terminal
            while chunk := os.read(ours, 65536):
                written += chunk
                if answers and answers[0][0].encode() in written:
                    os.write(ours, f"{answers.pop(0)[1]}\n".encode())
    os.close(ours)
    screen = pyte.Screen(3 * WIDTH, written.count(b"\n") + 2)
    pyte.ByteStream(screen).feed(written)
    lines = "\n".join(line.rstrip() for line in screen.display).rstrip().splitlines()
    return SimpleNamespace(code=run.returncode, lines=lines, written=written.decode())
