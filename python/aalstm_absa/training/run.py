"""One training run, from files to a model folder."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from ..errors import InputError
from ..io import terminal
from ..models import folder
from ..models.model import Model
from ..models.settings import Recurrent
from ..predict.evaluation import encoded, evaluate, finder_scores
from .checkpoint import Checkpoint, fingerprint
from .claim import check_vacant, claim
from .creation import new_model
from .datasets import Sets, for_finder, read_sets, with_dev
from .job import Job
from .loop import Loop, best_epoch
from .progress import Progress

_POOR_F1 = 10  # in percent


def train(job: Job) -> Model[Any]:
    """Trains, or resumes, and saves. Under torchrun, only the first process saves."""
    check_vacant(job)
    device = folder.checked_device(job.device)
    # By itself, a process of accelerate's trains on the current card.
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        return _train(job, _accelerator(job, device))


def _train(job: Job, accelerator: Accelerator) -> Model[Any]:
    say = Progress(job.recipe.protocol, accelerator.is_main_process).say
    sets = read_sets(job, say)
    try:
        stages = [_Stage(job, sets, job.out / folder.CHECKPOINT_FILE, accelerator)]
        if job.finder:
            finding = replace(job, recipe=job.finder, base=job.base and job.base.finder)
            texts = {name: for_finder(data, job) for name, data in sets.items()}
            path = job.out / folder.FINDER_CHECKPOINT_FILE
            stages.append(_Stage(finding, texts, path, accelerator))
    finally:  # a note on a mistyped label explains the error that it causes
        for data in {data.name: data for data in sets.values()}.values():
            for note in data.notes:
                say(f"{data.name}: {note}")

    with claim(job) if accelerator.is_main_process else nullcontext():
        for stage in stages:
            stage.restore()
        accelerator.wait_for_everyone()
        model = stages[0].run()
        if job.finder:
            say("training the finder")
        model.finder = stages[1].run() if job.finder else job.base and job.base.finder
        accelerator.end_training()
        if accelerator.is_main_process:
            if "test" in sets:
                model.description.training["test"] = _test_scores(model, job, sets)
            folder.save(model, job.out)
            for stage in stages:
                stage.path.unlink()
    return model


class _Stage:
    """The training of one network, with a checkpoint of its own."""

    def __init__(self, job: Job, sets: Sets, path: Path, accelerator: Accelerator) -> None:
        self.job, self.path, self.accelerator = job, path, accelerator
        self.protocol = job.recipe.protocol
        self.progress = Progress(self.protocol, accelerator.is_main_process)
        # The finder is made from the same files, so there is nothing new to say.
        say = (lambda _: None) if job.recipe is job.finder else self.progress.say
        parts = with_dev(sets, job, say)
        self.model = new_model(job, sets["train"], parts, say)
        self.parts = {name: encoded(self.model, part) for name, part in parts.items()}
        processes = accelerator.num_processes
        self.state = Checkpoint(fingerprint(self.model, self.protocol, self.parts, processes))

    def restore(self) -> None:
        if not self.state.restore(self.path) and self.path.exists() and not self.job.overwrite:
            cause = "holds an unfinished run with other settings or data"
            raise InputError(f"{self.job.out}: {cause}; repeat its command, or pass --overwrite")

    def run(self) -> Model[Any]:
        model, protocol, state = self.model, self.protocol, self.state
        self.progress.begin(len(state.history))
        loop, selection = Loop(model, protocol, self.accelerator), self.parts[protocol.select]
        for _ in loop.epochs(self.parts["train"], selection, state, self.progress.track):
            if self.accelerator.is_main_process:
                state.write(self.path)
            self.progress.end_epoch(state.history)
        self.accelerator.free_memory()  # so that it forgets this optimiser
        best = best_epoch(state.history, protocol)
        if self.job.recipe is self.job.finder and (f1 := state.history[best - 1]["f1"]) < _POOR_F1:
            advice = "give it more --epochs or texts, with all their aspects marked"
            self.progress.say(
                f"warning, the finder's F1 is {f1:.1f}, so it finds next to nothing; {advice}"
            )
        record = {"protocol": asdict(protocol), "best_epoch": best, "history": state.history}
        model.description = replace(model.description, training=record)
        return model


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
