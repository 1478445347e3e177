import csv
import io
import itertools
import json
import sys

import pytest
import torch

from aalstm_absa import InputError, load
from aalstm_absa.app.data.example import Example
from aalstm_absa.app.data.reading import Notes

from ..helpers import native

TEXT = "steak and tea great and then tea awful"


def test_one_sentence_with_several_aspects(train, aalstm):
    train()
    found = load("model").predict(TEXT, ["tea", "TEA", (0, 5), "soup"])
    places = [("tea", 10, 13), ("tea", 29, 32), ("steak", 0, 5), ("soup", None, None)]
    assert [(p["aspect"], p["start"], p["end"]) for p in found] == places
    for prediction in found:
        shares = prediction["probabilities"]
        assert sum(shares.values()) == pytest.approx(1)
        assert prediction["label"] == max(shares, key=shares.get)
    arguments = "predict", "model", "--text", TEXT, "--aspect", "tea", "--device", "cpu"
    assert aalstm(*arguments, "--json").records == load("model").predict(TEXT, "tea")
    assert aalstm(*arguments).out.split()[:5] == ["aspect", "label", "negative", "positive", "tea"]


def test_what_cannot_be_predicted(train, aalstm):
    train("--model", "ram")
    train("--task", "category", "--out", "categories")
    for folder, text, aspect, message in [
        ("model", " ", "tea", "the text is empty"),
        ("model", "x" * 100_001, "x", "the limit is 100,000"),
        ("model", TEXT, "soup", "'soup' is not in the text"),
        ("model", TEXT, (5, 99), r"expected a string, or \(start, end\)"),
        ("categories", TEXT, "price", "has no category 'price'; it knows 'fish cake'"),
    ]:
        with pytest.raises(InputError, match=message):
            load(folder).predict(text, [aspect])
    assert "either a FILE" in aalstm("predict", "model", "--text", TEXT, fails=True).err


def test_a_file_keeps_its_rows_and_their_order(train, aalstm, tmp_path):
    train("--model", "ram")
    rows = [f"{n},{'and ' * (n % 7)}tea great,{'pie' if n == 3 else 'tea'}" for n in range(600)]
    (tmp_path / "new.csv").write_text("\n".join(["id,text,aspect", *rows]))
    result = aalstm("predict", "model", "new.csv", "--json")
    assert [row["id"] for row in result.records] == [str(n) for n in range(600)]
    assert [row["id"] for row in result.records if row["label"] is None] == ["3"]
    assert "given no label (the first because ram needs the aspect's position" in result.err
    (alone,) = load("model").predict(result.records[599]["text"], "tea")
    assert result.records[599]["probabilities"] == pytest.approx(alone["probabilities"], abs=1e-6)


def test_a_long_text_is_cut_around_its_aspect(train, aalstm, tmp_path):
    train("--model", "ram")
    texts = [f"{'and ' * count}tea great{' then' * count}" for count in (1000, 4000)]
    (tmp_path / "long.csv").write_text("text,aspect\n" + "".join(f"{t},tea\n" for t in texts))
    result = aalstm("predict", "model", "long.csv", "--json")
    shorter, longer = (row["probabilities"] for row in result.records)
    assert shorter == longer
    assert "cut to the 2,000 words around the aspect: 2" in result.err


def test_prediction_streams(train):
    train()
    endless = itertools.repeat(Example("tea great", "tea", (0, 3)))
    assert next(load("model").predictions(endless, Notes()))["aspect"] == "tea"


def test_users_text_stays_text(train, aalstm, tmp_path):
    train()
    texts = ["=SUM(A1) tea", " @tea", "-tea", "+tea", "tea \x1b[2J\x9b [bold]x[/] :pizza:"]
    lines = [json.dumps({"text": text, "aspect": text}) for text in texts]
    (tmp_path / "new.jsonl").write_text("\n".join(lines))
    output = aalstm("predict", "model", "new.jsonl").out
    cells = [row["text"] for row in csv.DictReader(io.StringIO(output))]
    shown = "tea \ufffd[2J\ufffd [bold]x[/] :pizza:"
    assert cells == [*("'" + text for text in texts[:4]), shown]
    as_json = aalstm("predict", "model", "new.jsonl", "--json")
    assert [row["text"] for row in as_json.records] == texts
    assert as_json.out.isascii()
    assert shown in aalstm("predict", "model", "--text", texts[4], "--aspect", texts[4]).out


def test_an_output_file_is_whole_or_absent(train, aalstm, tmp_path):
    train()
    aalstm("predict", "model", "test.csv", "--out", "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(b'\xef\xbb\xbf"text","aspect"')
    assert (
        "already exists"
        in aalstm("predict", "model", "test.csv", "--out", "out.csv", fails=True).err
    )
    (tmp_path / "bad.csv").write_text("text,aspect\n" + "tea,tea\n" * 600 + "a,b,c\n")
    assert "line 602" in aalstm("predict", "model", "bad.csv", "--out", "more.csv", fails=True).err
    assert not list(tmp_path.glob("*more.csv*"))


def test_the_scores(train, aalstm, tmp_path, monkeypatch):
    train()
    rows = ["tea,tea,positive", "pie,pie,positive", "a b,a,positive", "a b,b,negative"]
    (tmp_path / "gold.csv").write_text("\n".join(["text,aspect,label", *rows]))
    answers = torch.tensor([[0.0, 1], [0, 1], [1, 0], [1, 0]])
    monkeypatch.setattr(
        "aalstm_absa.app.models.classifier.Classifier.probabilities", lambda *_: answers
    )
    (scores,) = aalstm("evaluate", "model", "gold.csv", "--json").records
    assert (scores["accuracy"], scores["macro_f1"]) == pytest.approx((75, (80 + 200 / 3) / 2))
    assert scores["classes"]["negative"] == pytest.approx(
        {"examples": 1, "precision": 50, "recall": 100, "f1": 200 / 3}
    )
    assert scores["confusion"]["positive"] == {"negative": 1, "positive": 2}
    assert {n: g["accuracy"] for n, g in scores["by_aspect_count"].items()} == {"1": 100, "2": 50}
    assert "accuracy 75.00, macro-F1 73.33, on 4" in aalstm("evaluate", "model", "gold.csv").out


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.json", lambda b: b.replace(b'version": 1', b'version": 2'), "has format 2"),
        ("model.json", lambda b: b.replace(b'"term"', b"7"), "is damaged at 'task'"),
        ("model.json", lambda b: b[:50], "is damaged"),
        ("model.json", lambda b: b.replace(b'size": 16', b'size": 8'), "do not describe one model"),
        ("model.safetensors", lambda b: b[:-9], "cannot be read"),
        ("vocabulary.json", lambda b: b.replace(b'"tea", ', b""), "do not describe one model"),
    ],
)
def test_a_damaged_folder(train, tmp_path, file, damage, message):
    train("--epochs", 1)
    path = tmp_path / "model" / file
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        load("model")


def test_help_and_convert_do_not_import_torch(files, tmp_path):
    for arguments in (["--help"], ["train", "--help"], ["data", "convert", "test.csv"]):
        command = [sys.executable, "-X", "importtime", "-m", "aalstm_absa", *arguments]
        output = native.run(command, cwd=tmp_path).stdout
        imported = {line.split("|")[-1].strip() for line in output.splitlines()}
        assert "typer" in imported
        assert not imported & {"torch", "transformers", "numpy"}
