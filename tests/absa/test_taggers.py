import csv
import io
import json
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from aalstm_absa import load
from aalstm_absa.app.data.example import Example
from aalstm_absa.app.data.reading import Notes
from aalstm_absa.app.models.inputs.alignment import NO_TOKEN, first_tokens, word_spans
from aalstm_absa.app.models.inputs.words import located_words, words_of
from aalstm_absa.app.models.predictor import IGNORED
from aalstm_absa.app.models.recipes import TAGGER_RECIPES
from aalstm_absa.app.models.tagger import Tagger
from aalstm_absa.app.reproduce import runs

from . import reviews

TEXT = "tea great and then fish cake awful"


@pytest.fixture
def tag(aalstm, files, tmp_path, request):
    for name, count, seed in (("train", 30, 0), ("test", 10, 1)):
        examples = reviews.with_opinions(reviews.two_sided(count, seed))
        (tmp_path / f"{name}.tsv").write_text(reviews.as_towe(examples))

    def run(model, *options):
        if "lstm" in model or "iog" in model:
            source = "--vectors", "vectors.txt", "--hidden-size", 16
        else:
            source = "--encoder", request.getfixturevalue("encoder")
        common = "--task", "opinion", "--train", "train.tsv", "--epochs", 1, "--device", "cpu"
        aalstm("train", "--model", model, *source, *common, "--out", "model", *options)
        return load("model")

    return run


@pytest.mark.parametrize("name", TAGGER_RECIPES)
@pytest.mark.slow
def test_a_tagger_trains_and_ignores_padding(tag, name):
    model = tag(name)
    short, other = model.examples("tea great soup awful", ["tea", "soup"])
    (long,) = model.examples(TEXT + " and then" * 5, "fish cake")
    (alone,) = model.probabilities([model.features(short)])
    padded, for_soup, _ = model.probabilities([*map(model.features, [short, other, long])])
    torch.testing.assert_close(padded[:4], alone, rtol=0, atol=1e-5)
    assert model.answer(padded) == model.answer(alone)
    assert torch.allclose(padded, for_soup, atol=1e-6) == (name == "mlp")


@pytest.mark.parametrize(
    ("name", "rate"), [("aalstm", 0.02), ("iog", 0.02), ("meanpool-concat-marker", 0.001)], ids=str
)
@pytest.mark.slow
def test_it_learns_whose_opinion_is_whose(tag, aalstm, tmp_path, name, rate):
    options = "--epochs", 8, "--batch-size", 8, "--learning-rate", rate, "--dropout", 0
    tag(name, *options, "--dev", "train.tsv", "--test", "test.tsv")
    (scores,) = aalstm("evaluate", "model", "test.tsv", "--json").records
    assert scores["f1"] > 90  # tagging both opinions would give 67
    assert json.loads((tmp_path / "model/model.json").read_text())["training"]["test"]["f1"] > 90

    command = "predict", "model", "--text", TEXT, "--aspect", "fish cake"
    (found,) = aalstm(*command, "--json").records
    assert (found["opinions"], found["opinion_words"]) == ([[29, 34]], ["awful"])
    assert "awful [29, 34]" in aalstm(*command).out
    (tmp_path / "new.csv").write_text(f"text,aspect,opinions\n{TEXT},tea,[oops\n{TEXT},pie,\n")
    rows = list(csv.DictReader(io.StringIO(aalstm("predict", "model", "new.csv").out)))
    assert [row["opinions"] for row in rows] == ["[[4, 9]]", ""]


