"""Save the raw evidence of a run of the gate, so that `ndforge diagnose` can judge it again."""

from __future__ import annotations

import contextlib
import io
import re
import socket
import tarfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import IO, Any

from ndforge_node import gate, store
from ndforge_node.checks import kernel_log
from ndforge_node.checks.base import Memory
from ndforge_node.findings import Finding
from ndforge_node.host import Host, ToolError, ToolExitError, ToolHungError
from ndforge_node.rules import Rules
from ndforge_node.settings import Expected

MANIFEST = "snapshot.json"
# Azure support asks for this name, and it changes when the VM moves. Hyper-V's records are padded.
_HOST_RECORD = re.compile(r"(?:^|\0)PhysicalHostName\0+([^\0]+)")
KVP_POOL = "/var/lib/hyperv/.kvp_pool_3"
# The gate does not judge these, but a person may want them.
_ALSO_RUN: dict[str, list[tuple[str, ...]]] = {
    "nvidia": [("nvidia-smi", "-q"), ("nvidia-smi", "topo", "-m")],
    "amd": [("amd-smi", "static", "--json"), ("amd-smi", "metric", "--json")],
    "any": [
        ("ibstat",),
        ("lspci", "-vvv"),
        ("lsblk", "--output-all", "--json"),
        ("journalctl", "--dmesg", "--boot=-1", "--lines=5000"),
        ("journalctl", "--boot", "--unit=ndforge-*", "--lines=5000"),
    ],
}
_ABRIDGED_LINES = 20_000
_ALSO_READ = ("/proc/mdstat", "/opt/azurehpc/component_versions.txt")


def physical_host(records: str) -> str | None:
    found = _HOST_RECORD.search(records)
    return found[1] if found else None


def _file_for(argv: tuple[str, ...]) -> str:
    return "commands/" + re.sub(r"[^\w.=-]+", "_", "_".join(argv)) + ".txt"


class _Recorder(Host):
    """A host that notes every answer."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.now = host.uptime()
        self.commands: list[dict[str, Any]] = []
        self.outputs: dict[str, str] = {}
        self.files: dict[str, str | None] = {}
        self.folders: dict[str, list[str]] = {}

    def run(self, *argv: str, timeout: float, env: Mapping[str, str] | None = None) -> str:
        name = _file_for(argv)
        try:
            self.outputs[name] = self._host.run(*argv, timeout=timeout, env=env)
        except ToolExitError as error:
            self.outputs[name] = error.everything
            self.commands.append({"argv": argv, "output": name, "exit_code": error.code})
            raise
        except ToolError as error:
            hung = isinstance(error, ToolHungError)
            self.commands.append({"argv": argv, "error": str(error), "hung": hung})
            raise
        self.commands.append({"argv": argv, "output": name, "exit_code": 0})
        return self.outputs[name]

    def read(self, path: str) -> str | None:
        return self.files.setdefault(path, self._host.read(path))

    def names(self, folder: str) -> list[str]:
        return self.folders.setdefault(folder, self._host.names(folder))

    def uptime(self) -> float:
        return self.now


def abridged(log: str, rules: Rules) -> str:
    """The log's last lines, and of the earlier ones only those that can make a finding."""
    lines = log.splitlines(keepends=True)
    earlier = [line for line in lines[:-_ABRIDGED_LINES] if kernel_log.matters(line, rules)]
    return "".join(earlier[:_ABRIDGED_LINES] + lines[-_ABRIDGED_LINES:])


def save(
    file: IO[bytes], host: Host, expected: Expected, rules: Rules, memory: Memory
) -> list[Finding]:
    """Write a .tar.gz, and return the gate's findings."""
    recorder = _Recorder(host)

    def also_run(argv: tuple[str, ...]) -> None:
        with contextlib.suppress(ToolError):
            recorder.run(*argv, timeout=rules.tool_timeout_seconds)

    extras = [*_ALSO_RUN[expected.gpu_vendor], *_ALSO_RUN["any"]]
    with ThreadPoolExecutor(len(extras)) as meanwhile:
        meanwhile.map(also_run, extras)
        findings = gate.check(recorder, expected, rules, memory).findings
    for argv in kernel_log.SOURCES:
        if text := recorder.outputs.get(_file_for(argv)):
            recorder.outputs[_file_for(argv)] = abridged(text, rules)
    for path in _ALSO_READ:
        recorder.read(path)
    manifest = {
        "host_name": socket.gethostname(),
        "physical_host_name": physical_host(host.read(KVP_POOL) or ""),
        "time": int(time.time()),
        "uptime": recorder.now,
        "findings": [finding.as_dict() for finding in findings],
        "expected": asdict(expected),
        "rules": asdict(rules),
        "memory": asdict(memory),
        "commands": list(recorder.commands),
        "files": dict(recorder.files),
        "folders": dict(recorder.folders),
    }
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, text in {MANIFEST: store.dumps(manifest), **recorder.outputs}.items():
            content = text.encode(errors="replace")
            member = tarfile.TarInfo(name)
            member.size, member.mtime = len(content), int(time.time())
            archive.addfile(member, io.BytesIO(content))
    return findings
