import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from ndforge.rehearsal.cloud import Cloud
from ndforge.rehearsal.market import Market
from ndforge.rehearsal.scenario import Scenario
from ndforge.rehearsal.server import serving
from support.arm_stub import ArmStub

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A deployment makes many short-lived futures, and collecting that often takes a third of its time.
gc.set_threshold(50_000, 20, 100)

_SLOW = [
    Path(__file__).parent / path
    for path in (
        "e2e",
        "rigs/boot",
        "rigs/cluster",
        "rigs/kubernetes",
        "rigs/monitoring",
        "rigs/team",
        "rigs/trainers",
        "upgrade/test_deployed.py",
        "upgrade/test_operations.py",
        "control/test_interruptions.py",
        "node/test_checkpoint_kills.py",
    )
]
_ACCOUNT_VARIABLES = (
    "ARM_",
    "AZURE_",
    "PULUMI_",
    "ACTIONS_ID_",
    "IDENTITY_",
    "MSI_",
    "NDFORGE_ARM",
)


def pytest_ignore_collect(collection_path, config):
    """The slow tests have make targets of their own, and run only when their path is named."""
    if collection_path in _SLOW:
        named = (Path(argument.partition("::")[0]).resolve() for argument in config.args)
        return not any(path.is_relative_to(collection_path) for path in named) or None
    return None


@pytest.fixture(autouse=True)
def no_real_accounts(monkeypatch, tmp_path):
    """Whoever runs the tests may be signed in to Azure and Pulumi. No test may see that."""
    for name in [name for name in os.environ if name.startswith(_ACCOUNT_VARIABLES)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NDFORGE_ARM_ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.setenv("ARM_SUBSCRIPTION_ID", "00000000-0000-0000-0000-000000000000")
    monkeypatch.setenv("AZURE_CONFIG_DIR", str(tmp_path / "no-azure-login"))
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "no-pulumi-login"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def arm(monkeypatch):
    stub = ArmStub()
    monkeypatch.setenv("NDFORGE_ARM_ENDPOINT", stub.url)
    yield stub
    stub.stop()


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    cloud = Cloud(tmp_path / "azure.json", Market(Scenario()))
    with serving(cloud) as endpoint:
        monkeypatch.setenv("NDFORGE_ARM_ENDPOINT", endpoint)
        yield cloud
