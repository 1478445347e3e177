import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.integrations import hub_kernels

from aalstm_absa import InputError, Model, encode, load
from aalstm_absa.app.data.files import read
from aalstm_absa.app.data.reading import Notes, ReadOptions
from aalstm_absa.app.models.recipes import RECIPES
from aalstm_absa.app.models.settings import DEFAULT_PARSER, Transformer

from . import reviews
from .conftest import same_weights

MODELS = [name for name, recipe in RECIPES.items() if isinstance(recipe.architecture, Transformer)]


@pytest.fixture
def train(aalstm, encoder, tmp_path):
    (tmp_path / "train.json").write_text(reviews.as_parsed(reviews.two_sided(8)))
    small = ["--train", "train.json", "--encoder", encoder, "--epochs", 1, "--device", "cpu"]
    return lambda model, *options, fails=False: aalstm(
        "train", "--model", model, *small, "--out", "model", *options, fails=fails
    )


def examples():
    return read(Path("train.json"), ReadOptions()).examples


@pytest.mark.parametrize("model", MODELS)
def test_a_model_trains_saves_and_predicts(train, small_encoder, model, monkeypatch):
    saved, write = [], Model.write
    monkeypatch.setattr(Model, "write", lambda *both: (saved.append(both[0]), write(*both)))
    train(model, "--encoder", small_encoder)
    loaded = load("model")
    features = [loaded.features(example) for example in examples()]
    together = torch.stack(loaded.probabilities(features))
    before = saved[0].probabilities([*map(saved[0].features, examples())])
    assert torch.equal(together, torch.stack(before))
    shortest = min(range(len(features)), key=lambda row: len(features[row]["input_ids"]))
    alone = loaded.probabilities([features[shortest]])[0]
    torch.testing.assert_close(alone, together[shortest], rtol=0, atol=1e-5)
    blind = model in ("bert0-cls", "bert0-pool", "cls-mlp")
    assert torch.allclose(together[0], together[1], rtol=0, atol=1e-7) == blind


@pytest.mark.slow
def test_fine_tuning_learns(train, aalstm, files, tmp_path):
    (tmp_path / "train.json").write_text(reviews.as_jsonl(reviews.two_sided(150)))
    train("meanpool-marker", "--epochs", 8, "--learning-rate", 1e-3, "--batch-size", 16)
    assert aalstm("evaluate", "model", "test.csv", "--json").records[0]["accuracy"] > 90


def test_a_folder_needs_neither_its_encoder_nor_the_hub(train, encoder, tmp_path):
    shutil.copytree(encoder, tmp_path / "copy")
    options = "--format", "prompt", "--pooling", "sep", "--head", "mlp", "--task", "category"
    train("bert0-cls", "--encoder", "copy", *options, "--precision", "bf16")
    shutil.rmtree(tmp_path / "copy")
    with pytest.warns(UserWarning, match="cut to the 128 tokens"):
        found = [load("model").predict("Far too dear. " * n, "price")[0] for n in (50, 500)]
    assert found[0]["probabilities"] == found[1]["probabilities"]
    kinds = {path.suffix for path in (tmp_path / "model").rglob("*") if path.is_file()}
    assert kinds - {""} == {".json", ".safetensors"}


@pytest.mark.slow
def test_a_stopped_run_resumes(train, tmp_path, monkeypatch):
    options = "meanpool-marker", "--epochs", 2, "--batch-size", 4, "--learning-rate", 1e-3
    train(*options, "--out", "whole")
    with monkeypatch.context() as patch:
        patch.setattr("aalstm_absa.app.training.progress.Progress.end_epoch", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(*options)
    assert "resuming after epoch 1" in train(*options).err
    assert same_weights(tmp_path / "whole", tmp_path / "model")
    losses = [
        [epoch["loss"] for epoch in load(folder).description.training["history"]]
        for folder in ("whole", "model")
    ]
    assert losses[0] == losses[1]


@pytest.mark.parametrize(
    ("kind", "name"), [("roberta", "FacebookAI/roberta-base"), ("distilbert", reviews.TINY_ENCODER)]
)
@pytest.mark.slow
def test_encoders_without_segments(train, from_hub, tmp_path, kind, name):
    tokenizer = from_hub(AutoTokenizer, name)
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "vocab_size": len(tokenizer)}
    extra = {"type_vocab_size": 1} if kind == "roberta" else {}
    AutoModel.from_config(AutoConfig.for_model(kind, **sizes, **extra)).save_pretrained(kind)
    tokenizer.save_pretrained(kind)
    assert "needs segments" in train("aabert2-pool", "--encoder", kind, fails=True).err
    train("rgat-aabert3", "--encoder", kind, "--format", "marker")
    assert len(list(load("model").predictions(examples(), Notes()))) == 16


def test_albert_has_segments_although_its_tokenizer_does_not_say_so(train, encoder):
    tokenizer = AutoTokenizer.from_pretrained(
        encoder, model_input_names=["input_ids", "attention_mask"]
    )
    sizes = {
        "hidden_size": 8,
        "embedding_size": 8,
        "intermediate_size": 8,
        "num_attention_heads": 1,
    }
    AutoModel.from_config(
        AutoConfig.for_model("albert", vocab_size=len(tokenizer), **sizes)
    ).save_pretrained("albert")
    tokenizer.save_pretrained("albert")
    train("bert1-cls", "--encoder", "albert")
    assert load("model").inputs.features(examples()[0])["token_type_ids"][-1] == 1
    saved = AutoTokenizer.from_pretrained("albert")
    assert "token_type_ids" not in saved.model_input_names
    assert encode(saved, "good tea", "tea", "aabert2")["token_type_ids"] == [0, 0, 0, 1, 1]


