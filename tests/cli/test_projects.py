"""What `init` writes for a team, and what programs of their own are told."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from ndforge.engine.backend import LocalBackend
from ndforge.engine.project import Project
from ndforge.scaffold import environment
from support.builders import H100, KEY, ndforge
from support.outside import ROOT

INIT = ("--size", H100, "--nodes", 2, "--region", "eastus", "--ssh-key", KEY)
URL = "azblob://pulumi?storage_account=labstate"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    assert ndforge("init", tmp_path / "lab", *INIT).code == 0
    monkeypatch.chdir(tmp_path / "lab")
    return tmp_path / "lab"


def test_a_project_and_a_pack_name_no_path_of_this_machine(lab, tmp_path):
    assert ndforge("policy", "export", tmp_path / "pack").code == 0
    for folder in (lab, tmp_path / "pack"):
        files = [f for f in folder.rglob("*") if f.is_file() and ".venv" not in f.parts]
        for path in map(str, (ROOT, tmp_path, sys.prefix)):
            assert [file for file in files if path.encode() in file.read_bytes()] == []
        wheel = zipfile.ZipFile(folder / (folder / "requirements.txt").read_text().strip())
        assert {"ndforge/templates/train.py.in", "ndforge_node/cli.py"} < set(wheel.namelist())


def test_init_in_a_project_of_the_first_release_replaces_only_its_path(lab):
    [wheel] = (lab / "vendor").iterdir()
    packed, config = wheel.read_bytes(), (lab / "stacks/Pulumi.dev.yaml").read_text()
    wheel.rename(wheel.with_name("ndforge-0.1.0+gold-py3-none-any.whl"))
    (lab / "requirements.txt").write_bytes(b"ndforge @ file:///home/ada/x\r\nndforge-extras==2\r\n")
    assert ndforge("init", ".").code == 0
    assert (lab / "requirements.txt").read_text() == f"./vendor/{wheel.name}\nndforge-extras==2\n"
    assert [file.read_bytes() for file in (lab / "vendor").iterdir()] == [packed]
    assert (lab / "stacks/Pulumi.dev.yaml").read_text() == config


def test_a_copy_whose_venv_leads_nowhere_gets_this_python(lab):
    (lab / ".venv").unlink()
    (lab / ".venv").symlink_to("/home/ada/env")
    environment.link_in_clone(lab)
    assert subprocess.run([lab / ".venv/bin/python", "-c", "import ndforge"]).returncode == 0
    (lab / ".venv").unlink()
    shutil.rmtree(lab / "vendor")
    environment.link_in_clone(lab)
    assert not (lab / ".venv").exists()


@pytest.mark.parametrize(
    "given", ["labstate/pulumi", "https://labstate.blob.core.windows.net/pulumi/"]
)
def test_state_is_named_in_the_project_once(lab, given):
    assert [ndforge("init", ".", "--state", given).code for _ in range(2)] == [0, 0]
    assert Project.find(lab).backend == URL
    assert "names a backend already" in ndforge("init", ".", "--state", "other/pulumi").err


def test_a_deployed_stack_is_not_cut_off_from_its_local_state(lab, monkeypatch):
    monkeypatch.setattr(LocalBackend, "holds", lambda *_: True)
    assert "the stack dev is deployed" in ndforge("init", ".", "--state", "labstate/pulumi").err
    assert Project.find(lab).backend is None


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((*INIT, "--region", "estus2"), "did you mean eastus2 or westus2?"),
        ((*INIT, "--region", "Sweden Centrl"), "did you mean swedencentral?"),
        ((*INIT, "--nodes", 120), "nodeLimit"),
        ((*INIT, "--github-actions"), "add --state"),
        ((*INIT, "--state", "labstate/pulumi?sig=SECRET"), "with no token"),
        (INIT[:4], "needs --region, --ssh-key"),
    ],
)
def test_init_refuses_before_it_writes(tmp_path, flags, words):
    answer = ndforge("init", tmp_path / "new", *flags)
    assert (answer.code, words in answer.err, "SECRET" in answer.err) == (2, True, False)
    assert not (tmp_path / "new").exists()


def test_init_takes_a_raised_limit_and_a_real_region_that_looks_like_another(tmp_path):
    flags = ("--nodes", 120, "--node-limit", 200, "--region", "Norway West")
    assert ndforge("init", tmp_path / "big", *INIT, *flags).code == 0
    config = Project.find(tmp_path / "big").config("dev")
    assert (config["ndforge:nodeLimit"], config["ndforge:region"]) == (200, "norwaywest")


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("resize 3", "change `nodes` there"),
        ("resize 3 --cluster train-dev", "change `nodes` there"),
        ("image upgrade 1.2.3", "change `image_version` there"),
        ("status", "pass --cluster"),
    ],
)
def test_a_program_that_makes_its_own_spec_is_told_what_to_do(lab, command, advice):
    (lab / "stacks/Pulumi.dev.yaml").write_text("config:\n  lab:key: abc\n")
    answer = ndforge(*command.split())
    assert (answer.code, advice in answer.err) == (2, True)


def test_a_key_that_is_like_none_points_to_the_manual(lab):
    with (lab / "stacks/Pulumi.dev.yaml").open("a") as file:
        file.write("  ndforge:qqqq: 1\n")
    assert ndforge("up", "--yes").err.endswith("look it up in docs/configuration.md\n")
