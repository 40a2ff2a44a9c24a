"""A machine in a folder: the real bundles, installer and extension, with their paths moved."""

import base64
import gzip
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

from ruamel.yaml import YAML

from ndforge.machine import archive, extension, payload, sync
from ndforge.machine.manifest import Manifest
from ndforge.naming import Names
from support.builders import spec

LINKS = payload.Links({"NDFORGE_CLUSTER": "lab"}, "10.42.0.4", "10.42.0.5:/home")
_CACHED = (archive.agent_release, archive.core, archive.rest)


def node(**keys):
    return payload.for_node(spec(**keys), Names("lab"), LINKS)


def head(**keys):
    return payload.for_head(spec(**keys), Names("lab"), LINKS)


def cloud_config(rendered):
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)  # as cloud-init reads it
    return yaml.load(gzip.decompress(base64.b64decode(rendered.custom_data)))


class Sandbox:
    def __init__(self, root, python=sys.executable):
        self.root, self._python = root, python
        self.launcher = self.path("/usr/local/bin/ndforge-node")
        self.path("/run").mkdir()
        self.tool("systemctl", f'echo "$*" >>{root}/systemctl.log')

    def path(self, path):
        return self.root / path.lstrip("/")

    def moved(self, text):
        text = re.sub(r"(?<![\w/+])/(etc|opt|run|usr/local|var)/", rf"{self.root}\g<0>", text)
        return text.replace("/usr/bin/python3", self._python)

    def tool(self, name, script):
        file = self.path(f"/tools/{name}")
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)

    def sh(self, script, stdin=b""):
        (file := self.path("/script")).write_text(self.moved(script))
        environment = {"PATH": f"{self.path('/tools')}:{os.defpath}"}
        return subprocess.run(
            ["sh", file], input=stdin, capture_output=True, env=environment, timeout=120
        )

    def agent(self, *arguments):
        return [self._python, "-IS", self.launcher, *arguments]

    def boot(self, render=node, **keys):
        """Do what cloud-init would."""
        with self.release():
            config = cloud_config(render(**keys))
        for entry in config["write_files"]:
            file = Path(self.moved(entry["path"]))
            file.parent.mkdir(parents=True, exist_ok=True)
            if entry.get("encoding") == "b64":
                file.write_bytes(base64.b64decode(entry["content"], validate=True))
            else:
                file.write_text(self.moved(entry["content"]))
            file.chmod(int(entry["permissions"], 8))
        for command in config["runcmd"]:
            done = self.sh(command if isinstance(command, str) else " ".join(command))
            assert done.returncode == 0, done.stderr

    def extend(self, key=None, secrets=(), **changed):
        """Run the extension's script. While it waits, no time passes."""
        self.tool("sleep", f"echo >>{self.root}/sleeps")
        with self.release(**changed):
            script = extension.text_of(extension.script(key, dict(secrets))).decode()
        done = self.sh(script)
        assert done.returncode == 0, done.stderr

    def sync(self, rendered, **changed):
        manifest = Manifest.decode(rendered.user_data)
        files = {self.moved(path): self.moved(text) for path, text in manifest.files.items()}
        with self.release(**changed):
            return self.sh(*sync.order(replace(manifest, files=files)))

    def files(self, **changed):
        """The agent's source with its paths moved. Each keyword adds a module."""
        source = {n: self.moved(t.decode()).encode() for n, t in archive.agent_files().items()}
        return source | {f"{name}.py": text.encode() for name, text in changed.items()}

    def installed(self):
        folder = self.path("/opt/ndforge/ndforge_node")
        files = (f for f in folder.rglob("*") if f.is_file() and f.suffix not in ("", ".pyc"))
        return {str(file.relative_to(folder)): file.read_bytes() for file in files}

    def systemctl_calls(self):
        log = self.path("/systemctl.log")
        return log.read_text().splitlines() if log.exists() else []

    @contextmanager
    def release(self, **changed):
        with mock.patch.object(archive, "agent_files", return_value=self.files(**changed)):
            try:
                for function in _CACHED:
                    function.cache_clear()
                yield
            finally:
                for function in _CACHED:
                    function.cache_clear()
