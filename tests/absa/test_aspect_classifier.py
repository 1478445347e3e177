"""AspectClassifier among Hugging Face's tools, and its way to the command and back."""

import json
from pathlib import Path
from typing import get_args

import pytest
import torch
from accelerate.state import AcceleratorState
from safetensors.torch import load_file
from torch.export import Dim
from transformers import AutoModelForSequenceClassification, Trainer, TrainingArguments
from transformers.integrations import hub_kernels

from aalstm_absa import AspectClassifier, Collator, InputError, load
from aalstm_absa.app.models.settings import Transformer
from aalstm_absa.bert.formats import Format, Head, Pooling
from examples import hf_trainer

from . import reviews

LABELS = ["negative", "positive"]
ROWS = [
    {"text": "soup great &amp; then tea awful", "aspect": "tea", "label": "negative"},
    {"text": "Fish cake lovely", "aspect": "fish cake", "label": "positive"},
]


@pytest.fixture
def new(small_encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    AcceleratorState._reset_state(True)
    return lambda **options: AspectClassifier.from_encoder(
        small_encoder, **{"labels": LABELS} | options
    )


def batch_of(model, rows=ROWS):
    return Collator(model.tokenizer)(list(map(model.preprocess, rows)))


@pytest.mark.parametrize("index", range(len(get_args(Format))), ids=get_args(Format))
def test_a_saved_model_keeps_its_format_and_predicts_the_same_everywhere(new, small_encoder, index):
    format, pooling, head = (
        get_args(kind)[index // step % len(get_args(kind))]
        for kind, step in ((Format, 1), (Pooling, 1), (Head, 4))
    )
    model = new(format=format, pooling=pooling, head=head, labels=["Negative", "Positive"])
    pretrained = load_file(small_encoder / "model.safetensors")["pooler.dense.weight"]
    assert torch.equal(model.encoder.pooler.dense.weight, pretrained)
    batch = batch_of(model)
    states = model.encoder(**{k: batch[k] for k in model.tokenizer.model_input_names})[0]
    pooled = torch.stack(
        [s[mask == 1].mean(0) for s, mask in zip(states, batch["pooling_mask"], strict=True)]
    )
    torch.testing.assert_close(logits := model(**batch).logits, model.head(pooled))

    model.save_pretrained("saved")
    load("saved").save("folder")
    for name in ("saved", "folder"):
        again = AspectClassifier.from_pretrained(name)
        assert torch.equal(again(**batch_of(again)).logits, logits)
        expected = Transformer("transformer", format, pooling, head, str(small_encoder), 32)
        assert load(name).description.architecture == expected
        found = [list(row["probabilities"].values()) for row in load(name).analyze(ROWS)]
        torch.testing.assert_close(torch.tensor(found), logits.softmax(1).detach())
        assert load(name).labels == ["Negative", "Positive"]


@pytest.mark.slow
def test_the_trainer_example_and_then_the_command(aalstm, encoder, datasets, files):
    for name, count, seed in (("train.jsonl", 150, 0), ("test.jsonl", 15, 1)):
        Path(name).write_text(reviews.as_jsonl(reviews.two_sided(count, seed)))
    AcceleratorState._reset_state(True)
    options = "--format=marker", "--pooling=aspect", "--learning-rate=1e-3", "--epochs=6"
    scores = hf_trainer.main(
        ["train.jsonl", "test.jsonl", f"--encoder={encoder}", "--out=m", *options]
    )
    assert scores["eval_accuracy"] > 0.9
    (evaluated,) = aalstm("evaluate", "m", "test.jsonl", "--json").records
    assert evaluated["accuracy"] == pytest.approx(100 * scores["eval_accuracy"])
    text = "--text", "tea awful soup great", "--aspect", "soup", "--aspect", "tea", "--json"
    for command in ("predict", "explain"):
        assert [row["label"] for row in aalstm(command, "m", *text).records] == LABELS[::-1]
    aalstm("predict", "m", "test.csv", "--out", "found.csv")
    assert aalstm("report", "found.csv").out.splitlines()[-1].split() == ["(all)", "30", "15", "15"]
    more = "train", "--from", "m", "--train", "test.csv", "--epochs", 1, "--overwrite", "--out"
    aalstm(*more, "more")
    assert load("more").network.config.format == "marker"
    assert "from save_pretrained" in aalstm(*more, "m", fails=True).err
    with pytest.raises(InputError, match="holds a model of aalstm train"):
        load("m").network.save_pretrained("more")


def test_trainer_resumes_from_its_checkpoint_which_load_opens_too(new, datasets):
    def trained(out, **options):
        torch.manual_seed(0)
        model = new(format="marker")
        model.gradient_checkpointing_enable()
        data = datasets.Dataset.from_list(ROWS).map(model.preprocess)  # which keeps `label`
        settings = {"save_strategy": "epoch", "use_cpu": True}
        arguments = TrainingArguments(out, num_train_epochs=2, learning_rate=0.01, **settings)
        Trainer(model, arguments, Collator(model.tokenizer), data).train(**options)
        return model.state_dict()

    whole = trained("whole")
    torch.testing.assert_close(trained("rest", resume_from_checkpoint="whole/checkpoint-1"), whole)
    torch.testing.assert_close(load("whole/checkpoint-2").network.state_dict(), whole)
    auto = AutoModelForSequenceClassification.from_pretrained("whole/checkpoint-2")
    torch.testing.assert_close(auto.state_dict(), whole)


def test_no_model_falls_back_to_the_first_token(new):
    batch = batch_of(model := new(pooling="pool"))
    del batch["pooling_mask"]
    with pytest.raises(TypeError, match="pooling_mask"):
        model(**batch)


def test_preprocessing_in_other_processes_and_for_categories(new, datasets):
    model, data = (
        new(format="marker"),
        datasets.Dataset.from_list(ROWS).class_encode_column("label"),
    )
    mapped = data.map(model.preprocess, batched=True, num_proc=2).with_format("torch")
    torch.testing.assert_close(Collator(model.tokenizer)(list(mapped)), batch_of(model))
    new(task="category").save_pretrained("m")
    model, row = load("m"), {"text": "grim", "aspect": "tea", "start": None, "end": None}
    torch.testing.assert_close(batch_of(model.network, [row]), model.batch(["grim"], ["tea"]))
    assert model.task == "category"


@pytest.mark.parametrize(
    ("labels", "label", "message"),
    [
        (LABELS, "meh", "a label is 'meh', and the model's labels are 'negative'"),
        (LABELS, -1, "a label is -1"),
        (LABELS, None, "a label is None"),
        ([1, 2, 3], 1, "may be a name or an index"),
    ],
)
def test_a_label_that_is_not_surely_one_of_the_models(new, labels, label, message):
    with pytest.raises(InputError, match=message):
        new(labels=labels).preprocess(ROWS[0] | {"label": label})


def test_what_cannot_be_made_or_opened(new, small_encoder):
    for options, message in [
        ({"labels": ["good", "Good"]}, "expected two or more that differ"),
        ({"format": "bert9"}, "format is 'bert9'"),
        ({"pooling": None}, "the pooling is None"),
        ({"dropout": 2}, "dropout is 2"),
        ({"max_length": "9"}, "max_length is '9'"),
        ({"task": "category", "format": "marker"}, "a category does not have"),
    ]:
        with pytest.raises(InputError, match=message):
            new(**options)
    for folder, message in (
        (small_encoder, "use from_encoder"),
        (reviews.FORMAT_1 / "ian", "use load"),
    ):
        with pytest.raises(InputError, match=message):
            AspectClassifier.from_pretrained(folder)


def test_a_saved_configuration_cannot_ask_for_a_kernel_from_the_hub(new, monkeypatch):
    for name in ("get_kernel", "get_kernel_hub", "_kernels_kernelize"):
        monkeypatch.setattr(hub_kernels, name, lambda *_, **__: 1 / 0, raising=False)
    new().save_pretrained("m")
    config, named = json.loads(Path("m/config.json").read_text()), "kernels-community/flash-attn2"
    config["attn_implementation"] = config["encoder_config"]["attn_implementation"] = named
    Path("m/config.json").write_text(json.dumps(config))
    for model in (load("m").network, AutoModelForSequenceClassification.from_pretrained("m")):
        assert model.encoder.config._attn_implementation == "sdpa"


@pytest.mark.parametrize("onnx", [False, True])
@pytest.mark.slow
def test_an_exported_model_agrees_at_other_sizes(new, onnx):
    if onnx and torch.__version__ < "2.8":
        pytest.skip("ONNX needs torch 2.8")
    model = new(format="aabert2")

    def inputs(*texts):
        return batch_of(model, [{"text": text, "aspect": "tea"} for text in texts])

    example = inputs("tea great", "and then tea grim")
    shapes = {key: {0: Dim.AUTO, 1: Dim.AUTO} for key in example}
    if onnx:
        options = {"dynamic_shapes": shapes, "dynamo": True, "verbose": False}
        exported = torch.onnx.export(model, (), kwargs=example, **options)
    else:
        exported = torch.export.export(
            model, (), example, dynamic_shapes=shapes, strict=False
        ).module()
    for batch in (inputs("tea"), inputs("tea", "soup awful " * 5 + "tea great", "view tea")):
        torch.testing.assert_close(exported(**batch)[0], model(**batch).logits, rtol=0, atol=1e-5)
