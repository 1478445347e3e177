"""One training run, from files to a model folder."""

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from ...bert import DESCRIPTION_FILE
from ...errors import InputError
from ..evaluation import evaluate, finder_scores
from ..io import terminal
from ..models import folder, keys, saving
from ..models.description import CHECKPOINT_FILE, read_description
from ..models.model import Model
from ..models.settings import Recurrent
from .checkpoint import fingerprint_in
from .datasets import Sets, read_sets
from .job import Job
from .progress import Progress
from .stage import stages_of


def train(job: Job) -> Model[Any]:
    """Trains, or resumes, and saves. Under torchrun, only the first process saves."""
    # A model beside a checkpoint may be this run's own, which only its data can show.
    saving.check_vacant(job.out, job.overwrite or (job.out / CHECKPOINT_FILE).exists())
    device = folder.checked_device(job.device)
    # By itself, a process of accelerate's trains on the current card.
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        return _train(job, _accelerator(job, device))


def _train(job: Job, accelerator: Accelerator) -> Model[Any]:
    is_main = accelerator.is_main_process
    say, claim = Progress(job.recipe.protocol, is_main).say, saving.claim(job.out)
    sets = read_sets(job, say)
    if _is_saved(job, sets):
        say("this run had saved its model when it was stopped")
        accelerator.wait_for_everyone()
        accelerator.end_training()
        if is_main:
            with claim:
                saving.finish(job.out)
        return folder.load(job.out, accelerator.device)
    try:
        stages = stages_of(job, sets, accelerator)
    finally:  # a note on a mistyped label explains the error that it causes
        for data in {data.name: data for data in sets.values()}.values():
            for note in data.notes:
                say(f"{data.name}: {note}")

    with claim if is_main else nullcontext():
        saving.check_vacant(job.out, job.overwrite)  # one may have finished meanwhile
        for stage in stages:
            stage.restore()
        accelerator.wait_for_everyone()
        model = stages[0].run()
        if job.finder:
            say("training the finder")
        model.finder = stages[1].run() if job.finder else job.base and job.base.finder
        accelerator.end_training()
        if is_main:
            if "test" in sets:
                model.description.training["test"] = _test_scores(model, job, sets)
            model.description.training["run"] = _run_key(job, sets)
            saving.replace_model(job.out, model.write)
    return model


def _run_key(job: Job, sets: Sets) -> str:
    """Of the folder's checkpoint and of the command, without the weights that it starts from.

    With `--from m --out m`, those are gone once the model is saved.
    """
    rows = [
        ([(e.text, e.aspect, e.span, e.label, e.opinions) for e in data.examples], [*data.aspects])
        for data in sets.values()
    ]
    files = [file and Path(file).expanduser().resolve() for file in (job.vectors, job.start_from)]
    settings = job.model, job.recipe, job.finder and job.finder.protocol, job.extra_words
    checkpoint = fingerprint_in(job.out / CHECKPOINT_FILE)
    return keys.digest(checkpoint, *settings, [*sets], rows, files).hexdigest()


def _is_saved(job: Job, sets: Sets) -> bool:
    """Whether this very run was stopped between saving its model and removing its checkpoint."""
    if all((job.out / name).exists() for name in (CHECKPOINT_FILE, DESCRIPTION_FILE)):
        with suppress(InputError):  # a damaged model can still be overwritten
            return read_description(job.out).training.get("run") == _run_key(job, sets)
    return False


def _accelerator(job: Job, device: torch.device) -> Accelerator:
    on_cpu = device.type == "cpu"
    precision = job.recipe.protocol.precision
    if on_cpu and precision == "fp16":
        raise InputError("--precision fp16 needs a GPU; on a CPU use bf16")
    # An encoder may have parts that the head does not read, such as BERT's pooler.
    partly_used = not isinstance(job.recipe.architecture, Recurrent)
    try:
        accelerator = Accelerator(
            cpu=on_cpu,
            mixed_precision="no" if precision == "fp32" else precision,
            kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=partly_used)],
        )
    except ValueError as error:  # as it allows one device and precision for each process
        raise InputError(f"accelerate cannot train so: {error}") from None
    if job.device != "auto":
        wanted, taken = torch.device(job.device), folder.checked_device(accelerator.device)
        if wanted.type != taken.type or (not on_cpu and wanted.index not in (None, taken.index)):
            cause = "it keeps to the first kind of device, and torchrun gives each process its card"
            raise InputError(f"accelerate would train on {taken}, not {wanted}: {cause}")
    return accelerator


def _test_scores(model: Model[Any], job: Job, sets: Sets) -> dict[str, Any]:
    scores = evaluate(model, sets["test"], with_finder=False)
    kept = {
        name: scores[name] for name in (*terminal.SCORE_NAMES, "by_aspect_count") if name in scores
    }
    return kept | (finder_scores(model, sets["test"]) if job.finder else {})
