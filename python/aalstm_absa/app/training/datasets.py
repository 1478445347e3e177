"""A run's training, dev and test sets: for its model, and for its finder."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from ...text.spans import Span
from ..data.example import Example
from ..data.files import Dataset, read
from ..data.sentences import within
from ..models.predictor import usable
from .batches import split_by_sentence
from .job import Job

Sets = dict[str, Dataset]


def read_sets(job: Job, say: Callable[[str], None], as_written: bool = False) -> Sets:
    sets = {}
    for name, source in (("train", job.train), ("dev", job.dev), ("test", job.test)):
        if source is not None:
            data = read(source, job.reading, as_written)
            data = sets[name] = usable(data, job.recipe.architecture)
            say(f"{data.name}: {len(data.examples):,} examples ({_contents(data, job)})")
    return sets


def with_dev(sets: Sets, job: Job, say: Callable[[str], None]) -> Sets:
    if job.recipe.protocol.select != "dev" or "dev" in sets:
        return sets
    train, dev = split_by_sentence(sets["train"], job.recipe.protocol.seed)
    say(f"holding out {len(dev.examples):,} examples, by sentence, as the dev set")
    return sets | {"train": train, "dev": dev}


def for_finder(data: Dataset, job: Job, split: Callable[[str], list[Span]]) -> Dataset:
    """Every text with all its aspects, whatever their labels. Terms are learned by sentence."""
    examples = []
    for text, aspects in data.aspects.items():
        if job.reading.task == "category":
            examples.append(Example(text, "", categories=tuple(each.aspect for each in aspects)))
        else:
            whole = Example(text, "", opinions=tuple(each.span for each in aspects if each.span))
            examples += [within(whole, sentence) for sentence in split(text)]
    return replace(data, examples=examples)


def _contents(data: Dataset, job: Job) -> str:
    if job.reading.task == "opinion":
        return f"{sum(len(example.opinions or ()) for example in data.examples):,} opinions"
    counts = Counter(example.label for example in data.examples)
    listed = ", ".join(f"{count:,} {label}" for label, count in counts.most_common(12))
    return listed + ", ..." * (len(counts) > 12)
