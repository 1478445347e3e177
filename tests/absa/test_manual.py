"""The manual's first examples give the right answers."""

import doctest
import re
import shlex
import shutil
import sys
from operator import attrgetter
from pathlib import Path

import pytest
from accelerate.state import AcceleratorState

import aalstm_absa
from aalstm_absa import load, nn

from ..helpers import native
from .conftest import same_weights
from .reviews import FORMAT_1, TINY_ENCODER


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (native.ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def follow(aalstm, tmp_path):
    """Runs a block's `aalstm` commands, and returns what each printed."""
    (tmp_path / "examples").symlink_to(native.ROOT / "examples")

    def follow(block):
        commands = (shlex.split(line, comments=True) for line in block.splitlines())
        return [aalstm(*command[1:]).out for command in commands if command[0] == "aalstm"]

    return follow


def answers(table):
    return dict(line.split()[:2] for line in table.splitlines()[1:])


@pytest.mark.slow
def test_the_readme_and_the_first_page(follow, tmp_path, datasets, small_encoder):
    readme, first = blocks("README.md", "sh")[1], blocks("docs/absa.md", "sh")[0]
    trains, predicts = readme.splitlines()[1:]
    assert shlex.split(trains, comments=True) == shlex.split(first.splitlines()[0])
    _, found, given, _, reported, evaluated = follow(first)
    assert answers(found) == answers(*follow(predicts)) == {"soup": "positive", "staff": "negative"}
    assert answers(given) == {"pizza": "positive"}
    assert [line.split() for line in reported.splitlines()[1:3]] == [
        ["soup", "3", "3", "0"],
        ["staff", "2", "0", "2"],
    ]
    assert reported.splitlines()[-1].split() == ["(all)", "9", "6", "3"]
    assert "Harbour" in (tmp_path / "report.html").read_text()
    assert float(re.search(r"end to end: F1 ([\d.]+)", evaluated)[1]) > 95

    check_the_python_page(small_encoder)


def check_the_python_page(small_encoder):
    """It goes on from the first page's model."""
    Path(TINY_ENCODER).parent.mkdir()
    Path(TINY_ENCODER).symlink_to(small_encoder)

    def run(code):
        AcceleratorState._reset_state(True)
        exec(code, names := {})
        return names

    pages = map(run, blocks("docs/absa-python.md", "python"))
    loop, trainer, piped, lora, command, _, export, encoder_export, formats = pages
    assert loop["logits"].shape == (2, 3)
    assert load("tuned").network.config.format == trainer["model"].config.format == "aabert2"
    (predicted,) = load("tuned").predict("The soup was great.", "soup")
    assert piped["answer"]["label"] == predicted["label"]
    assert load("merged").labels == lora["model"].config.labels
    model, batch = encoder_export["model"], encoder_export["batch"]
    logits = encoder_export["program"].module()(**batch).logits
    assert logits.allclose(model.network(**batch).logits, atol=1e-6)
    assert [(row["aspect"], row["label"]) for row in command["rows"]] == [
        ("bread", "negative"),
        ("music", "positive"),
        (None, None),
    ]
    assert (command["one"]["start"], command["one"]["label"]) == (4, "positive")
    assert command["scores"]["accuracy"] > 95
    assert not same_weights(Path("model"), Path("model3"))
    assert export["program"].module()(**export["batch"]).argmax(1).tolist() == [0, 1]
    assert formats["batch"]["pooling_mask"].tolist() == [[0, 0, 0, 0, 0, 0, 1, 0, 0]]


def test_opinions_robustness_and_explanations(follow, tmp_path):
    _, predicted, _, evaluated, explained = follow(blocks("docs/opinions.md", "sh")[0])
    assert answers(predicted) == {"soup": "great", "staff": "rude"}
    assert "aspect robustness score" in evaluated
    assert "rude" in explained.splitlines()[0]
    assert (tmp_path / "why.html").exists()


def test_the_models_page(follow):
    follow(blocks("docs/models.md", "sh")[0])
    assert isinstance(load("atae").network, nn.ATAE)


@pytest.mark.parametrize(
    "name",
    [*(n for n in aalstm_absa.__all__ if n != "InputError"), *(f"nn.{n}" for n in nn.__all__)],
)
def test_a_docstrings_example(follow, request, name):
    public = attrgetter(name)(aalstm_absa)
    if TINY_ENCODER in public.__doc__:  # a folder of that name spares a trip to the hub
        Path(TINY_ENCODER).parent.mkdir()
        Path(TINY_ENCODER).symlink_to(request.getfixturevalue("encoder"))
    shutil.copytree(FORMAT_1 / "aalstm", "model")
    AcceleratorState._reset_state(True)
    names = dict(vars(sys.modules[public.__module__]))
    example = doctest.DocTestParser().get_doctest(public.__doc__, names, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)
