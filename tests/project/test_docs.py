"""The manual's Python snippets run, and its links lead somewhere."""

import doctest
import logging
import re

import pytest
import torch

import aalstm_cuda

from ..helpers import native
from ..switch.conftest import unregister

PAGES = [*sorted(native.ROOT.glob("*.md")), *sorted((native.ROOT / "docs").glob("*.md"))]
SNIPPETS = [
    pytest.param(code, id=f"{page.name}-{index}")
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if "aalstm_absa" not in code or page.name == "README.md"  # tests/absa runs the others
]


@pytest.fixture(autouse=True)
def _switched_off_afterwards():
    yield
    unregister()
    logging.getLogger("aalstm_cuda").setLevel(logging.NOTSET)


@pytest.mark.parametrize("code", SNIPPETS)
def test_a_snippet_runs(code, tmp_path, monkeypatch):
    if "torch.onnx" in code and torch.__version__ < "2.8":
        pytest.skip("ONNX needs torch 2.8")
    monkeypatch.chdir(tmp_path)
    exec(code, {})  # which raises if the snippet, or one of its assertions, fails


@pytest.mark.parametrize("name", aalstm_cuda.__all__)
def test_a_public_name_has_an_example_that_runs(name):
    names = {"torch": torch, "nn": torch.nn, **vars(aalstm_cuda)}
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(names[name], globs=names):
        runner.run(example)
    assert (runner.failures, runner.tries > 0) == (0, True)


def test_the_citation_has_the_packages_version():
    assert f"\nversion: {aalstm_cuda.__version__}\n" in (native.ROOT / "CITATION.cff").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
