import pytest

from support import released


@pytest.fixture(scope="session")
def released_node(tmp_path_factory):
    """The folder in which the released agent has left its files. Tests must not change it."""
    folder = tmp_path_factory.mktemp("node")
    released.python(released.script("run_node.py"), folder)
    return folder
