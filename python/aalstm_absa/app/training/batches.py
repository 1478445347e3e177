"""Which examples train, and in what order."""

import random
from collections.abc import Sequence
from dataclasses import replace

from ...errors import InputError
from ..data.files import Dataset

DEV_SHARE = 0.1
_BATCHES_SORTED_TOGETHER = 16  # few enough that an example's companions change with each epoch


def split_by_sentence(data: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    """Training and dev sets that share no text."""
    texts = list(dict.fromkeys(example.text for example in data.examples))
    if len(texts) < 2:
        raise InputError(f"{data.name}: has one sentence, so none can be held out; give --dev")
    held = set(random.Random(seed).sample(texts, max(1, round(DEV_SHARE * len(texts)))))
    return (
        replace(data, examples=[example for example in data.examples if example.text not in held]),
        replace(data, examples=[example for example in data.examples if example.text in held]),
    )


def shuffled_batches(
    lengths: Sequence[int], size: int, bucketed: bool, generator: random.Random
) -> list[list[int]]:
    """Every index once. Bucketed, a batch's examples are of like length, and so need no padding."""
    order = generator.sample(range(len(lengths)), len(lengths))
    if bucketed:
        pool = size * _BATCHES_SORTED_TOGETHER
        for start in range(0, len(order), pool):
            order[start : start + pool] = sorted(
                order[start : start + pool], key=lengths.__getitem__
            )
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    generator.shuffle(batches)
    return batches
