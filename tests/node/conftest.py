import tempfile

import pytest

from ndforge_node.commands import common, watch
from node.checkpoint_job import CheckpointJob
from node.fakes import FakeHost, FakeImds, serving


@pytest.fixture
def host(tmp_path):
    return FakeHost(tmp_path / "root")


@pytest.fixture
def imds():
    with serving(FakeImds()) as server:
        yield server


@pytest.fixture(autouse=True)
def nothing_of_this_machine(monkeypatch, tmp_path):
    """The tests may run on a real node, whose settings and metadata service are not theirs."""
    monkeypatch.setattr(common, "SETTINGS_FILE", tmp_path / "absent.json")
    monkeypatch.setattr(common, "SITE_FILE", tmp_path / "absent.json")
    monkeypatch.setattr(common, "STATE_DIR", tmp_path / "state")
    monkeypatch.setattr(watch, "DEFAULT_URL", "no default in tests")


@pytest.fixture
def job(tmp_path, capsys, caplog, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return CheckpointJob(tmp_path, capsys, caplog)
