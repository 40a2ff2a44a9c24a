"""What `node sync` sends to a running machine."""

import json
from dataclasses import replace

from ndforge.machine import archive, environment, site_files
from ndforge.machine.manifest import Manifest
from ndforge.machine.user_cloud_init import first_boot_digest
from ndforge.naming import Names
from ndforge.spec import ClusterSpec
from ndforge_node import sync
from ndforge_node.settings import SETTINGS_FILE
from ndforge_node.site import ENVIRONMENT_FILE, HOME, LUSTRE, SITE_FILE


def intended(deployed: Manifest, spec: ClusterSpec, names: Names) -> Manifest:
    """The head's or the nodes' manifest after the next `up`, as far as the config settles it."""
    is_head = str(SETTINGS_FILE) not in deployed.files
    site = json.loads(deployed.files.get(str(SITE_FILE), "{}"))
    controller = (site.get("slurm") or {}).get("controller", "")
    sources = {each["path"]: each["source"] for each in site.get("shares", ())}
    home, lustre = sources.get(HOME, ""), sources.get(LUSTRE, "")
    files = {path: text for path, text in deployed.files.items() if path != str(SITE_FILE)}
    key = site.get("repair_key", "to be made") if spec.has_repair_loop else ""
    files |= site_files.of(spec, names, controller, home, lustre, for_head=is_head, repair_key=key)
    if is_head:
        return replace(deployed, files=files, agent=archive.agent_release())
    files[str(SETTINGS_FILE)] = spec.node_settings.to_json()
    have = files.get(str(ENVIRONMENT_FILE), "").splitlines(keepends=True)
    plain = {} if "environment" in spec.secret_keys else spec.environment
    wanted = (environment.assignment(name, value) for name, value in plain.items())
    files[str(ENVIRONMENT_FILE)] = "".join(dict.fromkeys([*have, *wanted]))
    first_boot = first_boot_digest(spec.cloud_init, spec.scratch_path)
    return replace(deployed, files=files, agent=archive.agent_release(), first_boot=first_boot)


def order(manifest: Manifest) -> tuple[str, bytes]:
    """The script that updates a machine as root, and its stdin."""
    return archive.RUN_BUNDLE, archive.for_sync({sync.FILES: json.dumps(manifest.files).encode()})
