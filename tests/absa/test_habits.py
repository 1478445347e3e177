"""What users expect of any Hugging Face classifier. BERT's own shows what the convention is."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from accelerate.state import AcceleratorState
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from torch import distributed
from transformers import (
    AutoConfig,
    AutoModelForSequenceClassification,
    BertForSequenceClassification,
    Trainer,
    TrainingArguments,
    pipeline,
)

from aalstm_absa import AspectClassifier, Collator, InputError, load

LABELS = ["negative", "positive"]
ROWS = [
    {"text": "soup great &amp; then tea awful", "aspect": "tea", "label": "negative"},
    {"text": "Fish cake lovely", "aspect": "fish cake", "label": "positive"},
    {"text": "tea grim then tea great", "aspect": "tea", "label": "negative"},
]


class Subject(NamedTuple):
    model: torch.nn.Module
    batch: dict
    head: str


@pytest.fixture
def new(small_encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    AcceleratorState._reset_state(True)
    return lambda **options: AspectClassifier.from_encoder(small_encoder, labels=LABELS, **options)


def batch_of(model):
    return Collator(model.tokenizer)(list(map(model.preprocess, ROWS)))


@pytest.fixture(params=["ours", "bert"])
def subject(request, new, small_encoder):
    """It is also saved, in the folder "saved"."""
    batch = batch_of(model := new(format="aabert2"))
    if request.param == "bert":
        model = BertForSequenceClassification.from_pretrained(small_encoder)
        del batch["pooling_mask"]
    model.save_pretrained("saved")
    return Subject(model, batch, "head" if request.param == "ours" else "classifier")


def edit_config(folder, change):
    config = json.loads((path := Path(folder, "config.json")).read_text())
    change(config)
    path.write_text(json.dumps(config))


def test_embeddings_stand_in_for_ids(subject):
    model, batch, _ = subject
    expected = model(**batch).logits
    embeds = model.get_input_embeddings()(batch.pop("input_ids")).detach().requires_grad_()
    positions = torch.arange(embeds.shape[1])[None]
    found = model(**batch, inputs_embeds=embeds, position_ids=positions)
    assert torch.equal(found.logits, expected)
    assert torch.autograd.grad(found.loss, embeds)[0].any()
    assert not torch.equal(
        model(**batch, inputs_embeds=embeds, position_ids=positions + 1).logits, expected
    )


def test_what_is_returned_is_chosen_in_the_call_or_in_the_configuration(subject):
    kind, batch = type(subject.model), subject.batch
    rows, tokens = batch["input_ids"].shape
    asked = {"output_attentions": True, "output_hidden_states": True, "return_dict": False}
    model = kind.from_pretrained("saved", attn_implementation="eager")
    configured = kind.from_pretrained("saved", attn_implementation="eager", **asked)
    assert list(plain := model(**batch)) == ["loss", "logits"]
    for loss, logits, states, attentions in (model(**batch, **asked), configured(**batch)):
        assert torch.equal(loss, plain.loss)
        assert torch.equal(logits, plain.logits)
        assert [each.shape for each in states] == [(rows, tokens, 8)] * 2
        assert [each.shape for each in attentions] == [(rows, 2, tokens, tokens)]
    assert list(configured(**batch, **{key: not on for key, on in asked.items()})) == list(plain)


def test_the_attention_is_the_one_that_is_asked_for(subject):
    for kind in (type(subject.model), AutoModelForSequenceClassification):
        model = kind.from_pretrained("saved", attn_implementation="eager")
        assert model.base_model.config._attn_implementation == "eager"
        model = kind.from_pretrained("saved")
        assert model.base_model.config._attn_implementation == "sdpa"
    model.set_attn_implementation("eager")
    assert len(model(**subject.batch, output_attentions=True).attentions) == 1


def test_it_opens_again_with_added_tokens(subject):
    model, batch, _ = subject
    size = model.config.vocab_size + 3
    model.resize_token_embeddings(size, mean_resizing=False)
    model.save_pretrained("more")
    batch["input_ids"][:, 1] = size - 1
    assert torch.equal(type(model).from_pretrained("more")(**batch).logits, model(**batch).logits)


def test_it_takes_a_new_number_of_labels(subject):
    options = {"num_labels": 5, "ignore_mismatched_sizes": True}
    model = type(subject.model).from_pretrained("saved", **options)
    assert model(**subject.batch).logits.shape == (3, 5)


def test_a_variant_is_saved_beside_the_weights(subject):
    model, batch, _ = subject
    expected = model(**batch).logits
    model.half().save_pretrained("saved", variant="half", max_shard_size="2KB")
    assert torch.equal(model.from_pretrained("saved", dtype="float32")(**batch).logits, expected)
    again = model.from_pretrained("saved", variant="half")
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_it_trains_under_ddp_with_gradient_checkpointing(subject):
    """`Trainer` then looks for no unused weights. DDP misses a gradient even in one process."""
    subject.model.train().gradient_checkpointing_enable()
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        parallel = torch.nn.parallel.DistributedDataParallel(subject.model)
        for _ in range(2):
            parallel(**subject.batch).loss.backward()
    finally:
        distributed.destroy_process_group()
    assert all(weight.grad is not None for weight in subject.model.parameters())


@pytest.mark.parametrize("targets", [["query", "value"], "all-linear"])
def test_lora_trains_and_saves_the_head(subject, targets):
    model, batch, head = subject
    tuned = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", target_modules=targets))
    before, optimizer = tuned(**batch).logits, torch.optim.Adam(tuned.parameters(), 0.1)
    tuned(**batch).loss.backward()
    optimizer.step()
    trained = [name for name, weight in tuned.named_parameters() if weight.grad is not None]
    assert {("lora" in name, f".{head}." in name) for name in trained} == {
        (True, False),
        (False, True),
    }
    after = tuned(**batch).logits
    assert not torch.allclose(after, before)
    tuned.save_pretrained("adapter")
    again = PeftModel.from_pretrained(type(model).from_pretrained("saved"), "adapter")
    torch.testing.assert_close(again(**batch).logits, after)
    again.merge_and_unload().save_pretrained("merged")
    torch.testing.assert_close(type(model).from_pretrained("merged")(**batch).logits, after)


# From here on, ours goes beyond the convention, or has no counterpart.


@pytest.mark.parametrize(("task_type", "format"), [("SEQ_CLS", "aabert2"), (None, "marker")])
def test_lora_under_trainer_and_then_the_command(new, aalstm, task_type, format):
    model = new(format=format, dropout=0)
    head = model.head[-1].weight.clone()
    tuned = get_peft_model(model, LoraConfig(task_type=task_type, target_modules=["query"]))
    settings = {"learning_rate": 0.05, "save_strategy": "no", "use_cpu": True}
    arguments = TrainingArguments("checkpoints", max_steps=20, **settings)
    Trainer(tuned, arguments, Collator(model.tokenizer), list(map(model.preprocess, ROWS))).train()
    logits = tuned.eval()(**(batch := batch_of(model))).logits
    assert torch.equal(logits.argmax(1), batch["labels"])

    tuned.save_pretrained("adapter")  # for a model with another head, and other markers
    again = PeftModel.from_pretrained(new(format=format), "adapter")
    torch.testing.assert_close(again(**batch).logits, logits)
    tuned.merge_and_unload().save_pretrained("merged")
    assert not torch.equal(load("merged").network.head[-1].weight, head)
    Path("rows.json").write_text(json.dumps(ROWS))
    found = aalstm("predict", "merged", "rows.json", "--json", "--device", "cpu").records
    shares = torch.tensor([list(row["probabilities"].values()) for row in found])
    torch.testing.assert_close(shares, logits.softmax(1))


@pytest.mark.parametrize("options", [{"format": "marker"}, {"task": "category", "pooling": "cls"}])
def test_the_pipeline_agrees_with_predict(new, options):
    model = new(**options)
    model.tokenizer.padding_side = "left"
    model.save_pretrained("saved")
    (loaded := load("saved")).save("folder")
    predictions = [loaded.predict(row["text"], row["aspect"])[0] for row in ROWS]
    expected = [
        {"label": each["label"], "score": pytest.approx(max(each["probabilities"].values()))}
        for each in predictions
    ]
    for source in ("saved", AspectClassifier.from_pretrained("folder")):
        classify = pipeline("aspect-classification", source, device="cpu")
        assert classify(ROWS[0] | {"label": "unknown"}) == expected[0]
        assert classify(ROWS) == classify(ROWS, batch_size=3) == expected
    assert len(classify(ROWS[0], top_k=None)) == 2
    with pytest.raises(InputError, match=r"expected .'text'"):
        classify("tea great")


def test_the_stock_pipeline_names_ours(new):
    new().save_pretrained("saved")
    classify = pipeline("text-classification", "saved", device="cpu")
    for given in ("tea great", {"text": "tea great", "text_pair": "tea"}):
        with pytest.raises(TypeError, match="aspect-classification"):
            classify(given)


@pytest.mark.parametrize("ordinal", [0, 1, 1.0, None, float("nan")])
def test_preprocess_takes_the_mention_that_the_command_takes(new, ordinal):
    model, row = new(format="marker"), ROWS[2] | {"ordinal": ordinal}
    model.save_pretrained("saved")
    (found,) = load("saved").analyze([row])
    assert found["start"] == (14 if ordinal == 1 else 0)
    assert model.preprocess(row) == model.preprocess(ROWS[2] | found | {"label": "negative"})
    for wrong, message in ((2, "has no mention 2 of 'tea'"), (0.5, "expected a whole number")):
        with pytest.raises(InputError, match=message):
            model.preprocess(row | {"ordinal": wrong})


def test_options_reach_a_folder_of_the_command(new):
    new().save_pretrained("saved")
    load("saved").save("folder")
    config = AutoConfig.from_pretrained("saved", dropout=0.0)
    for options in ({"config": config}, {"config": "zero"}, {"dropout": 0.0}):
        config.save_pretrained("zero")
        model = AspectClassifier.from_pretrained(
            "folder", **options, dtype=torch.float64, attn_implementation="eager"
        )
        assert (model.head[0].p, model.dtype) == (0, torch.float64)
        assert model.encoder.config._attn_implementation == "eager"


def test_a_save_replaces_one_of_the_other_kind(new):
    for options in ({}, {"max_shard_size": "2KB"}, {}):
        (model := new()).save_pretrained("saved", **options)
        again = AspectClassifier.from_pretrained("saved")
        assert torch.equal(again.head[-1].weight, model.head[-1].weight)
    assert [path.name for path in Path("saved").glob("model*")] == ["model.safetensors"]


def test_a_folder_that_was_saved_after_a_resize_with_the_encoders_old_size(new):
    size = (model := new()).encoder.config.vocab_size
    model.resize_token_embeddings(size + 1, mean_resizing=False)
    model.save_pretrained("saved")
    edit_config("saved", lambda config: config["encoder_config"].update(vocab_size=size))
    edit_config("saved", lambda config: config.update(vocab_size=size + 1))
    assert load("saved").network.get_input_embeddings().num_embeddings == size + 1


def test_a_configuration_that_asks_for_tuples_still_predicts(new):
    new().save_pretrained("saved")
    expected = load("saved").predict("tea great", "tea")
    edit_config("saved", lambda config: config["encoder_config"].update(return_dict=False))
    edit_config("saved", lambda config: config.update(return_dict=False))
    assert load("saved").predict("tea great", "tea") == expected


def without_the_head(folder):
    weights = load_file(path := folder / "model.safetensors")
    save_file({key: each.clone() for key, each in weights.items() if "head" not in key}, path)


def with_a_pickle(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "adapter_model.bin")


def as_a_pickle(folder):
    with_a_pickle(folder)
    (folder / "model.safetensors").unlink()


def as_a_pickled_shard(folder):
    names = dict.fromkeys(load_file(folder / "model.safetensors"), "adapter_model.bin")
    index = {"metadata": {}, "weight_map": names}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    as_a_pickle(folder)


def naming_a_pickle(folder):
    with_a_pickle(folder)
    edit_config(folder, lambda config: config.update(transformers_weights="adapter_model.bin"))


def with_a_pickled_adapter(folder):
    with_a_pickle(folder)
    LoraConfig(target_modules=["query"]).save_pretrained(folder)


def with_a_gap(folder):
    edit_config(folder, lambda config: config.update(id2label={"0": "a", "5": "b"}))


def against_its_checksum(folder):
    model = load(folder)
    shutil.rmtree(folder)
    model.save(folder)
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-40] + bytes(40))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (without_the_head, "do not agree on the weight head"),
        (as_a_pickle, "pickled weights are not loaded"),
        (as_a_pickled_shard, "only safetensors files are loaded"),
        (naming_a_pickle, "only safetensors files are loaded"),
        (with_a_pickled_adapter, "only safetensors files are loaded"),
        (with_a_gap, "expected the ids 0, 1"),
        (against_its_checksum, "does not match its checksum"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer.json: is missing"),
    ],
)
def test_every_way_to_open_a_folder_makes_the_same_checks(new, monkeypatch, damage, message):
    new().save_pretrained("saved")
    damage(Path("saved"))
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("a pickle was loaded"))
    ways = [load, AspectClassifier.from_pretrained]
    ways += [AutoModelForSequenceClassification.from_pretrained] * Path(
        "saved/config.json"
    ).exists()
    for way in ways:
        with pytest.raises(InputError, match=message):
            way("saved")
