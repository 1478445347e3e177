"""The training of one network, with a checkpoint of its own: the model's, or its finder's."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from torch import Tensor

from ...errors import InputError
from ..data.sentences import sentences
from ..evaluation import encoded
from ..models import migrations
from ..models.description import CHECKPOINT_FILE, FINDER_CHECKPOINT_FILE
from ..models.model import Model
from .checkpoint import FORMAT, Checkpoint, fingerprint, fingerprint_in
from .creation import new_model
from .datasets import Sets, for_finder, read_sets, with_dev
from .job import Job
from .loop import Loop, best_epoch
from .progress import Progress

_POOR_F1 = 10  # in percent


def stages_of(job: Job, sets: Sets, accelerator: Accelerator) -> list["Stage"]:
    jobs = [job]
    if job.finder:
        jobs.append(replace(job, recipe=job.finder, base=job.base and job.base.finder))
    stages = []
    for own, name in zip(jobs, (CHECKPOINT_FILE, FINDER_CHECKPOINT_FILE), strict=False):
        stage, found = None, fingerprint_in(job.out / name)
        if found.startswith(migrations.EARLY_CHECKPOINT):
            with migrations.early_search():
                written = read_sets(job, _say_nothing, as_written=True)
            stage = Stage(own, written, job.out / name, accelerator, is_early=True)
        if not (stage and stage.state.fingerprint == found):
            stage = Stage(own, sets, job.out / name, accelerator)
        stages.append(stage)
    return stages


def _say_nothing(_: str) -> None:
    pass


class Stage:
    def __init__(
        self, job: Job, sets: Sets, path: Path, accelerator: Accelerator, is_early: bool = False
    ) -> None:
        """`is_early` sets it up as an earlier release did, whose checkpoint may then resume."""
        self.job, self.path, self.accelerator = job, path, accelerator
        self.protocol = protocol = job.recipe.protocol
        self.progress = Progress(protocol, accelerator.is_main_process)
        self.is_finder = job.recipe.architecture.traits.kind.endswith("finder")
        # A finder is made from the same files, so there is nothing new to say.
        say = _say_nothing if self.is_finder else self.progress.say
        if self.is_finder:
            split = migrations.early_sentences if is_early else sentences
            sets = {name: for_finder(data, job, split) for name, data in sets.items()}
        parts = with_dev(sets, job, say)
        self.model = model = new_model(job, sets["train"], parts, say)
        self.parts = {name: encoded(model, part) for name, part in parts.items()}
        format, examples = FORMAT, self.parts
        weights: Iterable[Tensor] = model.network.parameters()
        if is_early:
            format, examples = migrations.EARLY_CHECKPOINT, migrations.early_parts(self.parts)
            weights = migrations.restore_early_start(model, job.base, protocol.seed)
        settings = protocol, examples, accelerator.num_processes
        self.state = Checkpoint(format + fingerprint(model.description, weights, *settings))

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
        if self.is_finder and (f1 := state.history[best - 1]["f1"]) < _POOR_F1:
            advice = "give it more --epochs or texts, with all their aspects marked"
            self.progress.say(
                f"warning, the finder's F1 is {f1:.1f}, so it finds next to nothing; {advice}"
            )
        record = {"protocol": asdict(protocol), "best_epoch": best, "history": state.history}
        model.description = replace(model.description, training=record)
        return model
