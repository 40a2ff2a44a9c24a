"""A machine's side of `ndforge node sync`: take a new agent and files while jobs go on."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path

from ndforge_node import install
from ndforge_node.errors import UsageError
from ndforge_node.host import Host, ToolError, replace_file
from ndforge_node.settings import SETTINGS_FILE, STATE_DIR
from ndforge_node.setup import slurm_conf
from ndforge_node.site import ENVIRONMENT_FILE, SITE_FILE, SLURM_CONFIG_FILE, Site

# In the bundle, beside the agent: the text of each file, by path.
FILES = "files.json"
UNFINISHED_FILE = STATE_DIR / "sync-unfinished"
PAM_FILE = Path("/etc/environment")
PAM_HEADING = "# ndforge"

_SETUP_SECONDS = 900  # it may have packages to install
_GATE_SECONDS = 90


def main() -> str | None:
    """The entry point of the bundle. It returns what went wrong, for `sys.exit`."""
    try:
        with install.lock():
            _sync(Path(sys.argv[0]))
    except (OSError, subprocess.SubprocessError, ToolError, UsageError) as error:
        return " ".join(str(error).split())
    return None


def mode_of(text: str) -> int:
    return 0o755 if text.startswith("#!") else 0o644


def _sync(bundle: Path) -> None:
    with zipfile.ZipFile(bundle) as archive:
        files = {Path(path): text for path, text in json.loads(archive.read(FILES)).items()}
    _refuse_a_moved_scratch(files)
    replace_file(UNFINISHED_FILE, "")
    if SITE_FILE.exists():
        files.setdefault(SITE_FILE, Site().to_json())  # so that the last users expire too
    install.install(bundle)
    for staged in install.STAGED.glob("*.zip"):
        staged.unlink()
    _replace_pam_variables(files[ENVIRONMENT_FILE])
    for path, text in files.items():
        replace_file(path, text, mode_of(text))
    try:
        if SLURM_CONFIG_FILE in files:
            slurm_conf.apply(Host())
    finally:
        _restart(files)
    UNFINISHED_FILE.unlink()


def _restart(files: Mapping[Path, str]) -> None:
    _systemctl("daemon-reload")
    if SITE_FILE in files:
        _systemctl("enable", install.SETUP_TIMER)
        _systemctl("restart", "ndforge-setup.service", seconds=_SETUP_SECONDS)
    if install.UPDATES_TIMER in files:
        _systemctl("enable", "--now", install.UPDATES_TIMER.name)
    if SETTINGS_FILE in files:
        _systemctl("restart", "ndforge-watch.service")
        _systemctl("restart", "ndforge-health.service")
        # A boot's first run waits for the hardware, and goes on without us.
        with contextlib.suppress(subprocess.TimeoutExpired):
            _systemctl("start", "ndforge-gate.service", seconds=_GATE_SECONDS)


def _systemctl(*arguments: str, seconds: float = 60) -> None:
    subprocess.run(["systemctl", *arguments], check=True, timeout=seconds, stdin=subprocess.DEVNULL)


def _refuse_a_moved_scratch(files: Mapping[Path, str]) -> None:
    """The gate would look for the array where it is not, and drain the node."""
    try:
        before = json.loads(SETTINGS_FILE.read_text())["scratch_path"]
    except (KeyError, OSError, TypeError, ValueError):
        return
    if json.loads(files[SETTINGS_FILE])["scratch_path"] != before:
        raise UsageError("scratchPath has changed", fix="run `ndforge node reimage`")


def _replace_pam_variables(assignments: str) -> None:
    """The file is shared, so only the lines that we put there go."""
    ours = {PAM_HEADING, *_lines(ENVIRONMENT_FILE), *assignments.splitlines()}
    others = "\n".join(line for line in _lines(PAM_FILE) if line not in ours)
    replace_file(PAM_FILE, f"{others.rstrip()}\n\n{PAM_HEADING}\n{assignments}")


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8", "surrogateescape").splitlines() if path.exists() else []
