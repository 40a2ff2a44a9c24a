import os
import subprocess
import sys
from pathlib import Path

from support.builders import KEY
from support.manual import missing, transcripts


def test_a_70b_model_goes_from_a_plan_to_a_rehearsed_cluster(tmp_path):
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/id_ed25519.pub").write_text(KEY)
    environment = os.environ | {
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    steps, folder = transcripts("getting-started.md"), tmp_path
    for command, shown in steps:
        said = subprocess.run(
            f"{command} && pwd",
            shell=True,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=240,
            check=False,
        )
        assert (said.returncode, missing(shown, said.stdout)) == (0, []), said.stdout
        folder = said.stdout.splitlines()[-1]
    assert "ndforge up" in steps[-1][0]
