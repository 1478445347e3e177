"""From raw reviews to predictions: finders, sentences, kept columns, fine-tuning and Python."""

import csv
import io
import json
from itertools import pairwise, repeat

import pytest
import torch
from accelerate.state import AcceleratorState
from hypothesis import given
from hypothesis import strategies as st

import aalstm_absa
from aalstm_absa import InputError, load
from aalstm_absa.app.data.example import Example
from aalstm_absa.app.data.sentences import sentences
from aalstm_absa.app.models.analysis import Analysis
from aalstm_absa.app.training.progress import Progress
from aalstm_absa.text.notes import Notes

from . import reviews
from .conftest import same_weights

REVIEW = "And then \U0001f60d.\r\n\r\nFish cake great and then staff awful. Tea lovely view grim."
FOUND = [
    ("Fish cake", "positive"),
    ("staff", "negative"),
    ("Tea", "positive"),
    ("view", "negative"),
]


def labelled(count, seed=0):
    """Each sentence also comes capitalised and with a full stop, as it would in a review."""
    rows = [reviews.record(example) for example in reviews.two_sided(count, seed)]
    rows += [row | {"text": row["text"].capitalize() + "."} for row in rows]
    return [*rows, {"text": "and then"}, {"text": "And then \U0001f60d."}, {"text": "Then."}]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    def train(task):
        AcceleratorState._reset_state(True)
        folder = tmp_path_factory.mktemp(task)
        options = {"hidden_size": 48, "epochs": 12, "learning_rate": 0.01, "dropout": 0.1}
        sets = {"dev": labelled(40, 2), "device": "cpu", "find_aspects": True}
        aalstm_absa.train(labelled(100), folder, task=task, **sets, **options)
        return folder

    torch.set_num_threads(1)
    return {task: train(task) for task in ("term", "category")}


@given(st.text('aA .!?\n\r\u3002\U0001f60d"é', max_size=40), st.integers(1, 30))
def test_sentences_hold_all_of_a_text_in_order(text, times):
    spans = sentences(text := text * times)
    assert "".join("".join(text[slice(*span)] for span in spans).split()) == "".join(text.split())
    assert all(one[1] <= other[0] for one, other in pairwise(spans))
    assert all(0 < end - start <= 501 for start, end in spans)


def test_terms_are_found_with_offsets_into_the_whole_text(trained, aalstm):
    found = aalstm("predict", trained["term"], "--text", REVIEW, "--json").records
    assert [(each["aspect"], each["label"]) for each in found] == FOUND
    assert all(each["text"][each["start"] : each["end"]] == each["aspect"] for each in found)
    assert REVIEW[found[2]["sentence_start"] : found[2]["sentence_end"]] == "Tea lovely view grim."
    assert load(trained["term"]).analyze([REVIEW]) == found


def test_escaped_line_breaks_end_sentences_and_found_terms_are_words(trained, monkeypatch):
    model, text = load(trained["term"]), r"Tea lovely\nStaff awful\n\nView grim"
    found = [(each["aspect"], each["sentence_start"]) for each in model.analyze([text])]
    assert found == [("Tea", 0), ("Staff", 12), ("View", 27)]
    marked = {"found": [("tea \U0001f924..", (0, 7)), (":D", (8, 10))]}
    monkeypatch.setattr(type(model.finder), "predictions", lambda *_: [marked])
    (found,) = model.analyze(["tea \U0001f924.. :D"], split=False)
    assert (found["aspect"], found["start"], found["end"]) == ("tea", 0, 3)


def test_a_category_that_is_not_mentioned_is_not_rated(trained):
    model = load(trained["category"])
    found = [(each["aspect"], each["label"]) for each in model.analyze([REVIEW])]
    assert found == [(aspect.lower(), label) for aspect, label in FOUND]
    assert [each["aspect"] for each in model.analyze([REVIEW], ["Tea", "soup"])] == ["tea"]
    with pytest.raises(InputError, match="no category 'price'"):
        model.analyze([REVIEW], "price")


