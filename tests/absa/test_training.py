import inspect
import json
import os
import random
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

import aalstm_absa
from aalstm_absa import InputError, load
from aalstm_absa.app.data.files import read
from aalstm_absa.app.data.reading import ReadOptions
from aalstm_absa.app.models import saving
from aalstm_absa.app.models.finder import TermFinder
from aalstm_absa.app.models.recipes import RECIPES
from aalstm_absa.app.training import loop
from aalstm_absa.app.training.batches import shuffled_batches, split_by_sentence
from aalstm_absa.app.training.loop import rate_share

from ..helpers import native
from . import reviews
from .conftest import same_weights


def record(folder):
    return json.loads(Path(folder, "model.json").read_text())["training"]


def test_the_seed_decides_the_result(train, tmp_path):
    for out, seed in (("a", 1), ("b", 1), ("c", 2)):
        train("--out", out, "--seed", seed)
    assert same_weights(tmp_path / "a", tmp_path / "b")
    assert not same_weights(tmp_path / "a", tmp_path / "c")


def test_the_best_epoch_is_the_one_saved(train, aalstm):
    result = train("--test", "test.csv", "--select", "test", "--epochs", 6, "--learning-rate", 0.05)
    assert "TEST set (the paper's protocol" in result.out
    scores = [epoch["accuracy"] for epoch in record("model")["history"]]
    assert scores[-1] < max(scores), "the run must peak early for this test to mean anything"
    evaluated = json.loads(aalstm("evaluate", "model", "test.csv", "--json").out)
    assert evaluated["accuracy"] == max(scores) == record("model")["test"]["accuracy"]


def test_the_dev_set_shares_no_sentence_with_training(files, tmp_path):
    data = read(tmp_path / "train.csv", ReadOptions())
    train, dev = (part.examples for part in split_by_sentence(data, seed=0))
    assert dev
    assert len(train) + len(dev) == len(data.examples)
    assert not {example.text for example in train} & {example.text for example in dev}


def test_buckets_hold_every_example_once_and_little_padding():
    generator = random.Random(0)
    lengths = [generator.randrange(5, 80) for _ in range(1000)]
    batches = shuffled_batches(lengths, 16, True, generator)
    assert sorted(index for batch in batches for index in batch) == list(range(1000))
    assert sum(len(b) * max(lengths[i] for i in b) for b in batches) < 1.1 * sum(lengths)


def test_the_linear_schedule():
    protocol = replace(RECIPES["aalstm"].protocol, schedule="linear")
    shares = [rate_share(protocol, step, 100) for step in range(100)]
    assert shares[:5] == pytest.approx([0.2, 0.4, 0.6, 0.8, 1])
    assert shares[4:] == sorted(shares[4:], reverse=True)
    assert 0 < shares[-1] < 0.02


class Killed(BaseException):
    pass


def test_a_run_stopped_at_any_write_resumes_to_the_same_result(train, tmp_path, monkeypatch):
    options, rename, left = ["--epochs", 3, "--schedule", "linear"], Path.replace, None

    def dying(source, destination):
        nonlocal left
        if left == 0:
            left = None
            raise Killed
        left = left and left - 1
        return rename(source, destination)

    monkeypatch.setattr(Path, "replace", dying)
    train(*options)
    for renames in range(6):  # three checkpoints, the vocabulary, the weights, the description
        out, left = tmp_path / str(renames), renames
        with pytest.raises(Killed):
            train(*options, "--out", out)
        with pytest.raises(InputError):
            load(out)
        resumed = train(*options, "--out", out)
        assert (f"resuming after epoch {min(renames, 3)}" in resumed.err) == (renames > 0)
        assert same_weights(out, tmp_path / "model")
        assert not (out / "checkpoint.safetensors").exists()


@pytest.mark.slow
def test_a_model_that_replaces_its_own_base_survives_a_kill_at_any_write(
    train, aalstm, tmp_path, monkeypatch
):
    train("--epochs", 1, "--find-aspects")
    old, rename, left = load("model").predict("tea great", "tea"), Path.replace, None

    def dying(source, destination):
        nonlocal left
        if (left := None if left is None else left - 1) == -1:
            raise Killed
        return rename(source, destination)

    def fine_tune(out):
        options = "--train", "train.csv", "--epochs", 1, "--device", "cpu", "--overwrite"
        aalstm("train", *options, "--from", out, "--out", out)

    monkeypatch.setattr(Path, "replace", dying)
    fine_tune(whole := shutil.copytree("model", tmp_path / "whole"))
    for renames in range(7):  # a checkpoint, and three files each of the finder and the model
        out, left = shutil.copytree("model", tmp_path / str(renames)), renames
        with pytest.raises(Killed):
            fine_tune(out)
        assert load(out).predict("tea great", "tea") == old
        fine_tune(out)
        assert same_weights(out, whole)
        assert sorted(os.listdir(out)) == sorted(os.listdir(whole))


