"""What earlier releases stored opens, and resumes. Never write format_1/ again."""

import json
import pickle
import shutil

import pytest
import torch

from aalstm_absa import load
from aalstm_absa.app.data.files import read
from aalstm_absa.app.data.reading import Notes, ReadOptions
from aalstm_absa.app.training.progress import Progress

from .reviews import FORMAT_1

EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())
VECTORS = "--vectors", FORMAT_1 / "stopped/vectors.txt"


@pytest.mark.parametrize("model", EXPECTED)
def test_a_folder_gives_what_it_gave(model):
    examples = read(FORMAT_1 / "examples.json", ReadOptions()).examples
    found = [
        row["probabilities"]["positive"]
        for row in load(FORMAT_1 / model).predictions(examples, Notes())
    ]
    assert found == pytest.approx(EXPECTED[model], abs=1e-5)


def test_a_checkpoint_resumes(aalstm):
    shutil.copytree(FORMAT_1 / "stopped", "model")
    options = "--train", FORMAT_1 / "examples.json", *VECTORS, "--hidden-size", 2, "--epochs", 2
    assert "resuming after epoch 1" in aalstm("train", *options, "--out", "model").err


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("stopped-finder", ["--from", FORMAT_1 / "ian", "--find-aspects"]),
        (
            "stopped-categories",
            ["--model", "lstm", "--task", "category", "--hidden-size", 2, *VECTORS],
        ),
    ],
)
def test_a_run_ends_as_it_would_have(aalstm, monkeypatch, name, options):
    """These have plain LSTMs, and texts with markup, line breaks and words without vectors."""
    command = "train", "--train", FORMAT_1 / "markup.jsonl", *options, "--epochs", 3
    command += "--learning-rate", 0.05, "--device", "cpu", "--out", "model"
    command += "--dropout", 0  # whose masks differ between releases of torch
    shutil.copytree(FORMAT_1 / name, "model")
    assert "other settings or data" in aalstm(*command, "--seed", 1, fails=True).err
    with monkeypatch.context() as patch:  # it is stopped once more
        patch.setattr(Progress, "end_epoch", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            aalstm(*command)
    assert "resuming after epoch 2" in aalstm(*command).err
    model = load("model")
    history = (model.finder or model).description.training["history"]
    expected = json.loads((FORMAT_1 / name / "losses.json").read_text())
    assert [epoch["loss"] for epoch in history] == pytest.approx(expected, rel=1e-5)


def test_a_network_that_was_pickled_under_release_0_2():
    stored = torch.load(FORMAT_1 / "pickled.pt", weights_only=False)
    torch.testing.assert_close(stored["network"](**stored["batch"]), stored["logits"])
    for module, name in (
        ("networks.aspect_classifier", "AspectClassifier"),
        ("networks.aspect_classifier", "AspectConfig"),
        ("inputs.encoding", "Collator"),
        ("inputs.subwords", "Layout"),
        ("inputs.words", "WordInputs"),
        ("classifier", "Classifier"),
    ):
        assert pickle.loads(f"caalstm_absa.models.{module}\n{name}\n.".encode()).__name__ == name
