"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import aalstm_absa

ROOT = Path(aalstm_absa.__file__).parent


def imports():
    """For each module, those of the package that it imports when it runs, even late."""
    paths = {
        ".".join(p.relative_to(ROOT.parent).with_suffix("").parts): p for p in ROOT.rglob("*.py")
    }
    found = {name: set() for name in paths}
    for name, path in paths.items():
        tree = ast.parse(path.read_text())
        tree.body = [each for each in tree.body if "if TYPE_CHECKING" not in ast.unparse(each)]
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                found[name] |= {
                    base,
                    *(f"{base}.{each.name}" for each in node.names),
                } & paths.keys()
    return found


def test_no_module_is_in_a_cycle():
    assert len(list(TopologicalSorter(imports()).static_order())) > 50


def test_each_part_imports_only_those_beneath_it():
    order = ["__main__", "__init__", "cli", "api", "reproduce", "report", "explain", "perturb"]
    order += ["training", "models", "nn", "predict", "data", "io", "errors"]
    for name, others in imports().items():
        own, *theirs = (order.index(each.split(".")[1]) for each in (name, *others))
        assert own <= min(theirs, default=own), name
