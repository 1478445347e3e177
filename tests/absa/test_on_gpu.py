"""Each family of model does on a GPU what it does on the CPU. These tests need no network."""

from pathlib import Path

import pytest
import torch
from accelerate.state import AcceleratorState
from transformers.integrations import hub_kernels

import aalstm_absa
from aalstm_absa import InputError, load
from aalstm_absa.app.data.files import read
from aalstm_absa.app.data.reading import ReadOptions
from aalstm_absa.app.explain.explanation import explain
from aalstm_absa.app.models.families import FAMILIES
from aalstm_absa.app.models.recipes import recipe_named
from aalstm_absa.app.models.settings import Recurrent
from aalstm_absa.nn import ATAE, IAN, RAM, LastState
from examples import hf_trainer

from . import reviews
from .test_nn import padded_batch

pytestmark = pytest.mark.gpu

# Each model with its task, and whether a finder is trained beside it.
MODELS = [
    *((name, "term", False) for name in ("atae-aa", "ian-aa", "ram-aa", "memnet", "aoa-aa")),
    *((name, "term", False) for name in ("asgcn-aa", "ascnn-aa", "asgcn-bert", "ascnn-bert")),
    *((name, "term", False) for name in ("rgat-aabert2", "aen-bert", "lcf-bert")),
    *((name, "opinion", False) for name in ("aalstm", "iog-aa", "meanpool-concat-marker")),
    *((name, task, True) for name in ("aalstm", "aabert3-pool") for task in ("term", "category")),
]


@pytest.fixture(autouse=True)
def _no_hub_kernels(monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("transformers set out to use kernels from the Hub")

    monkeypatch.setattr(hub_kernels, "_kernels_kernelize", refuse, raising=False)


@pytest.fixture
def encoder(small_encoder):
    return small_encoder


@pytest.fixture
def train(files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = reviews.two_sided(4)
    Path("term").write_text(reviews.as_parsed(examples))
    Path("category").write_text(reviews.as_jsonl(examples))
    Path("opinion").write_text(reviews.as_towe(reviews.with_opinions(examples)))

    def run(device, model="aalstm", task="term", encoder=None, is_first=True, **options):
        if is_first:  # of its process, as far as accelerate can tell
            AcceleratorState._reset_state(True)
        if isinstance(recipe_named(model, task).architecture, Recurrent):
            options |= {"vectors": "vectors.txt", "hidden_size": 8}
        else:
            options |= {"encoder": str(encoder)}
        options |= {"epochs": 1, "batch_size": 4, "dropout": 0, "learning_rate": 0.01}
        out = device.replace(":", "")
        return aalstm_absa.train(
            task, out, model=model, task=task, dev=task, device=device, **options
        )

    yield run
    AcceleratorState._reset_state(True)


def leaves(value):
    """All that a nest of dicts and lists holds, in order."""
    if not isinstance(value, dict | list | tuple):
        return [value]
    parts = value.values() if isinstance(value, dict) else value
    return [leaf for part in parts for leaf in leaves(part)]


def losses(model):
    return [
        each.description.training["history"][0]["loss"] for each in (model, model.finder) if each
    ]


def device_of(model):
    (device,) = {str(parameter.device) for parameter in model.network.parameters()}
    return device


def test_every_network_is_among_them():
    found = set()
    for name, task, finds in MODELS:
        architecture = recipe_named(name, task).architecture
        for family in [architecture.family, *[f"{task}-finder"] * finds]:
            traits = FAMILIES[family]
            found.add((family, traits[not isinstance(architecture, Recurrent)]))
    assert found == {(name, each) for name in FAMILIES for each in FAMILIES[name][:2] if each}


@pytest.mark.parametrize(("name", "task", "finds"), MODELS)
def test_a_model_trains_predicts_and_explains_as_on_the_cpu(train, encoder, name, task, finds):
    there, here = (train(d, name, task, encoder, find_aspects=finds) for d in ("cuda", "cpu"))
    assert (device_of(there), device_of(here)) == ("cuda:0", "cpu")
    assert losses(there) == pytest.approx(losses(here), rel=1e-4)

    example = read(Path(task), ReadOptions(task)).examples[0]

    def answers(device):
        model = load("cuda", device)
        assert device_of(model) == device
        found = model.analyze([example.text] if finds else task)
        return leaves([found, explain(model, example)])

    assert answers("cuda:0") == pytest.approx(answers("cpu"), abs=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", ["ram-aa", "aabert3-pool"])
def test_mixed_precision_trains_to_about_the_same_loss(train, encoder, name, precision):
    mixed = train("cuda", name, encoder=encoder, precision=precision)
    assert {parameter.dtype for parameter in mixed.network.parameters()} == {torch.float32}
    assert losses(mixed) == pytest.approx(losses(train("cpu", name, encoder=encoder)), rel=0.02)


def test_training_is_on_the_card_that_was_named(train):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    assert device_of(train("cuda:1")) == "cuda:1"
    assert torch.cuda.current_device() == 0
    assert device_of(train("cuda:0", is_first=False)) == "cuda:0"


def test_a_device_that_accelerate_will_not_use_is_refused(train):
    train("cpu")
    with pytest.raises(InputError, match="accelerate would train on cpu, not cuda"):
        train("cuda", is_first=False)


@pytest.mark.parametrize("aware", [True, False])
@pytest.mark.parametrize("kind", [LastState, ATAE, IAN, RAM])
def test_a_training_step_never_makes_the_host_wait(kind, aware):
    model = kind(torch.randn(20, 8), 3, 8, aspect_aware=aware).cuda()
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], fused=True)
    inputs, labels = [each.cuda() for each in padded_batch(3, 4, 2)], torch.arange(3).cuda()

    def step():
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(model(*inputs), labels)).backward()
        optimizer.step()
        return loss

    step()  # a kernel's first use is checked, which waits
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = step()
        with pytest.raises(RuntimeError, match="synchronizing"):
            labels[labels > 0]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_the_trainer_example(encoder, tmp_path, monkeypatch, datasets):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # or it would use DataParallel
    (rows := tmp_path / "rows.jsonl").write_text(reviews.as_jsonl(reviews.two_sided(4)))
    AcceleratorState._reset_state(True)
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    scores = hf_trainer.main([str(rows), str(rows), f"--encoder={encoder}", f"--out={tmp_path}/m"])
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > before
    assert 0 < scores["eval_loss"] < 2
