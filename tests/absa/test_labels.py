"""Labels as files spell them."""

import json

import pytest

from aalstm_absa import InputError
from aalstm_absa.app.data.files import read
from aalstm_absa.app.data.labels import with_class_names
from aalstm_absa.app.data.reading import ReadOptions
from aalstm_absa.app.evaluation import robustness
from aalstm_absa.text.labels import label_name

from . import reviews
from .reviews import notes


@pytest.mark.parametrize(
    "content",
    [
        "Good $T$\ntea\n2\n",
        "Good [B-ASP]tea[E-ASP] $LABEL$ 1,5",
        '{"text": "Good tea", "aspect": "tea", "label": [1, 2]}',
        "text,aspect,label,Label\nGood tea,tea,conflict,b",
    ],
)
def test_prediction_ignores_labels(aalstm, tmp_path, content):
    (tmp_path / "rows").write_text(content)
    (found,) = aalstm("predict", reviews.FORMAT_1 / "aalstm", "rows", "--json").records
    assert (found["start"], found["end"]) == (5, 8)


def test_a_mistyped_label_is_named(train, aalstm, tmp_path):
    with (tmp_path / "train.csv").open("a") as file:
        file.write("tea great,tea,0,3,postive\n" * 2)
    warning = "the label 'postive' is probably 'positive' mistyped: 2 (first at line 82)"
    assert warning in aalstm("data", "convert", "train.csv").err
    assert warning in train("--epochs", 1).err
    assert warning in aalstm("evaluate", reviews.FORMAT_1 / "aalstm", "train.csv", fails=True).err
    assert "warning" not in aalstm("data", "convert", "test.csv").err


def test_a_number_is_one_label_however_it_is_written():
    assert set(map(label_name, ["1", "1.0", "1e+00", "+1", "1,0", "1.000000000000000000E+00"])) == {
        "1"
    }
    assert list(map(label_name, ["-0.0", "0.50", "1e1", "10", "1e999"])) == [
        "0",
        "0.5",
        "10",
        "10",
        "1e999",
    ]


def test_a_variant_is_never_taken_for_a_source(parse):
    row = {"sentence": "tea", "term": "tea", "polarity": "yes", "id": "3_1"}
    data = parse(json.dumps(dict.fromkeys(["3_1", "3_1_adv4", "3_1_adv9", "3_1_swap"], row)))
    assert [example.strategy for example in data.examples] == [None, "AddDiff", "other", "other"]
    assert "unknown strategy 'adv9'" in notes(data)
    assert robustness(data.examples, [True] * 4)["ars_units"] == 1
    rows = "text,aspect,label,strategy\na,a,yes,source\nb,b,yes,Swap\n"
    assert [example.strategy for example in parse(rows).examples] == [None, "other"]


@pytest.mark.parametrize("line", ["Some $T$\ntea\n{}\n", "Some [B-ASP]tea[E-ASP] $LABEL$ {}\n"])
def test_zero_is_neutral_only_beside_a_negative_label(aalstm, tmp_path, line):
    def labels(numbers, *options, fails=False):
        (tmp_path / "a.seg").write_text("".join(map(line.format, numbers)))
        result = aalstm("data", "convert", "a.seg", *options, fails=fails)
        return result.err if fails else [record["label"][:3] for record in result.records]

    assert "give --zero-label negative, or --zero-label neutral" in labels([1, 0, 1], fails=True)
    assert labels([1, 0, 1], "--zero-label=negative") == ["pos", "neg", "pos"]
    assert labels([0.0, 1], "--zero-label=neutral") == ["neu", "pos"]
    for options in [], ["--zero-label=negative"]:
        assert labels([0, 1, -1, 0], *options) == ["neu", "pos", "neg", "neu"]


def test_class_labels_keep_their_names(tmp_path):
    datasets = pytest.importorskip("datasets")
    names = {"category": ["drinks", "food"], "label": ["positive", "negative"]}
    data = datasets.Dataset.from_dict(
        {"text": ["tea", "pie", "jam"], "category": [0, 1, 1], "label": [1, 0, -1]}
    )
    for column in names:
        data = data.cast_column(column, datasets.ClassLabel(names=names[column]))
    data.to_parquet(path := tmp_path / "a.parquet")
    for source in path, data, data.with_format("numpy"), data.to_iterable_dataset():
        found = read(source, ReadOptions("category"))
        assert [(e.aspect, e.label) for e in found.examples] == [
            ("drinks", "negative"),
            ("food", "positive"),
        ]
        assert "dropped, no label: 1 (first at line 3)" in found.notes
    with pytest.raises(InputError, match="'label' holds 2, but its ClassLabel has 2 names"):
        with_class_names({"label": 2}, names)
