"""Imports point one way, and the wrappers stay thin."""

import ast
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import aalstm_absa

ROOT = Path(aalstm_absa.__file__).parent
PATHS = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in ROOT.rglob("*.py")}
WRAPPERS = [name for name in PATHS if name.partition(".")[0] in ("nn", "bert", "text", "errors")]


def imported_by(name):
    """Even late, or only for types. The package's own modules have no prefix."""
    package = f"aalstm_absa.{name}".rpartition(".")[0]
    for node in ast.walk(ast.parse(PATHS[name].read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{each.name}".removeprefix("aalstm_absa.") for each in node.names)


def modules_imported_by(name):
    names = set(imported_by(name))
    return (names | {each.rpartition(".")[0] for each in names}) & PATHS.keys()


def test_no_module_is_in_a_cycle():
    graph = {name: modules_imported_by(name) for name in PATHS}
    assert "app.models.analysis" in graph["app.models.model"]
    TopologicalSorter(graph).prepare()


def test_each_part_imports_only_those_beneath_it():
    order = ["__main__", "__init__", "cli", "api", "reproduce", "report", "explain", "perturb"]
    order += ["training", "evaluation", "models", "data", "io", "bert", "nn", "text", "errors"]
    for name in PATHS:
        own, *theirs = (
            order.index(each.removeprefix("app.").partition(".")[0])
            for each in (name, *modules_imported_by(name))
        )
        assert own <= min(theirs, default=own), name


def test_the_wrappers_are_thin_and_need_only_torch_and_transformers():
    tops = {each.partition(".")[0] for name in WRAPPERS for each in imported_by(name)}
    own = {"aalstm_cuda", "nn", "bert", "text", "errors", "load"}  # `load` is imported late
    # transformers brings regex, and peft is imported only when it calls.
    assert tops - sys.stdlib_module_names - own == {"torch", "transformers", "regex", "peft"}
    assert sum(PATHS[name].read_text().count("\n") for name in (*WRAPPERS, "__init__")) <= 1800