@pytest.mark.parametrize("fine_tunes", [False, True])
@pytest.mark.parametrize("left", ["everything", "the checkpoint"])
def test_a_run_killed_after_saving_its_model_gives_that_model_when_repeated(
    aalstm, files, tmp_path, monkeypatch, fine_tunes, left
):
    def run(out, *more, fails=False):
        start = ["--from", out, "--overwrite"] if fine_tunes else ["--hidden-size", 4]
        options = "--train", "test.csv", "--epochs", 1, "--find-aspects", "--device", "cpu"
        return aalstm("train", *options, *start, "--out", out, *more, fails=fails)

    def dying(folder):
        if left == "the checkpoint":
            shutil.rmtree(folder / ".aalstm-previous", ignore_errors=True)
            (folder / "finder-checkpoint.safetensors").unlink()
        raise Killed

    for out in ("whole", "killed") * fine_tunes:
        shutil.copytree(reviews.FORMAT_1 / "ian", out)
    run("whole")
    with monkeypatch.context() as patch:
        patch.setattr(saving, "finish", dying)
        for out in ("killed", shutil.copytree("whole", "other") if fine_tunes else "other"):
            with pytest.raises(Killed):
                run(out)
    assert "had saved its model" in run("killed").err
    assert same_weights(tmp_path / "killed", tmp_path / "whole")
    assert same_weights(tmp_path / "killed/finder", tmp_path / "whole/finder")
    assert sorted(os.listdir("killed")) == sorted(os.listdir("whole"))
    # Another command is not taken for that run, and nor is the same one after it has ended.
    for result in (
        run("other", "--seed", 1, fails=not fine_tunes),
        run("killed", fails=not fine_tunes),
    ):
        assert ("epoch 1: loss" if fine_tunes else "already holds a model") in result.err


def test_overwriting_leaves_nothing_of_the_old_data(train, stopped, tmp_path):
    def holding(word):
        files = (path for path in (tmp_path / "model").rglob("*") if path.is_file())
        return sorted(path.name for path in files if word in path.read_bytes())

    cleaned = Path("train.csv").read_text()
    Path("train.csv").write_text(cleaned.replace("grim", "jane"))
    shutil.copytree(reviews.FORMAT_1 / "rgat-bert1", "model")  # a model with other files
    options = "--epochs", 1, "--find-aspects", "--overwrite"
    train(*options)
    stopped(*options, "--seed", 1)
    assert holding(b"jane") == ["vocabulary.json"] * 2
    Path("train.csv").write_text(cleaned)
    train("--overwrite", "--epochs", 1)
    assert holding(b"jane") == []
    assert set(os.listdir("model")) - {".lock"} == {
        "model.json",
        "model.safetensors",
        "vocabulary.json",
    }


def test_a_finder_trains_on_the_sentences_that_it_is_given_in_prediction(train, monkeypatch):
    text, texts = "good soup\nrude staff :) Cold tea", []
    Path("train.csv").write_text(
        "\n".join(
            json.dumps({"text": text, "aspect": aspect, "label": label})
            for aspect, label in (("soup", "positive"), ("staff", "negative"))
        )
    )
    real = TermFinder.features
    monkeypatch.setattr(
        TermFinder, "features", lambda self, e, *rest: texts.append(e.text) or real(self, e, *rest)
    )
    train("--dev", "train.csv", "--find-aspects", "--epochs", 1)
    load("model").analyze([text])
    assert texts == ["good soup", "rude staff :)", "Cold tea"] * 3  # training, dev and prediction


def test_zero_label_reaches_training_and_evaluation(aalstm):
    Path("a.seg").write_text("$T$ great\ntea\n1\n$T$ grim\nsoup\n0\n")
    options = "--dev", "a.seg", "--hidden-size", 2, "--epochs", 1, "--out", "m"
    aalstm("train", "--train", "a.seg", *options, "--zero-label", "negative")
    (scores,) = aalstm("evaluate", "m", "a.seg", "--zero-label", "negative", "--json").records
    assert list(scores["classes"]) == ["negative", "positive"]


def test_help_shows_the_keywords_of_train():
    named = {"dev", "test", "vectors", "extra_words", "device", "backend", "overwrite"}
    assert named <= inspect.signature(aalstm_absa.train).parameters.keys()


@pytest.mark.parametrize("f1", [0.0, 9.0, 30.0])
def test_a_finder_that_finds_next_to_nothing_gets_a_warning(train, monkeypatch, f1):
    def scored(*arguments, real=loop.headline):
        scores = real(*arguments)
        return scores | {"f1": f1} if "f1" in scores else scores

    monkeypatch.setattr(loop, "headline", scored)
    assert (f"warning, the finder's F1 is {f1}" in train("--find-aspects").err) == (f1 < 10)


