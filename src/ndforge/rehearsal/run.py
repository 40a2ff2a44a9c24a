"""Run a command in a rehearsal: with stand-ins for the user's Azure and Pulumi backend."""

import fcntl
import os
import shlex
import signal
import subprocess
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path

from ndforge.arm.properties import Properties
from ndforge.engine.backend import folder_url
from ndforge.engine.install import put_pulumi_on_path
from ndforge.engine.project import Project, find_root
from ndforge.errors import InputError
from ndforge.rehearsal import assumptions
from ndforge.rehearsal.cloud import Cloud
from ndforge.rehearsal.market import Market
from ndforge.rehearsal.mirror import update_mirror
from ndforge.rehearsal.scenario import Scenario
from ndforge.rehearsal.server import serving
from ndforge.scaffold.environment import link_in_clone

SUBSCRIPTION = str(uuid.UUID(int=0))
STATE = Path(".ndforge/rehearsal")

_HIDDEN_VARIABLES = ("ARM_", "AZURE_", "AZCOPY_", "PULUMI_", "ACTIONS_ID_", "IDENTITY_", "MSI_")
_KEPT_VARIABLES = ("PULUMI_PYTHON_CMD", "PULUMI_STACK")
_PYTHON = f"exec {shlex.quote(sys.executable)} -P -m"
_SHIMS = {
    "pulumi-resource-azure-native": f"{_PYTHON} ndforge.rehearsal.provider",
    "pulumi-resource-random": f"{_PYTHON} ndforge.rehearsal.random_provider",
    "ndforge": f'{_PYTHON} ndforge "$@"',
    "az": "echo 'rehearsal: the Azure CLI is switched off here' >&2; exit 1",
    # The machines' addresses are made up, and may be someone's on the user's own network.
    "ssh": "echo 'rehearsal: no machine runs here' >&2; exit 255",
}


def rehearse(command: Sequence[str], scenario: Scenario) -> int:
    _refuse_to_leave_mirror(command, Path.cwd())
    state, cwd = prepare(Path.cwd())
    cloud = _cloud(state / "azure.json", scenario, Project.find(cwd) if find_root(cwd) else None)
    with serving(cloud) as endpoint:
        return _run(command, cwd, environment(state, endpoint) | {"PWD": str(cwd)})


def prepare(cwd: Path) -> tuple[Path, Path]:
    """Return the rehearsal's folder, and the folder in its mirror that stands for `cwd`."""
    put_pulumi_on_path()
    root = find_root(cwd)
    state = (root or cwd) / STATE
    (state / "pulumi").mkdir(parents=True, exist_ok=True)
    with (state / "setup.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (state.parent / ".gitignore").write_text("*\n")
        _write_shims(state / "bin")
        if root:
            link_in_clone(root)
            cwd = update_mirror(Project.find(root), state / "project", cwd)
    return state, cwd


def _refuse_to_leave_mirror(command: Sequence[str], cwd: Path) -> None:
    if f"/{STATE}/" in f"{cwd}/":
        raise InputError("this is a rehearsal already", fix="run the command by itself")
    leaves = any(word.startswith(("-C", "--cwd", "--config-file")) for word in command)
    if Path(command[0]).name == "pulumi" and leaves:
        raise InputError(
            "--cwd and --config-file would let Pulumi write to your real stack files",
            fix="go to the project's folder, and rehearse from there",
        )


def _cloud(file: Path, scenario: Scenario, project: Project | None) -> Cloud:
    specs = list(assumptions.specs_in(project)) if project else []
    sizes = frozenset(size for spec, _ in specs for size in assumptions.sizes_in(spec))
    cloud = Cloud(file, Market(scenario, sizes))
    assumed: dict[str, Properties] = {}
    for spec, subscription in specs:
        assumed.update(assumptions.resources_in(spec, subscription or SUBSCRIPTION))
    cloud.adopt(assumed if scenario.existing is None else scenario.existing)
    if scenario.resize_to is not None:
        cloud.change_outside("virtualMachineScaleSets", {"sku": {"capacity": scenario.resize_to}})
    for change in scenario.changed:
        cloud.change_outside(change.type, change.patch)
    if scenario.tenant_policy:
        cloud.apply_tenant_policy()
    cloud.compute.evict(scenario.evicted)
    return cloud


def _write_shims(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, line in _SHIMS.items():
        draft = folder / f".{name}"
        draft.write_text(f"#!/bin/sh\n{line}\n")
        draft.chmod(0o755)
        draft.replace(folder / name)


def environment(state: Path, endpoint: str) -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_HIDDEN_VARIABLES) or name in _KEPT_VARIABLES
    }
    return inherited | {
        "PATH": os.pathsep.join([str(state / "bin"), os.environ["PATH"]]),
        "NDFORGE_ARM_ENDPOINT": endpoint,
        "ARM_SUBSCRIPTION_ID": SUBSCRIPTION,
        "AZURE_CONFIG_DIR": str(state / "no-azure-login"),
        "XDG_DATA_HOME": str(state / "data"),
        "PULUMI_HOME": str(state / "pulumi" / "home"),
        "PULUMI_BACKEND_URL": folder_url(state / "pulumi"),
        "PULUMI_CONFIG_PASSPHRASE": "rehearsal",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    }


def _run(command: Sequence[str], cwd: Path, variables: dict[str, str]) -> int:
    try:
        process = subprocess.Popen(command, cwd=cwd, env=variables)
    except OSError as error:
        raise InputError(
            f"cannot run {command[0]}: {error.strerror}", fix="check its name and your PATH"
        ) from None
    # Ctrl-C reaches the command by itself, and the stand-in must serve until it has wound down.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    status = process.wait()
    return status if status >= 0 else 128 - status
