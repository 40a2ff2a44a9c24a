"""The real Pulumi CLI, program, policy pack and Azure SDK, in a rehearsal."""

import fcntl
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from ndforge import scaffold
from support.builders import config


@dataclass
class Lab:
    """A project as `ndforge init` writes it."""

    root: Path

    @classmethod
    def new(cls, root, **keys):
        scaffold.write_project(root, "lab", config(**{"sshFrom": "203.0.113.0/24"} | keys))
        return cls(root)

    def configure(self, **keys):
        settings = {"config": config(**{"sshFrom": "203.0.113.0/24"} | keys)}
        (self.root / "stacks" / "Pulumi.dev.yaml").write_text(json.dumps(settings))

    def rehearse(self, script, *, ok=True, stdin="", **scenario):
        """Run a shell line, and give all that it printed."""
        (self.root / "scenario.json").write_text(json.dumps(scenario))
        command = ["rehearse", "--scenario", "scenario.json", "--", "sh", "-c", script]
        result = subprocess.run(
            [sys.executable, "-m", "ndforge", *command],
            cwd=self.root,
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=240,
            check=False,
        )
        assert (result.returncode == 0) == ok, result.stdout
        assert "Traceback" not in result.stdout, result.stdout
        return result.stdout

    def pulumi_up(self, flags="--skip-preview", **options):
        select = "pulumi stack select --create dev"
        return self.rehearse(f"{select} && pulumi up --yes {flags}", **options)

    def azure(self, kind=""):
        """What exists in the stand-in, by id."""
        stored = json.loads((self.root / ".ndforge/rehearsal/azure.json").read_text())["resources"]
        return {key: each for key, each in stored.items() if each["type"].endswith(kind)}

    @property
    def nodes(self):
        [scale_set] = self.azure("virtualMachineScaleSets").values()
        return scale_set


@pytest.fixture
def lab(tmp_path):
    return Lab.new(tmp_path / "lab")


@pytest.fixture(scope="session")
def first_up(tmp_path_factory, worker_id):
    """Deployed once by plain `pulumi up`, for all workers."""
    base = tmp_path_factory.getbasetemp()
    root = (base if worker_id == "master" else base.parent) / "deployed"
    with root.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            Lab.new(root).pulumi_up("--policy-pack policies")
    return root


@pytest.fixture
def deployed(first_up, tmp_path):
    return Lab(shutil.copytree(first_up, tmp_path / "lab", symlinks=True))
