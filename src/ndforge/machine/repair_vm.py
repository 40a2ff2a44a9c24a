"""What the repair loop's VM is sent, and what it may do in Azure.

The VM gets the same source that the operator's commands run: the loop's module, and all that it
imports. Only their libraries come from a package index.
"""

import ast
import base64
import functools
import json
import shlex
from dataclasses import asdict
from pathlib import Path

import ndforge
import ndforge_node
from ndforge.errors import InputError
from ndforge.machine import archive
from ndforge.machine.archive import gzipped
from ndforge.machine.repair_settings import RepairSettings

MODULE = "ndforge.operate.repair_service"
HOME = "/opt/ndforge-repair"
SETTINGS_FILE = "/etc/ndforge-repair.json"
STATE_DIR = "/var/lib/ndforge-repair"
UNIT = "ndforge-repair.service"
REQUIREMENTS = Path(__file__).with_name("repair-requirements.txt")

_SCALE_SETS = "Microsoft.Compute/virtualMachineScaleSets"
RIGHTS_ON_THE_GROUP = (
    f"{_SCALE_SETS}/read",
    f"{_SCALE_SETS}/virtualMachines/read",
    f"{_SCALE_SETS}/virtualMachines/instanceView/read",
    f"{_SCALE_SETS}/networkInterfaces/read",
    "Microsoft.Compute/virtualMachines/read",
    "Microsoft.Compute/virtualMachines/instanceView/read",
    "Microsoft.Network/networkInterfaces/read",
    "Microsoft.Network/publicIPAddresses/read",
    "Microsoft.Compute/locations/operations/read",
    # The lock. A template can do nothing that its sender could not.
    *(f"Microsoft.Resources/deployments/{verb}" for verb in ("read", "write", "delete")),
)

_LONGEST_SCRIPT = 256 * 1024 * 3 // 4  # Azure's limit is on its base64
_ROOTS = {each.__name__: Path(str(each.__file__)).parent for each in (ndforge, ndforge_node)}
_DATA = ("ndforge/catalogue/sizes.toml",)
_SERVICE = f"""\
[Unit]
Description=ndforge: repair loop
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Environment=PYTHONPATH={HOME}/code:{HOME}/libraries
ExecStart=/usr/bin/python3 -SPm {MODULE} {SETTINGS_FILE} {STATE_DIR}
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
"""


def rights_on_the_nodes(mode: str) -> tuple[str, ...]:
    """`delete/action` takes instances. Plain `delete`, which takes the set, is never given."""
    more = ("redeploy/action", "delete/action", "write") if mode == "replace" else ()
    return tuple(f"{_SCALE_SETS}/{each}" for each in ("restart/action", "start/action", *more))


def script(settings: RepairSettings) -> bytes:
    """For the Custom Script extension, which takes it gzipped. A failure fails the deployment."""
    for_pip = {name: value for name, value in settings.environment.items() if _is_for_pip(name)}
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in for_pip.items())
    text = f"""\
#!/bin/sh
set -e
umask 077
systemctl mask --now ssh.socket ssh.service
mkdir -p {HOME}
cd {HOME}
rm -rf new
mkdir new
cat >new/requirements.txt <<'END'
{REQUIREMENTS.read_text()}END
base64 -d <<'END' | {archive.SAVE_BUNDLE} new/code.zip
{base64.encodebytes(archive.packed(sources())).decode()}END
python3 -m zipfile --extract new/code.zip new/code
if ! cmp -s new/requirements.txt libraries/requirements.txt; then
  (
{exports}
    if ! python3 -m pip --version; then
      cloud-init status --wait || true
      apt="apt-get --quiet -o DPkg::Lock::Timeout=600 -o Acquire::Retries=5"
      for try in 1 2 3 4 5; do $apt update && break; sleep 30; done
      DEBIAN_FRONTEND=noninteractive $apt install --yes --no-install-recommends python3-pip
    fi
    python3 -m pip install --quiet --no-compile --no-deps --only-binary=:all: \\
      --target new/libraries --requirement new/requirements.txt
  )
  mv new/requirements.txt new/libraries
fi

# Only now, so that a failed download leaves the old loop running.
systemctl stop {UNIT} || true
for part in code libraries; do
  [ ! -e new/$part ] || {{ rm -rf $part; mv new/$part $part; }}
done
printf %s {shlex.quote(json.dumps(asdict(settings), sort_keys=True))} >{SETTINGS_FILE}
(umask 022; printf %s {shlex.quote(_SERVICE)} >/etc/systemd/system/{UNIT})
PYTHONPATH=code:libraries python3 -SPc 'import {MODULE}'
systemctl daemon-reload
systemctl enable --now {UNIT}
"""
    if len(packed := gzipped(text)) > _LONGEST_SCRIPT:
        raise InputError(
            "the repair loop's script is larger than Azure accepts",
            fix="shorten ndforge:environment or ndforge:notifyCommand",
        )
    return packed


@functools.cache
def sources() -> dict[str, bytes]:
    """By path. An import inside a function is not followed, and so must not be needed."""
    found = {path: _file(path).read_bytes() for path in _DATA}
    waiting = [MODULE]
    while waiting:
        name = waiting.pop()
        if name.partition(".")[0] not in _ROOTS:
            continue
        stem = name.replace(".", "/")
        for path in (f"{stem}/__init__.py", f"{stem}.py"):
            # Where names are not case-sensitive, a class may look like a module.
            if path not in found and stem.islower() and _file(path).exists():
                found[path] = _file(path).read_bytes()
                waiting += [name.rpartition(".")[0], *_imported_by(found[path])]
    return found


def _imported_by(source: bytes) -> list[str]:
    names = []
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.Import):
            names += [each.name for each in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            module = str(statement.module)
            names += [module, *(f"{module}.{each.name}" for each in statement.names)]
    return names


def _file(path: str) -> Path:
    root = path.partition("/")[0]
    return _ROOTS[root.removesuffix(".py")].parent / path


def _is_for_pip(name: str) -> bool:
    return name.startswith("PIP_") or name.lower().endswith("_proxy")
