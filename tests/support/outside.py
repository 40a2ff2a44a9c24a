"""Finding what tests need from outside the project."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT.parent / "shared" / "samples"


def missing_rig(reason):
    """Skip on a workstation; fail in CI, which must install every rig."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or missing_rig(f"{name} is not on PATH")


def sample(name):
    """A third party's real output. These are not ours to ship, so they may be absent."""
    if not SAMPLES.is_dir():
        pytest.skip(f"real samples are not at {SAMPLES}")
    return SAMPLES / name
