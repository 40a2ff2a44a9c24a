"""A node has no packages to import. `.importlinter` holds all other rules about imports."""

import ast
import sys

from support.outside import ROOT


def test_the_agent_needs_only_the_standard_library():
    modules = set()
    for path in (ROOT / "cloud-init").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module)
    packages = {name.partition(".")[0] for name in modules}
    assert packages - sys.stdlib_module_names == {"ndforge_node"}
