"""One training run, from files to a model folder."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from filelock import FileLock, Timeout
from rich import progress

from aalstm_cuda import AALSTM

from .. import folder, terminal
from ..data.example import Example
from ..data.files import Dataset, read
from ..data.opinions import TAGS
from ..data.reading import ReadOptions
from ..errors import InputError, quote_all
from ..evaluation import encoded, evaluate, usable
from ..formats.inputs import Inputs
from ..model import Description, Model
from ..models import with_words
from ..settings import EXTRA_WORDS, Backend, Protocol, Recipe, Recurrent, needs_span
from .batches import split_by_sentence
from .checkpoint import Checkpoint
from .loop import Loop, best_epoch

MOST_LABELS = 1000

SELECTION_NAMES = {
    "dev": "the dev set",
    "test": "the TEST set (the paper's protocol, so test scores are optimistic)",
}


@dataclass(frozen=True)
class Job:
    model: str
    recipe: Recipe
    out: Path
    train: Path
    dev: Path | None = None
    test: Path | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    vectors: Path | None = None
    extra_words: int = EXTRA_WORDS
    device: str = "auto"
    backend: Backend = "auto"
    overwrite: bool = False


def train(job: Job) -> Model[Any] | None:
    """Trains, or resumes, and saves. Under torchrun, only the first process has a result."""
    _check(job)
    accelerator = _accelerator(job)
    is_main, protocol = accelerator.is_main_process, job.recipe.protocol
    say = terminal.say if is_main else lambda _: None
    data = _datasets(job, say)
    model = _new_model(job, data)
    parts = {name: encoded(model, part) for name, part in data.items()}
    for path, notes in {part.path: part.notes for part in data.values()}.items():
        for note in notes:
            say(f"{path}: {note}")
    state = Checkpoint(_fingerprint(model, protocol, parts, accelerator.num_processes))
    path = job.out / folder.CHECKPOINT_FILE

    with _claim(job) if is_main else nullcontext():
        if state.restore(path):
            say(f"resuming after epoch {len(state.history)}")
        elif path.exists() and not job.overwrite:
            cause = "holds an unfinished run with other settings or data"
            raise InputError(f"{job.out}: {cause}; repeat its command, or pass --overwrite")
        accelerator.wait_for_everyone()
        say(f"choosing the epoch by {protocol.criterion} on {SELECTION_NAMES[protocol.select]}")

        def track(batches: list[list[int]], epoch: int) -> Iterator[list[int]]:
            console = terminal.console(stderr=True)
            shown, title = is_main and console.is_terminal, f"epoch {epoch}/{protocol.epochs}"
            options: dict[str, Any] = {"console": console, "transient": True}
            yield from progress.track(batches, title, **options) if shown else batches

        loop = Loop(model, protocol, accelerator)
        for _ in loop.epochs(parts["train"], parts[protocol.select], state, track):
            if is_main:
                state.write(path)
            say(_epoch_line(state.history, protocol))
        accelerator.end_training()
        if not is_main:
            return None
        record = _record(model, protocol, state, data)
        model.description = replace(model.description, training=record)
        folder.save(model, job.out)
        path.unlink()
    return model


def _check(job: Job) -> None:
    architecture, is_recurrent = (
        job.recipe.architecture,
        isinstance(job.recipe.architecture, Recurrent),
    )
    if job.reading.task == "category" and needs_span(architecture):
        raise InputError(f"{job.model} needs the aspect's span, which a category does not have")
    if job.recipe.protocol.select == "test" and not job.test:
        raise InputError("--select test needs --test")
    if job.vectors and not is_recurrent:
        raise InputError(f"--vectors is for the LSTM models; {job.model} takes --encoder")
    _check_vacant(job)


def _check_vacant(job: Job) -> None:
    if job.out.exists() and not job.out.is_dir():
        raise InputError(f"{job.out}: is a file, expected a folder")
    # A run that was stopped while saving leaves weights without a description, and a checkpoint.
    stopped = (job.out / folder.CHECKPOINT_FILE).exists()
    files = [folder.DESCRIPTION_FILE] + ([] if stopped else folder.OTHER_FILES)
    if not job.overwrite and (found := [file for file in files if (job.out / file).exists()]):
        cause = f"already holds a model ({found[0]})"
        raise InputError(f"{job.out}: {cause}; choose another --out, or pass --overwrite")


@contextmanager
def _claim(job: Job) -> Iterator[None]:
    """The system frees the lock of a process that dies."""
    job.out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(job.out / ".lock", blocking=False).acquire()
    except Timeout:
        raise InputError(f"{job.out}: another run is training there") from None
    with lock:
        _check_vacant(job)  # one may have finished while the data was being read
        yield


def _accelerator(job: Job) -> Accelerator:
    on_cpu, precision = (
        folder.checked_device(job.device).type == "cpu",
        job.recipe.protocol.precision,
    )
    if on_cpu and precision == "fp16":
        raise InputError("--precision fp16 needs a GPU; on a CPU use bf16")
    # An encoder may have parts that the head does not read, such as BERT's pooler.
    partly_used = not isinstance(job.recipe.architecture, Recurrent)
    return Accelerator(
        cpu=on_cpu,
        mixed_precision="no" if precision == "fp32" else precision,
        kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=partly_used)],
    )


def _datasets(job: Job, say: Callable[[str], None]) -> dict[str, Dataset]:
    data = {}
    for name, path in (("train", job.train), ("dev", job.dev), ("test", job.test)):
        if path:
            data[name] = usable(read(path, job.reading), job.recipe.architecture)
            say(f"{path}: {len(data[name].examples):,} examples ({_contents(data[name], job)})")
    if job.recipe.protocol.select == "dev" and not job.dev:
        data["train"], data["dev"] = split_by_sentence(data["train"], job.recipe.protocol.seed)
        say(f"holding out {len(data['dev'].examples):,} examples, by sentence, as the dev set")
    return data


def _contents(data: Dataset, job: Job) -> str:
    if job.reading.task == "opinion":
        return f"{sum(len(example.opinions or ()) for example in data.examples):,} opinions"
    counts = Counter(example.label for example in data.examples)
    listed = ", ".join(f"{count:,} {label}" for label, count in counts.most_common(12))
    return listed + ", ..." * (len(counts) > 12)


def _labels(job: Job, examples: list[Example]) -> list[str]:
    if job.reading.task == "opinion":
        if not any(example.opinions for example in examples):
            raise InputError(f"{job.train}: no aspect has an opinion in its text")
        return TAGS
    labels = sorted({example.label or "" for example in examples})
    if not 2 <= len(labels) <= MOST_LABELS:
        cause = f"has {len(labels):,} different labels ({quote_all(labels, 4)})"
        raise InputError(f"{job.train}: {cause}, expected 2 to {MOST_LABELS:,}")
    return labels


def _new_model(job: Job, data: dict[str, Dataset]) -> Model[Any]:
    architecture, task, examples = job.recipe.architecture, job.reading.task, data["train"].examples
    # The whole training file, of which the dev set may be a part.
    known = [e for part in data.values() if part.path == job.train for e in part.examples]
    labels = _labels(job, known)

    torch.manual_seed(job.recipe.protocol.seed)
    inputs: Inputs
    network: torch.nn.Module
    if isinstance(architecture, Recurrent):
        everything = [example for part in data.values() for example in part.examples]
        categories = [example.aspect for example in known if task == "category"]
        architecture, inputs, network = with_words.create(
            architecture,
            len(labels),
            categories,
            examples,
            everything,
            job.vectors,
            job.extra_words,
        )
    else:
        from ..models import with_encoder  # transformers takes seconds to import

        architecture, inputs, network = with_encoder.create(architecture, len(labels), examples)
    for module in network.modules():
        if isinstance(module, AALSTM):
            module.backend = job.backend
    description = Description(folder.FORMAT_VERSION, job.model, task, labels, architecture)
    return folder.assemble(description, inputs, network)


def _fingerprint(model: Model[Any], *settings: object) -> str:
    digest = hashlib.sha256(repr((model.description, settings)).encode())
    # Pretrained vectors, and the biases that tell one encoder from another. A newly drawn matrix
    # may differ in its last bits on the machine that resumes.
    for weight in model.network.parameters():
        if not weight.requires_grad or weight.dim() == 1:
            digest.update(weight.detach().contiguous().numpy().data)
    return digest.hexdigest()


def _epoch_line(history: list[dict[str, float]], protocol: Protocol) -> str:
    last, best = history[-1], " *" if best_epoch(history, protocol) == len(history) else ""
    scores = f"{protocol.select} {terminal.score_line(last)}"
    return f"epoch {len(history)}: loss {last['loss']:.4f}, {scores}, {last['seconds']:.1f} s{best}"


def _record(
    model: Model[Any], protocol: Protocol, state: Checkpoint, data: dict[str, Dataset]
) -> dict[str, Any]:
    best = best_epoch(state.history, protocol)
    record = {"protocol": asdict(protocol), "best_epoch": best, "history": state.history}
    if "test" in data:
        known = protocol.select == "test" and protocol.precision == "fp32"
        scores = state.history[best - 1] if known else evaluate(model, data["test"])
        record["test"] = {name: scores[name] for name in terminal.SCORE_NAMES if name in scores}
    return record
