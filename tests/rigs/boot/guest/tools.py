"""How the scenarios act, wait and report."""

import hashlib
import json
import subprocess
import time
from pathlib import Path

STATE = Path("/var/lib/ndforge")
PATIENCE_SECONDS = 900  # only keeps a broken scenario from hanging


def report(name, value):
    print("seen", json.dumps({name: value}), flush=True)


def sh(command, check=True):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    if check and done.returncode:
        raise RuntimeError(f"{command}: {done.stdout}{done.stderr}")
    return (done.stdout + done.stderr).strip()


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (asked := time.monotonic()) < deadline:
        if condition():
            return
        # Many conditions start a process, which is costly under emulation.
        time.sleep(min(1 + 6 * (time.monotonic() - asked), 12))
    raise TimeoutError


def lines(file):
    return file.read_text().splitlines() if file.exists() else []


def state(name):
    file = STATE / f"{name}.json"
    return json.loads(file.read_text()) if file.exists() else {}


def is_from_this_boot(name):
    return [state(name).get("boot_id")] == lines(Path("/proc/sys/kernel/random/boot_id"))


def agent_digests():
    agent = Path("/opt/ndforge/ndforge_node")
    files = (file for file in agent.rglob("*") if file.is_file() and file.suffix != ".pyc")
    return {str(f.relative_to(agent)): hashlib.sha256(f.read_bytes()).hexdigest() for f in files}


def unit(name, field):
    return sh(f"systemctl show --value --property {field} {name}")
