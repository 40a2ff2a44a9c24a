"""py-spy, with which the job runner dumps the stacks of a job that hangs."""

from __future__ import annotations

import tempfile
from pathlib import Path

from ndforge_node.install import HOME
from ndforge_node.setup.machine import Machine

# The wheels for x86-64 and Arm64.
_REQUIREMENT = """\
py-spy==0.4.4 \\
  --hash=sha256:286a9ab113d255ffc10bf7e7fe2ae78c82d0dedb95259888e72935cdbd8f41d2 \\
  --hash=sha256:a91503bfd625a8ebb304f02ebfe34dd8a5e9873043e6e39138d310840cec18cb
"""
_FOLDER = HOME / "py-spy"


def install(machine: Machine) -> None:
    # Ubuntu lets a user inspect only a process's own children. This lets them inspect their own.
    if machine.host.read("/proc/sys/kernel/yama/ptrace_scope") == "1":
        machine.run("sysctl", "--write", "kernel.yama.ptrace_scope=0")
    if machine.ask("py-spy", "--version"):
        return
    with tempfile.TemporaryDirectory() as folder:
        (requirements := Path(folder, "requirements.txt")).write_text(_REQUIREMENT)
        machine.run(
            *("python3", "-m", "pip", "install", "--quiet", "--upgrade", "--only-binary=:all:"),
            *("--retries=2", "--timeout=10", f"--target={_FOLDER}", f"-r{requirements}"),
        )
    machine.run("ln", "-sf", f"{_FOLDER}/bin/py-spy", "/usr/local/bin/")
