import json
import os
from dataclasses import dataclass

import pytest
import torch
from accelerate.state import AcceleratorState

from aalstm_absa.app import cli
from aalstm_absa.app.data.files import read
from aalstm_absa.app.data.reading import ReadOptions

from . import reviews


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.split("\n") if line]


@pytest.fixture
def aalstm(capsys, tmp_path, monkeypatch):
    """Runs the command in this process, in the test's folder. Any traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        AcceleratorState._reset_state(True)  # it allows one precision for each process
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.run([str(argument) for argument in arguments])
        result = Result(stop.value.code or 0, *capsys.readouterr())
        assert bool(result.code) == fails, result.err
        return result

    return run


@pytest.fixture
def files(tmp_path):
    """train.csv, test.csv and vectors.txt, in the test's folder."""
    (tmp_path / "train.csv").write_text(reviews.as_csv(reviews.two_sided(40)))
    (tmp_path / "test.csv").write_text(reviews.as_csv(reviews.two_sided(15, seed=1)))
    (tmp_path / "vectors.txt").write_text(reviews.as_glove([*reviews.WORDS, "splendid"]))


@pytest.fixture
def train(aalstm, files):
    """`aalstm train` of a small LSTM model. Later options override earlier ones."""
    small = ["--train", "train.csv", "--vectors", "vectors.txt", "--hidden-size", 16, "--epochs", 2]
    return lambda *options, fails=False: aalstm(
        "train", *small, "--out", "model", "--device", "cpu", *options, fails=fails
    )


@pytest.fixture(scope="session")
def from_hub():
    """Calls a `from_pretrained`. Outside CI, a model that cannot be downloaded skips the test."""

    def load(loader, name):
        try:
            return loader.from_pretrained(name)
        except OSError as error:
            if os.environ.get("CI"):
                raise
            pytest.skip(f"{name} could not be downloaded: {str(error)[:100]}")

    return load


@pytest.fixture(scope="session")
def encoder(from_hub, tmp_path_factory):
    """The tiny BERT in a folder, which spares each test a trip to the hub."""
    from transformers import AutoModel, AutoTokenizer

    folder = tmp_path_factory.mktemp("encoder")
    for loader in (AutoTokenizer, AutoModel):
        from_hub(loader, reviews.TINY_ENCODER).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def small_encoder(tmp_path_factory):
    """A BERT with random weights and no dropout, whose masks would differ between devices."""
    from transformers import AutoTokenizer, BertConfig, BertModel

    folder = tmp_path_factory.mktemp("encoder")
    tokenizer = AutoTokenizer.from_pretrained(reviews.FORMAT_1 / "meanpool/encoder")
    tokenizer.model_max_length = 32
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(tokenizer), num_hidden_layers=1, **sizes, **rates)
    config.initializer_range = 0.3
    BertModel(config).save_pretrained(folder)
    return folder


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    """Hugging Face's package, with its cache in the test's folder."""
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return datasets


@pytest.fixture
def parse(tmp_path):
    def parse(content, **options):
        (tmp_path / "file").write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / "file", ReadOptions(**options), as_written=True)

    return parse


def same_weights(first, second):
    from safetensors.torch import load_file

    one, other = (load_file(folder / "model.safetensors") for folder in (first, second))
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)
