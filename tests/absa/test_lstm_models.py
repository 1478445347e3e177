import json

import pytest
import torch

from aalstm_absa import load
from aalstm_absa.app.data.example import Example, Parse
from aalstm_absa.app.models.inputs.alignment import head_tokens
from aalstm_absa.app.models.recipes import RECIPES
from aalstm_absa.app.models.settings import Recurrent, needs_span
from aalstm_absa.nn.pooling import distances_from_aspect

from . import reviews

MODELS = [name for name, recipe in RECIPES.items() if isinstance(recipe.architecture, Recurrent)]
CASES = [
    (model, task)
    for model in MODELS
    for task in ("term", "category")
    if task == "term" or not needs_span(RECIPES[model].architecture)
]


@pytest.mark.parametrize(("model", "task"), CASES)
def test_a_model_trains_saves_and_predicts(train, parse, tmp_path, model, task):
    (tmp_path / "train.csv").write_text(reviews.as_parsed(reviews.two_sided(20)))
    train("--model", model, "--task", task, "--epochs", 1, "--hidden-size", 12)
    classifier = load("model")
    for parameter in classifier.network.parameters():  # so that every part weighs in the result
        torch.nn.init.normal_(parameter, std=0.3)
    examples = [
        Example("tea great", "tea", (0, 3), "a"),
        Example("and then " * 9 + "fish cake grim", "fish cake", (81, 90), "a"),
        Example("tea great soup awful", "tea", (0, 3), "a"),
        Example("tea great soup awful", "soup", (10, 14), "a"),
    ]
    features = list(map(classifier.features, parse(reviews.as_parsed(examples)).examples))
    alone, padded = classifier.probabilities(features[:1]), classifier.probabilities(features)
    torch.testing.assert_close(alone[0], padded[0], rtol=0, atol=1e-6)

    assert torch.allclose(padded[2], padded[3], rtol=0, atol=1e-7) == (model == "lstm")

    # Nothing but the frozen vectors is left out of the graph, or several processes would stall.
    classifier.network.train()(**classifier.collate(features)).square().sum().backward()
    weights = classifier.network.named_parameters()
    assert [name for name, p in weights if p.grad is None or not p.grad.any()] == ["words.weight"]


@pytest.mark.parametrize(
    ("model", "low", "high"), [("lstm", 50, 50), ("lstm-concat", 90, 100), ("aalstm", 90, 100)]
)
def test_only_a_model_that_sees_the_aspect_tells_aspects_apart(
    train, aalstm, tmp_path, model, low, high
):
    (tmp_path / "train.csv").write_text(reviews.as_csv(reviews.two_sided(300)))
    train("--model", model, "--epochs", 12, "--learning-rate", 0.02, "--dropout", 0)
    scores = json.loads(aalstm("evaluate", "model", "test.csv", "--json").out)
    assert low <= scores["accuracy"] <= high


def test_a_saved_model_knows_pretrained_words_that_training_never_saw(train, tmp_path):
    train()
    (tmp_path / "vectors.txt").unlink()
    predict = load("model").predict
    known, unknown, other = (
        predict(f"tea {word}", "tea")[0]["probabilities"] for word in ("Splendid", "zzz", "qqq")
    )
    assert known != unknown == other


def test_a_tree_of_words_becomes_one_of_tokens():
    parse = Parse(((0, 4), (5, 11), (12, 14)), (1, -1, 1), ("amod", "ROOT", "dep"))
    tokens = [None, (0, 4), (5, 8), (8, 11), (12, 14), None]
    assert head_tokens(parse, tokens) == [0, 2, 2, 2, 2, 5]
    assert head_tokens(parse, tokens[:2]) == [0, 1]  # the head was cut off


def test_rams_distances():
    mask = torch.tensor([[True] * 5])
    assert distances_from_aspect(torch.tensor([[1, 3]]), mask).tolist() == [[-1, 0, 0, 1, 2]]


@pytest.mark.parametrize(
    "model", ["aalstm", "lstm-concat", "atae-aa", "atae-aa-no-concat", "ian-aa", "ram-aa", "ram"]
)
def test_prediction_reads_a_sentence_once_for_all_its_aspects(train, model):
    train("--model", model, "--epochs", 1)
    classifier, sizes, text, aspects = load("model"), [], "tea great soup awful", ["tea", "soup"]
    alone = [classifier.predict(text, aspect)[0]["probabilities"] for aspect in aspects]
    forward = (layer := classifier.network.encoder.layer).forward  # a hook would stop the sharing
    layer.forward = lambda words, **more: sizes.append(len(words)) or forward(words, **more)
    found = [each["probabilities"] for each in classifier.predict(text, aspects)]
    assert found == [pytest.approx(each, abs=1e-6) for each in alone]
    assert sizes == [2 if model in ("lstm-concat", "atae-aa") else 1]
