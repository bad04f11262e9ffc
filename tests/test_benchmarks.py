import ast
from pkgutil import resolve_name

from support import ROOT


def test_the_benchmarks_import_only_names_that_exist():
    """They take too long to run here, so a name that has moved would break them unseen."""
    scripts = [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("scripts/*.py")]
    nodes = (node for path in scripts for node in ast.walk(ast.parse(path.read_text())))
    names = {
        f"{node.module}.{alias.name}"
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "dfm"
        for alias in node.names
    }
    assert names
    for name in names:
        resolve_name(name)