@pytest.mark.slow
def test_roberta_has_two_positions_fewer_than_it_says(train, from_hub):
    tokenizer = from_hub(AutoTokenizer, "FacebookAI/roberta-base")
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "max_position_embeddings": 34}
    AutoModel.from_config(
        AutoConfig.for_model("roberta", vocab_size=len(tokenizer), **sizes)
    ).save_pretrained("short")
    tokenizer.save_pretrained("short")
    command = "aabert3-cls", "--encoder", "short", "--max-length"
    assert "takes 32 tokens at most" in train(*command, 33, fails=True).err
    train(*command, 32)
    with pytest.warns(UserWarning, match="cut to the 32 tokens"):
        assert load("model").predict("tea" + " great" * 99, "tea")[0]["label"]


def test_a_hub_model_without_safetensors_is_refused_before_it_is_asked_for(train, monkeypatch):
    asked = []
    monkeypatch.setattr("aalstm_absa.bert.pretrained.has_file", lambda *_: False)
    monkeypatch.setattr(AutoModel, "from_pretrained", lambda *given, **_: asked.append(given))
    assert "pickled weights are not loaded" in train("bert0-cls", fails=True).err
    assert not asked


def test_the_relational_heads_are_trained(train):
    train("rgat2-aabert3", "--learning-rate", 0, "--out", "before")
    train("rgat2-aabert3", "--learning-rate", 1e-3, "--weight-decay", 0)
    before, after = (load_file(f"{folder}/model.safetensors") for folder in ("before", "model"))
    heads = [name for name in after if name.startswith("scorers.")]
    assert len(heads) == 6 * 3
    assert not any(torch.equal(before[name], after[name]) for name in heads)


def test_a_word_is_its_first_subword(train, tmp_path):
    train("rgat-bert1")
    inputs = load("model").inputs
    example = reviews.Example("tiramisu tea , ok", "tea", (9, 12), "positive")
    (tmp_path / "train.json").write_text(reviews.as_parsed([example]))
    names = [None, "<none>", *inputs.relations]
    assert [names[id] for id in inputs.features(examples()[0])["relation_ids"]] == [
        *(None, "nsubj", None, None, None, "<none>", "amod", "<distance 2>", None, None, None)
    ]


def test_a_model_records_its_parser(train):
    train("rgat-bert1")
    assert json.loads(Path("model/model.json").read_text())["architecture"]["parser"] == "file"
    with pytest.raises(InputError, match="train with parser='en_core_web_sm'"):
        load("model").predict("tea great", "tea")
    missing = train("rgat-bert1", "--parser", "xx_absent", "--out", "other", fails=True)
    assert "python -m spacy download xx_absent" in missing.err


def test_spacy_parses_new_text(train):
    pytest.importorskip(DEFAULT_PARSER, reason="needs the spacy extra and en_core_web_sm")
    train("rgat2-aabert3", "--parser", DEFAULT_PARSER)
    classifier = load("model")
    assert classifier.description.architecture.parser == DEFAULT_PARSER
    tea, staff = classifier.predict("The tea is great, but the staff are rude.", ["tea", "staff"])
    assert tea["probabilities"] != staff["probabilities"]


def test_what_cannot_be_fine_tuned(train, encoder, tmp_path):
    shutil.copytree(encoder, tmp_path / "pickled")
    torch.save(load_file(encoder / "model.safetensors"), "pickled/pytorch_model.bin")
    Path("pickled/model.safetensors").unlink()
    for arguments, message in [
        (["bert0-cls", "--encoder", "pickled"], "model.safetensors"),
        (["bert0-cls", "--encoder", "./no/such/folder"], "could not load the encoder"),
        (["bert0-cls", "--max-length", 600], "512 tokens at most"),
        (["bert0-cls", "--vectors", "glove.txt"], "--vectors is for the LSTM models"),
        (["cls-mlp-marker", "--task", "category"], "a category does not have"),
    ]:
        assert message in train(*arguments, fails=True).err


@pytest.mark.parametrize("attention", [None, "flash_attention_2", "kernels-community/flash-attn2"])
def test_no_kernel_comes_from_the_hub(train, encoder, monkeypatch, attention):
    """Neither by transformers' default, nor because an encoder's configuration names one."""

    def refuse(*_, **__):
        raise AssertionError("transformers set out to use kernels from the Hub")

    def name_it(path):
        path.write_text(
            json.dumps(json.loads(path.read_text()) | {"attn_implementation": attention})
        )

    for name in ("get_kernel", "get_kernel_hub", "_kernels_kernelize"):
        monkeypatch.setattr(hub_kernels, name, refuse, raising=False)
    name_it(Path(shutil.copytree(encoder, "named"), "config.json"))
    train("bert0-cls", "--encoder", "named")
    name_it(Path("model/encoder/config.json"))
    description = json.loads(Path("model/model.json").read_text())
    Path("model/model.json").write_text(json.dumps(description | {"checksums": None}))
    assert load("model").network.encoder.config._attn_implementation == "sdpa"
