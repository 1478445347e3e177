"""The manual's Python snippets run, and its links lead somewhere."""

import re

import pytest
import torch

from ..helpers import native

PAGES = [native.ROOT / "README.md", *sorted((native.ROOT / "docs").glob("*.md"))]
SNIPPETS = [
    pytest.param(code, id=f"{page.name}-{index}")
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if "aalstm_absa" not in code  # absa/test_manual.py runs those
]


@pytest.mark.parametrize("code", SNIPPETS)
def test_a_snippet_runs(code, tmp_path, monkeypatch):
    if "torch.onnx" in code and torch.__version__ < "2.8":
        pytest.skip("ONNX needs torch 2.8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert "AALSTM" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
