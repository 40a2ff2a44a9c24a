"""What `node sync` sends to a running machine."""

import base64
import json
import shlex
from dataclasses import replace
from importlib import resources

from ndforge.machine import site_files
from ndforge.machine.archive import agent_release, packed_agent
from ndforge.machine.cloud_config import ENVIRONMENT_FILE
from ndforge.machine.extra import first_boot_digest
from ndforge.machine.manifest import SYNC_UNFINISHED_FILE, Manifest
from ndforge.naming import Names
from ndforge.spec import ClusterSpec
from ndforge_node.settings import SETTINGS_FILE
from ndforge_node.site import HOME, SITE_FILE, Site


def intended(deployed: Manifest, spec: ClusterSpec, names: Names) -> Manifest:
    """The nodes' manifest after the next `up`, as far as the config alone settles it."""
    site = json.loads(deployed.files.get(str(SITE_FILE), "{}"))
    controller = (site.get("slurm") or {}).get("controller", "")
    home = next((each["source"] for each in site.get("shares", ()) if each["path"] == HOME), "")
    files = {path: text for path, text in deployed.files.items() if path != str(SITE_FILE)}
    files |= site_files.of(spec, names, controller, home, for_head=False)
    files[str(SETTINGS_FILE)] = spec.node_settings.to_json()
    have = files.get(ENVIRONMENT_FILE, "").splitlines(keepends=True)
    wanted = (f"{name}='{value}'\n" for name, value in spec.environment.items())
    files[ENVIRONMENT_FILE] = "".join(dict.fromkeys([*have, *wanted]))
    first_boot = first_boot_digest(spec.cloud_init, spec.scratch_path)
    return replace(deployed, files=files, agent=agent_release(), first_boot=first_boot)


def order(manifest: Manifest) -> tuple[str, bytes]:
    """The script that updates a machine as root, and its stdin."""
    program = resources.files("ndforge.machine.remote").joinpath("sync.py").read_text("utf-8")
    # One at a time on each machine: an interrupted run goes on there without its caller.
    command = ["flock", "/run/ndforge-sync.lock", "/usr/bin/python3", "-IS", "-c", program]
    contents = {
        "agent": base64.b64encode(packed_agent()).decode(),
        "files": manifest.files,
        "empty_site": Site().to_json(),
        "unfinished": SYNC_UNFINISHED_FILE,
    }
    return shlex.join(command), json.dumps(contents).encode()