@pytest.fixture
def stopped(train, monkeypatch):
    def run(*options):
        with monkeypatch.context() as patch:
            patch.setattr(
                "aalstm_absa.app.models.saving.replace_model",
                lambda *_: (_ for _ in ()).throw(Killed),
            )
            with pytest.raises(Killed):
                train(*options)

    return run


def test_nothing_is_overwritten_unasked(train, stopped, tmp_path):
    train()
    (tmp_path / "model/notes.txt").write_text("mine")
    before = load("model").predict("tea great", "tea")
    assert "already holds a model" in train("--seed", 1, fails=True).err
    stopped("--seed", 1, "--overwrite")
    assert load("model").predict("tea great", "tea") == before
    assert "resuming" in train("--seed", 1, "--overwrite").err
    assert load("model").predict("tea great", "tea") != before
    assert (tmp_path / "model/notes.txt").read_text() == "mine"


def test_another_runs_checkpoint_is_not_resumed(train, stopped, tmp_path):
    stopped()
    assert "other settings or data" in train("--seed", 1, fails=True).err
    (tmp_path / "vectors.txt").write_text(reviews.as_glove(reviews.WORDS[::-1]))
    assert "other settings or data" in train(fails=True).err


def test_the_weights_are_as_readable_as_the_rest(train, tmp_path):
    train()
    assert len({path.stat().st_mode for path in (tmp_path / "model").glob("[mv]*")}) == 1


def test_two_runs_cannot_share_a_folder(train, tmp_path):
    with FileLock(tmp_path / "model/.lock"):
        assert "another run is training there" in train(fails=True).err


def test_mixed_precision(train):
    train()
    train("--precision", "bf16", "--out", "mixed")
    full, mixed = (record(folder)["history"][-1]["loss"] for folder in ("model", "mixed"))
    assert mixed != full
    assert mixed == pytest.approx(full, rel=0.02)
    assert {w.dtype for w in load_file("mixed/model.safetensors").values()} == {torch.float32}


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_model_trained_on_a_gpu_predicts_the_same_on_a_cpu(train, precision):
    train("--model", "ram-aa", "--device", "cuda", "--precision", precision)
    there, here = (load("model", d).predict("tea great", "tea")[0] for d in ("cuda", "cpu"))
    assert there["probabilities"] == pytest.approx(here["probabilities"], abs=1e-4)


@pytest.mark.slow
def test_two_processes_train_as_one_does(train, tmp_path):
    # 33 examples, so the last batch leaves the second process with none.
    (tmp_path / "train.csv").write_text(reviews.as_csv(reviews.two_sided(20)[:33]))
    options = ["--model", "ian-aa", "--dropout", 0, "--dev", "test.csv", "--epochs", 2]
    train(*options)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    files = ["--train", "train.csv", "--vectors", "vectors.txt", "--out", "two"]
    command = [*launch, "--local-addr=127.0.0.1", "-m", "aalstm_absa", "train", *files, *options]
    output = native.run([*command, "--hidden-size", 16, "--device", "cpu"], cwd=tmp_path).stdout
    assert output.count("saved two") == 1
    one, two = (load_file(f"{folder}/model.safetensors") for folder in ("model", "two"))
    torch.testing.assert_close(one, two, rtol=0, atol=1e-5)
    for alone, shared in zip(record("model")["history"], record("two")["history"], strict=True):
        assert shared["loss"] == pytest.approx(alone["loss"], rel=1e-5)
        assert shared["accuracy"] == alone["accuracy"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "gru"], "no model is named 'gru' for --task term; there are lstm, aalstm"),
        (["--model", "ram", "--task", "category"], "a category does not have"),
        (["--select", "test"], "--select test needs --test"),
        (["--format", "marker"], "--format does not apply to the model aalstm"),
        (["--precision", "fp16"], "fp16 needs a GPU"),
        (["--learning-rate", "inf"], "not a finite number"),
        (["--learning-rate", "1e38"], "the loss became"),
        (
            ["--test", "other.csv"],
            "has the label 'meh', and the model's are 'negative', 'positive'",
        ),
        (["--out", "test.csv"], "is a file"),
    ],
)
def test_what_cannot_be_trained(train, tmp_path, options, message):
    (tmp_path / "other.csv").write_text("text,aspect,label\ntea,tea,meh\n")
    assert message in train(*options, fails=True).err
    assert not (tmp_path / "model/model.json").exists()


def test_one_label_is_too_few(train, tmp_path):
    (tmp_path / "train.csv").write_text("text,aspect,label\ntea,tea,meh\n")
    assert "has 1 different labels" in train("--dev", "train.csv", fails=True).err
    assert not (tmp_path / "model/model.json").exists()
