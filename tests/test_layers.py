"""Imports run one way."""

import ast
import sys

import pytest

from support.outside import ROOT


def imports_of(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


def test_the_agent_needs_only_the_standard_library():
    packages = {name.partition(".")[0] for _, name in imports_of("cloud-init")}
    assert packages - sys.stdlib_module_names == {"ndforge_node"}


@pytest.mark.parametrize(
    ("folder", "above"),
    [
        ("src", ("ndforge_components", "ndforge_policies")),
        ("components", ("ndforge_policies", "ndforge.cli", "ndforge.rehearsal")),
        ("policies", ("ndforge_components", "ndforge.cli", "ndforge.rehearsal")),
    ],
)
def test_no_package_imports_one_above_or_beside_it(folder, above):
    assert [(path, name) for path, name in imports_of(folder) if name.startswith(above)] == []


def test_only_the_cli_knows_of_the_rehearsal():
    users = {path.parent.name for path, name in imports_of("src") if "rehearsal" in name}
    assert users == {"cli", "rehearsal"}