def test_predictions_join_back(trained, aalstm, tmp_path):
    rows = [
        ["Ref", "Shop", "label", "Review"],
        [7, "=A", "x", REVIEW],
        [8, "B", "y", "Then."],
        [9, "C", "", ""],
    ]
    with (tmp_path / "raw.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    command = "predict", trained["term"], "raw.csv", "--id-column", "ref"
    result = aalstm(*command, "--keep", "Shop", "--keep", "label")
    found = list(csv.DictReader(io.StringIO(result.out, newline="")))
    assert [(r["id"], r["row"], r["Shop"], r["input_label"], r["aspect"]) for r in found] == [
        *(("7", "1", "'=A", "x", aspect) for aspect, _ in FOUND),
        ("8", "2", "B", "y", ""),
        ("9", "3", "C", "", ""),
    ]
    assert "no aspect was found: 2" in result.err
    assert (
        "no column is named 'town'; there are 'Ref'"
        in aalstm(*command, "--keep", "town", fails=True).err
    )
    with pytest.raises(InputError, match="no column is named 'town'"):
        load(trained["term"]).analyze([{"text": "tea"}], keep="town")
    late = load(trained["term"]).analyze([{"text": "Then."}, {"text": "Then.", "n": 2}], keep="n")
    assert [each["n"] for each in late] == [None, 2]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("one.csv", "Review\nTea great, view grim.\n"),
        ("lines.txt", "Tea great, view grim.\n"),
        ("a.xml", "<sentences><sentence><text>Tea great, view grim.</text></sentence></sentences>"),
        ("a.jsonl", '{"body": "Tea great, view grim."}'),
    ],
)
def test_raw_files(trained, aalstm, tmp_path, name, content):
    (tmp_path / name).write_text(content)
    found = aalstm("predict", trained["term"], name, "--json").records
    assert [(each["text"], each["aspect"]) for each in found] == [
        ("Tea great, view grim.", aspect) for aspect in ("Tea", "view")
    ]


def test_without_a_finder(aalstm, tmp_path):
    folder = reviews.FORMAT_1 / "aalstm"
    (tmp_path / "raw.csv").write_text("id,review\na,Teas and tea\nb,steak\n")
    for source in (["raw.csv"], ["--text", "tea"]):
        assert "--find-aspects" in aalstm("predict", folder, *source, fails=True).err
    found = aalstm("predict", folder, "raw.csv", "--aspect", "tea", "--json").records
    assert [(each["id"], each["start"]) for each in found] == [("a", 0), ("a", 9), ("b", None)]
    assert found[2]["aspect"] is found[2]["label"] is None


def test_given_aspects_are_split_only_on_request(trained):
    model, rows = load(trained["term"]), [{"text": REVIEW, "aspect": "tea"}]
    (whole,), (split,) = model.analyze(rows), model.analyze(rows, split=True)
    assert whole["probabilities"] == model.predict(REVIEW, "tea")[0]["probabilities"]
    assert (
        split["probabilities"] == model.predict("Tea lovely view grim.", "tea")[0]["probabilities"]
    )
    assert whole["start"] == split["start"] == REVIEW.index("Tea")
    assert len(model.analyze(rows * 2, find_aspects=True)) == len(FOUND)


def test_analysis_streams(trained):
    endless = repeat(Example("Tea great view grim.", ""))
    assert next(Analysis(load(trained["term"])).predictions(endless, Notes()))["aspect"] == "Tea"


@pytest.mark.parametrize("task", ["term", "category"])
def test_the_finders_scores(trained, task):
    """Four are found. Of the gold's four, one is in conflict, one is missed and one is wrong."""
    labels = {"fish cake": "positive", "staff": "positive", "tea": "conflict", "then": "positive"}
    if task == "category":
        labels["soup"] = labels.pop("then")
    gold = [{"text": REVIEW, "aspect": aspect, "label": label} for aspect, label in labels.items()]
    scores = aalstm_absa.evaluate(trained[task], gold)
    assert scores["finder"] == {"f1": 75, "precision": 75, "recall": 75}
    assert scores["end_to_end"] == pytest.approx(dict.fromkeys(scores["finder"], 100 / 3))


