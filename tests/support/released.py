"""The released code, taken from git's history and run with today's interpreter and packages."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from support.outside import ROOT, missing_rig, program

COMMIT = "4399f31"
_SOURCE_ROOTS = ("src", "components", "policies", "cloud-init")


@functools.cache
def _checkout():
    """The cache keeps the folder until the tests end."""
    archive = subprocess.run([program("git"), "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        missing_rig(f"commit {COMMIT} is not in this checkout's history: run git fetch --unshallow")
    checkout = tempfile.TemporaryDirectory(prefix="ndforge-released-")
    subprocess.run(["tar", "-x", "-C", checkout.name], input=archive.stdout, check=True)
    return checkout


def root():
    return Path(_checkout().name)


@functools.cache
def variables():
    """With these, Python finds the released packages and their tests' fakes before today's."""
    path = os.pathsep.join(str(root() / name) for name in (*_SOURCE_ROOTS, "tests"))
    added = {"PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}
    script = (
        "import ndforge, ndforge_node; print(ndforge.__file__, ndforge_node.__file__, sep='\\n')"
    )
    files = _python(["-c", script], added).splitlines()
    assert [Path(file).is_relative_to(root()) for file in files] == [True, True], files
    return added


def python(*arguments, cwd=None, **environment):
    """Run Python on the released code, and give its output."""
    return _python(arguments, variables() | environment, cwd)


def ndforge(*arguments, cwd=None, **environment):
    return python("-m", "ndforge", *arguments, cwd=cwd, **environment)


def script(name):
    """One of the scripts that import the released code's own modules and fakes."""
    return ROOT / "tests/upgrade/released_scripts" / name


def ask(file, *arguments):
    """Run a script on the released code, and give the JSON that it prints."""
    return json.loads(python(file, *arguments))


def _python(arguments, environment, cwd=None):
    done = subprocess.run(
        [sys.executable, "-P", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
