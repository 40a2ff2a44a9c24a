"""Our cloud-config: the files it writes and the commands it runs on the first boot."""

import base64
import io
import re
import sys
from collections.abc import Mapping
from typing import Any

from ruamel.yaml import YAML

from ndforge.errors import InputError
from ndforge.machine.archive import packed_agent
from ndforge.machine.manifest import is_executable
from ndforge_node.settings import SETTINGS_FILE, Settings

CloudConfig = dict[str, Any]

HEADER = "#cloud-config"
AGENT_HOME = "/opt/ndforge"
ENVIRONMENT_FILE = "/etc/ndforge/environment"
PROFILE_FILE = "/etc/profile.d/ndforge.sh"

_ARCHIVE = f"{AGENT_HOME}/agent.tar.bz2"
# Base64 needs no quoting, and the YAML writer would spend longer on it than on all the rest.
_AGENT_GOES_HERE = "PACKED_AGENT"
_LAUNCHER = f"""\
#!/usr/bin/python3 -IS
import sys

sys.path.insert(0, "{AGENT_HOME}")
from ndforge_node.cli import main

sys.exit(main())
"""
_SCRATCH_UNIT = "ndforge-nvme.service"
_SETUP_UNIT = "ndforge-setup.timer"
_APT_UNITS = [f"apt-daily{job}.{kind}" for job in ("", "-upgrade") for kind in ("timer", "service")]
_BACKGROUND_UNITS = ("ndforge-health.service", "ndforge-watch.service", "ndforge-gate.timer")
# What `ndforge-node nvme` does first, but before SSH starts and the agent is unpacked.
_SEAL_SCRATCH = (
    'mkdir -p "$1"; mountpoint -q "$1" || [ -n "$(ls -A "$1")" ] || chattr +i "$1" || true'
)

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# /etc/environment has no escapes, and pam_env ends a line at # even between quotes.
_UNQUOTABLE = re.compile(r"['#\x00-\x1f\x7f]")


def for_head(environment: Mapping[str, str], site_files: Mapping[str, str]) -> CloudConfig:
    config: CloudConfig = {
        "write_files": [*_agent_files(), *_environment_files(environment)],
        "runcmd": [
            ["/usr/bin/python3", "-m", "tarfile", "--extract", _ARCHIVE, AGENT_HOME],
            ["cp", "-RT", f"{AGENT_HOME}/ndforge_node/systemd", "/etc/systemd/system"],
        ],
    }
    if site_files:
        config["write_files"] += [
            file_entry(path, text, mode="0755" if is_executable(text) else "0644")
            for path, text in site_files.items()
        ]
        # These take apt's locks at boot, and runcmd is too late to stop them.
        config["bootcmd"] = [["systemctl", "mask", "--now", "--no-block", *_APT_UNITS]]
        config["runcmd"].append(["systemctl", "enable", "--now", "--no-block", _SETUP_UNIT])
    return config


def for_node(
    settings: Settings, environment: Mapping[str, str], site_files: Mapping[str, str]
) -> CloudConfig:
    config = for_head(environment, site_files)
    config["write_files"].append(file_entry(str(SETTINGS_FILE), settings.to_json()))
    if scratch_path := settings.expected.scratch_path:
        config.setdefault("bootcmd", []).insert(0, ["sh", "-c", _SEAL_SCRATCH, "sh", scratch_path])
    config["runcmd"] += [
        ["systemctl", "enable", _SCRATCH_UNIT, *_BACKGROUND_UNITS],
        ["systemctl", "start", "--no-block", *_BACKGROUND_UNITS],
        # Waiting lets the user's steps use the scratch disk. It cannot deadlock while the unit
        # is ordered after neither cloud-final.service, which runs this, nor multi-user.target.
        ["systemctl", "start", _SCRATCH_UNIT],
    ]
    return config


def file_entry(path: str, content: str, *, mode: str = "0644", **options: object) -> CloudConfig:
    return {"path": path, "permissions": mode, **options, "content": content}


def replaceable_files(config: CloudConfig) -> dict[str, str]:
    """Those that are ours alone, and text. Slurm's configuration is the operator's to edit."""
    return {
        entry["path"]: entry["content"]
        for entry in config["write_files"]
        if not ("append" in entry or "encoding" in entry or entry["path"].startswith("/etc/slurm/"))
    }


def render(config: CloudConfig) -> list[str]:
    """The text before the packed agent, the agent, and the text after it."""
    yaml = YAML()
    yaml.width = sys.maxsize
    text = io.StringIO()
    yaml.dump(config, text)
    before, _, after = text.getvalue().partition(f" {_AGENT_GOES_HERE}\n")
    return [f"{HEADER}\n{before} ", base64.b64encode(packed_agent()).decode(), f"\n{after}"]


def _agent_files() -> list[CloudConfig]:
    return [
        file_entry(_ARCHIVE, _AGENT_GOES_HERE, encoding="b64"),
        file_entry("/usr/local/bin/ndforge-node", _LAUNCHER, mode="0755"),
    ]


def _environment_files(environment: Mapping[str, str]) -> list[CloudConfig]:
    """One file each for systemd (the hook), PAM (`ssh node command`) and login shells."""
    lines = [_assignment(name, value) for name, value in sorted(environment.items())]
    assignments = "".join(lines)
    return [
        file_entry(ENVIRONMENT_FILE, assignments),
        file_entry("/etc/environment", f"\n# ndforge\n{assignments}", append=True),
        file_entry(PROFILE_FILE, "".join(f"export {line}" for line in lines)),
    ]


def _assignment(name: str, value: str) -> str:
    if not _VARIABLE_NAME.fullmatch(name):
        raise InputError(
            f"{name!r} is not the name of an environment variable",
            fix="use letters, digits and underscores, and do not start with a digit",
        )
    if found := _UNQUOTABLE.search(value):
        raise InputError(
            f"the value of {name} contains {found.group()!r}, which /etc/environment cannot hold",
            fix="remove that character, or set the variable in your job script",
        )
    return f"{name}='{value}'\n"
