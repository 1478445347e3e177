"""The manual's first commands and its snippets run, and the first format's folders still open."""

import json
import re
import shlex
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from aalstm_absa import load
from aalstm_absa.data.files import read
from aalstm_absa.data.reading import Notes, ReadOptions

from .. import native

FORMAT_1 = Path(__file__).with_name("format_1")


def first_block(page, language):
    text = (native.ROOT / "docs" / page).read_text()
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def test_training_and_prediction(aalstm, tmp_path):
    (tmp_path / "examples").symlink_to(native.ROOT / "examples")
    commands = [shlex.split(line) for line in first_block("absa.md", "sh").splitlines()]
    _, predicted, evaluated = (aalstm(*command[1:]).out for command in commands)
    assert [line.split()[0] for line in predicted.splitlines()] == ["aspect", "soup", "staff"]
    assert "accuracy" in evaluated
    exec(first_block("absa.md", "python"), names := {})
    assert names["found"]["start"] == 28


def test_opinions_robustness_and_explanations(aalstm, tmp_path):
    (tmp_path / "examples").symlink_to(native.ROOT / "examples")
    commands = [shlex.split(line) for line in first_block("opinions.md", "sh").splitlines()]
    _, predicted, _, evaluated, explained = (aalstm(*command[1:]).out for command in commands)
    assert predicted.split()[:4] == ["aspect", "opinions", "soup", "great"]
    assert "aspect robustness score" in evaluated
    assert "saliency" in explained
    assert (tmp_path / "why.html").exists()


def test_formats_in_your_own_code(from_hub):
    from_hub(AutoTokenizer, "google-bert/bert-base-uncased")
    exec(first_block("models.md", "python"), names := {})
    assert names["batch"]["pooling_mask"].tolist() == [[0, 0, 0, 0, 0, 0, 1, 0, 0]]


@pytest.mark.parametrize("model", ["aalstm", "atae-aa", "ian", "ram-aa", "meanpool", "rgat-bert1"])
def test_a_folder_of_format_1_gives_what_it_gave(model):
    """These tiny folders stand for users' saved models: never write them again."""
    examples = read(FORMAT_1 / "examples.json", ReadOptions()).examples
    found = load(FORMAT_1 / model).predictions(examples, Notes())
    expected = json.loads((FORMAT_1 / "expected.json").read_text())[model]
    assert [row["probabilities"]["positive"] for row in found] == pytest.approx(expected, abs=1e-5)