def test_spans_are_scored_whole_and_by_words(tag, aalstm, tmp_path, monkeypatch):
    tag("lstm")
    example = Example("tea not bad , cheap", "tea", (0, 3))
    rows = [replace(example, opinions=(span,)) for span in [(4, 11), (14, 17)]]
    (tmp_path / "gold.jsonl").write_text(reviews.as_opinion_lines(rows))

    def scores(answer, *options):
        monkeypatch.setattr(Tagger, "answer", lambda *_: answer)
        (found,) = aalstm("evaluate", "model", "gold.jsonl", "--json", *options).records
        return found["precision"], found["recall"], found["f1"]

    assert scores([(1, 3), (4, 5)]) == (100, 100, 100)
    assert scores([(1, 3), (4, 5)], "--row-wise") == pytest.approx((50, 100, 200 / 3))
    assert scores([(2, 3), (4, 5), (0, 1)]) == pytest.approx((100 / 3, 50, 40))
    assert scores([]) == (0, 0, 0)


def test_an_opinion_that_is_cut_off_is_missed_and_not_trained_on(tag):
    model = tag("mlp-marker", "--max-length", 12)
    example = Example("great " + "and " * 20 + "tea", "tea", (86, 89), opinions=((0, 5),))
    features = model.features(example, notes := Notes())
    assert list(notes) == ["cut to the 12 tokens around the aspect: 1"]
    assert model.truth(example) == [(0, 1)]
    assert model.targets(features, [(0, 1)]) == [IGNORED] * 14 + [0] * 8
    assert all(first >= 14 for first, _ in model.answers([features])[0])


def test_with_no_opinion_a_word_that_has_a_token_is_explained():
    scores = torch.tensor([[0.0, 0, 0], [5, 1, 0], [5, 2, 0]])
    assert Tagger(None, None, None).evidence(scores) == 2


def test_a_word_is_its_first_token():
    words = [(0, 2), (2, 5), (6, 11), (12, 13), (13, 14), (15, 16)]  # do n't tasty ! ! x
    tokens = [None, (0, 3), (3, 4), (4, 5), None, (6, 8), (8, 11), (12, 14)]
    assert first_tokens(words, tokens) == [1, 2, 5, 7, 7, NO_TOKEN]


@given(st.text("aİ ßﬁ½…\u0301'nt寿\u200dｶﾞΣ\n", min_size=1) | st.text(min_size=1), st.data())
def test_words_are_located_whatever_normalising_does(text, data):
    start = data.draw(st.integers(0, len(text) - 1))
    example = Example(text, text[start], (start, start + 1))
    assert len(located_words(example)) == sum(map(len, words_of(example)))
    bounds = [bound for span in word_spans(example) for bound in span]
    assert bounds == sorted(bounds)
    assert all(0 <= start < end <= len(text) for start, end in word_spans(example))


def test_located_words_spell_the_text():
    example = Example("İt ISN\u2019T ﬁne… ½ tea ㅋㅠ ok", "tea", (16, 19))
    words = [example.text[slice(*span)] for span in word_spans(example)]
    assert words == ["İt", "IS", "N\u2019T", "ﬁne", "…", "½", "tea", "ㅋㅠ", "ok"]


def test_a_table_of_opinions(tag, aalstm, encoder, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "fetch", lambda *_: tmp_path / "test.tsv")
    monkeypatch.setattr(runs, "replace", _with(encoder=str(encoder)))
    rows = "--model", "meanpool-concat", "--dataset", "laptops-towe", "--seeds", 1, "--epochs", 1
    report = aalstm("reproduce", "ma-table4", *rows, "--encoder", "google-bert/bert-base-uncased")
    assert "| seeds | F1 | paper | difference |\n" in report.out
    assert "| 68.27 |" in report.out
    assert "laptops-towe to laptops-arts-oe | 1 |" in report.out


def _with(**forced):
    return lambda value, **changes: replace(
        value, **{name: forced.get(name, given) for name, given in changes.items()}
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "mlp-marker"], "needs --task opinion"),
        (
            ["--model", "ram", "--task", "opinion"],
            "there are lstm, aalstm, iog, iog-aa, meanpool-concat",
        ),
        (["--opinion-column", "x"], "are for the task opinion"),
    ],
)
def test_what_is_refused(train, options, message):
    assert message in train(*options, fails=True).err
