"""The epochs: optimiser, schedule, precision and processes."""

import math
import random
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch.nn.functional import cross_entropy

from ...bert.encoding import pad
from ...bert.formats import Features
from ...errors import InputError
from ..evaluation import Encoded, headline
from ..models.model import Model
from ..models.predictor import IGNORED, logits_of
from ..models.settings import Protocol
from .batches import shuffled_batches
from .checkpoint import Checkpoint, Weights

_WARM_UP = 0.05  # of the linear schedule's steps

Track = Callable[[list[list[int]], int], Iterable[list[int]]]  # shows an epoch's batches go by


def best_epoch(history: list[dict[str, float]], protocol: Protocol) -> int:
    """From 1. Of equals, the earliest; of zeros, which a new tagger scores, the last."""
    scores = [epoch[protocol.criterion] for epoch in history]
    return scores.index(max(scores)) + 1 if any(scores) else len(scores)


def rate_share(protocol: Protocol, step: int, steps: int) -> float:
    if protocol.schedule == "constant":
        return 1
    warm_up = math.ceil(_WARM_UP * steps)
    return min((step + 1) / warm_up, (steps - step) / (steps - warm_up + 1))


class Loop:
    def __init__(self, model: Model[Any], protocol: Protocol, accelerator: Accelerator) -> None:
        self.model, self.protocol, self.accelerator = model, protocol, accelerator
        self.network = model.network.to(accelerator.device)
        self.trained = [p for p in self.network.parameters() if p.requires_grad]
        kind = torch.optim.AdamW if protocol.decoupled_decay else torch.optim.Adam
        rate, decay = protocol.learning_rate, protocol.weight_decay
        optimizer = kind(self.trained, rate, weight_decay=decay, fused=True)
        self.prepared, self.optimizer = accelerator.prepare(self.network, optimizer)

    def epochs(
        self, train: Encoded, selection: Encoded, state: Checkpoint, track: Track
    ) -> Iterator[None]:
        """Goes on from `state`, and pauses with it up to date after each epoch."""
        if state.history:
            self._resume(state)
        while not self._finished(state.history):
            epoch, start = len(state.history) + 1, time.perf_counter()
            loss = self._train(train, epoch, track)
            scores = headline(self.model, selection.truth, self._answers(selection.features))
            state.history.append({"loss": loss, **scores, "seconds": time.perf_counter() - start})
            state.weights = self._weights()
            if best_epoch(state.history, self.protocol) == epoch:
                state.best_weights = self._weights()
            state.optimizer = self.optimizer.state_dict()["state"]
            if self.accelerator.scaler:
                state.loss_scaler = self.accelerator.scaler.state_dict()
            yield
        # What is saved, and scored for the record, is in full precision.
        self.accelerator.unwrap_model(self.prepared, keep_fp32_wrapper=False)
        self.network.load_state_dict(state.best_weights, strict=False)

    def _finished(self, history: list[dict[str, float]]) -> bool:
        patience = self.protocol.patience
        if history and patience and len(history) - best_epoch(history, self.protocol) >= patience:
            return True
        return len(history) >= self.protocol.epochs

    def _train(self, data: Encoded, epoch: int, track: Track) -> float:
        protocol, accelerator = self.protocol, self.accelerator
        rank, processes = accelerator.process_index, accelerator.num_processes
        # Seeded afresh for each epoch, so that a checkpoint needs no generator's state.
        generator = random.Random(f"{protocol.seed} {epoch}")
        torch.manual_seed(generator.getrandbits(48) + rank)
        lengths = [len(features["input_ids"]) for features in data.features]
        batches = shuffled_batches(lengths, protocol.batch_size, protocol.bucketed, generator)

        targets = list(map(self.model.targets, data.features, data.truth))
        counts = [len(row) - row.count(IGNORED) for row in targets]  # one label, or a tag a word

        self.prepared.train()
        total = torch.zeros((), device=accelerator.device)
        for step, batch in enumerate(track(batches, epoch), (epoch - 1) * len(batches)):
            # A process left without an example must still join the reduction, with a zero.
            mine = batch[rank::processes]
            loss = self._summed_loss(data.features, targets, mine or batch[:1]) * bool(mine)
            total += loss.detach()
            count = max(1, sum(counts[row] for row in batch))
            accelerator.backward(loss * processes / count)  # gradients are then averaged
            if protocol.max_gradient_norm:
                accelerator.clip_grad_norm_(self.trained, protocol.max_gradient_norm)
            share = rate_share(protocol, step, protocol.epochs * len(batches))
            self.optimizer.param_groups[0]["lr"] = protocol.learning_rate * share
            self.optimizer.step()
            self.optimizer.zero_grad()
        mean = float(accelerator.reduce(total, "sum")) / max(1, sum(counts))
        if not math.isfinite(mean):
            raise InputError(f"the loss became {mean} in epoch {epoch}; lower --learning-rate")
        return mean

    def _summed_loss(
        self, features: list[Features], targets: list[list[int]], rows: list[int]
    ) -> torch.Tensor:
        batch = self.model.collate([features[row] for row in rows])
        scores = logits_of(self.prepared(**batch)).flatten(0, -2)
        wanted = pad([{"targets": targets[row]} for row in rows], "targets", IGNORED).flatten()
        return cross_entropy(
            scores,
            wanted.to(scores.device),
            ignore_index=IGNORED,
            reduction="sum",
            label_smoothing=self.protocol.label_smoothing,
        )

    def _answers(self, features: list[Features]) -> list[Any]:
        """Each process takes a run of the examples, and all learn the whole result."""
        rank, processes = self.accelerator.process_index, self.accelerator.num_processes
        mine = features[len(features) * rank // processes : len(features) * (rank + 1) // processes]
        answers: list[Any] = gather_object(self.model.answers(mine))
        return answers

    def _weights(self) -> Weights:
        frozen = {name for name, p in self.network.named_parameters() if not p.requires_grad}
        state = self.network.state_dict()
        return {name: state[name].to("cpu", copy=True) for name in state if name not in frozen}

    def _resume(self, state: Checkpoint) -> None:
        self.network.load_state_dict(state.weights, strict=False)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state.optimizer})
        if self.accelerator.scaler:
            self.accelerator.scaler.load_state_dict(state.loss_scaler)
