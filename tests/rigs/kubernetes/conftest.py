import pytest

from rigs.kubernetes.rig import control_plane


@pytest.fixture(scope="session")
def kube(tmp_path_factory):
    """One API server for all tests: each names its own objects, and deletes its nodes."""
    with control_plane(tmp_path_factory.mktemp("kube")) as server:
        yield server
