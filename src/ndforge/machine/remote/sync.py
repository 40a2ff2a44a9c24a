"""Run as root on a machine: take the agent and files on stdin, and restart what reads them."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

HOME = Path("/opt/ndforge")
SETTINGS = Path("/etc/ndforge/settings.json")
SITE = Path("/etc/ndforge/site.json")
VARIABLES = Path("/etc/ndforge/environment")
PAM_VARIABLES = Path("/etc/environment")
HEADING = "# ndforge"
SETUP_SECONDS = 300
GATE_SECONDS = 90


def main(order: dict[str, Any]) -> None:
    files, unfinished = order["files"], Path(order["unfinished"])
    refuse_a_moved_scratch(files)
    write(unfinished, "")
    if SITE.exists():
        files.setdefault(str(SITE), order["empty_site"])  # so that the last users expire too
    install_agent(base64.b64decode(order["agent"]))
    replace_pam_variables(files[str(VARIABLES)])
    for path, text in files.items():
        write(Path(path), text)
    systemctl("daemon-reload")
    if str(SITE) in files:
        systemctl("enable", "ndforge-setup.timer")
        systemctl("restart", "ndforge-setup.service", seconds=SETUP_SECONDS)
    if str(SETTINGS) in files:
        systemctl("restart", "ndforge-watch.service")
        systemctl("restart", "ndforge-health.service")
        # A boot's first run waits for the hardware, and goes on without us.
        with contextlib.suppress(subprocess.TimeoutExpired):
            systemctl("start", "ndforge-gate.service", seconds=GATE_SECONDS)
    unfinished.unlink()


def refuse_a_moved_scratch(files: dict[str, str]) -> None:
    """The gate would look for the array where it is not, and drain the node."""
    try:
        before = json.loads(SETTINGS.read_text())["scratch_path"]
    except (KeyError, OSError, TypeError, ValueError):
        return
    if json.loads(files[str(SETTINGS)])["scratch_path"] != before:
        sys.exit("scratchPath has changed, which takes `ndforge node reimage`")


def install_agent(archive: bytes) -> None:
    """Unpacked beside the old one and then swapped, so that nothing imports half of each."""
    staging, live = HOME / "staging", HOME / "ndforge_node"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    packed = staging / "agent.tar.bz2"
    packed.write_bytes(archive)
    subprocess.run([sys.executable, "-m", "tarfile", "--extract", packed, staging], check=True)
    if live.exists():
        live.rename(staging / "old")
    (staging / live.name).rename(live)
    shutil.rmtree(staging)
    for unit in (live / "systemd").iterdir():
        write(Path("/etc/systemd/system") / unit.name, unit.read_text())


def replace_pam_variables(assignments: str) -> None:
    """The file is shared, so only the lines that we put there go."""
    ours = {HEADING, *read(VARIABLES).splitlines(), *assignments.splitlines()}
    others = "\n".join(line for line in read(PAM_VARIABLES).splitlines() if line not in ours)
    write(PAM_VARIABLES, f"{others.rstrip()}\n\n{HEADING}\n{assignments}")


def read(path: Path) -> str:
    return path.read_text("utf-8", "surrogateescape") if path.exists() else ""


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.write_text(text, "utf-8", "surrogateescape")
    draft.chmod(0o755 if text.startswith("#!") else 0o644)
    draft.replace(path)


def systemctl(*arguments: str, seconds: float = 60) -> None:
    subprocess.run(["systemctl", *arguments], check=True, timeout=seconds, stdin=subprocess.DEVNULL)


if __name__ == "__main__":
    os.umask(0o022)
    try:
        main(json.load(sys.stdin))
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(str(error))