@pytest.mark.parametrize("task", ["term", "category"])
@pytest.mark.slow
def test_a_finder_on_an_encoder(aalstm, encoder, tmp_path, task):
    (tmp_path / "rows").write_text("\n".join(map(json.dumps, labelled(40))))
    options = (
        "--model",
        "aabert3-pool",
        "--encoder",
        encoder,
        "--learning-rate",
        1e-3,
        "--epochs",
        6,
    )
    files = "--train", "rows", "--test", "rows", "--out", "model"
    assert (
        "end to end: F1" in aalstm("train", *files, "--task", task, "--find-aspects", *options).out
    )
    assert aalstm("evaluate", "model", "rows", "--json").records[0]["finder"]["f1"] > 90
    aalstm(
        "train",
        "--from",
        "model",
        "--train",
        "rows",
        "--out",
        "more",
        "--find-aspects",
        "--epochs",
        1,
    )
    assert aalstm("evaluate", "more", "rows", "--json").records[0]["finder"]["f1"] > 90


def test_a_finder_changes_nothing_of_its_model_and_resumes(train, tmp_path, monkeypatch):
    train("--out", "plain")
    train("--out", "whole", "--find-aspects")
    with monkeypatch.context() as patch:
        patch.setattr(Progress, "end_epoch", lambda self, _: 1 / (self.protocol.criterion != "f1"))
        with pytest.raises(ZeroDivisionError):
            train("--find-aspects")
    assert "resuming after epoch 1" in train("--find-aspects").err
    assert same_weights(tmp_path / "plain", tmp_path / "model")
    assert same_weights(tmp_path / "whole/finder", tmp_path / "model/finder")
    assert not list(tmp_path.glob("model/*checkpoint*"))
    train("--overwrite")
    assert load("model").finder is None


@pytest.mark.parametrize("task", ["term", "category"])
def test_fine_tuning_keeps_what_was_learned_and_takes_on_what_is_new(
    trained, aalstm, tmp_path, task
):
    new = [
        {"text": f"{'and ' * n}pie okay", "aspect": "pie", "label": "neutral"} for n in range(20)
    ]
    (tmp_path / "rows").write_text("\n".join(map(json.dumps, new + labelled(10, 5)[:-3])))
    command = "train", "--from", trained[task], "--train", "rows", "--dev", "rows"
    aalstm(*command, "--out", "still", "--learning-rate", 0, "--epochs", 1)
    before, after = (
        load(f).predict("tea great view grim", "tea")[0] for f in (trained[task], "still")
    )
    odds = [
        p["probabilities"]["positive"] / p["probabilities"]["negative"] for p in (before, after)
    ]
    assert odds[0] == pytest.approx(odds[1], rel=1e-4)
    assert same_weights(trained[task] / "finder", tmp_path / "still/finder")
    aalstm(*command, "--out", "model", "--find-aspects", "--learning-rate", 0.01, "--epochs", 12)
    found = load("model").analyze(["and pie okay", "Tea great view grim."])
    assert [each["label"] for each in found] == ["neutral", "positive", "negative"]
    for option in (["--hidden-size", 8], ["--model", "ian"]):
        assert "--from" in aalstm(*command, "--out", "other", *option, fails=True).err


def test_fine_tuning_to_other_labels(trained, aalstm, tmp_path):
    stars = {"positive": 5, "negative": 1}
    rows = [row | {"label": stars[row["label"]]} for row in labelled(20)[:-3]]
    AcceleratorState._reset_state(True)
    model = aalstm_absa.train(
        rows, "model", start_from=trained["term"], learning_rate=0.01, epochs=4
    )
    assert model.labels == ["1", "5"]
    assert aalstm_absa.evaluate(model, iter(rows))["accuracy"] > 90


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "epochs is 0"),
        ({"epochs": 1.5}, "epochs is 1.5"),
        ({"select": "best"}, "select is 'best'"),
        ({"epoch": 1}, "epoch=... does not apply"),
        ({"task": "terms"}, "the task is 'terms'"),
        ({"test": {"text": ["a"]}}, "got a dict"),
        ({"test": [3]}, "line 1: expected an object"),
    ],
)
def test_what_python_cannot_train(tmp_path, options, message):
    AcceleratorState._reset_state(True)
    with pytest.raises(InputError, match=message):
        aalstm_absa.train(labelled(4)[:-3], tmp_path, **options)


def test_the_version(aalstm):
    assert aalstm("--version").out.split()[1][0].isdigit()
