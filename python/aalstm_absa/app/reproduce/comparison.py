"""Each aspect-aware model against its plain twin, seed by seed."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from scipy.stats import t

from ..models.recipes import twins_of
from .tables import Row

Runs = dict[int, dict[str, Any]]  # a row's scores, by seed


def pairs(results: Sequence[tuple[Row, Runs]]) -> Iterator[tuple[Row, Row, Runs, Runs]]:
    """The aspect-aware row, the plain one, and their runs of the seeds that both have."""
    by_name = {(r.model, r.encoder, r.dataset, r.tested_on): (r, runs) for r, runs in results}
    for aware, ours in results:
        for model in twins_of(aware.model):
            key = model, aware.encoder, aware.dataset, aware.tested_on
            plain, theirs = by_name.get(key, (aware, {}))
            if seeds := sorted(ours.keys() & theirs.keys()):
                yield aware, plain, {s: ours[s] for s in seeds}, {s: theirs[s] for s in seeds}


def gain(aware: Sequence[float], plain: Sequence[float]) -> str:
    """The mean difference, with Student's 95% interval."""
    differences = [ours - theirs for ours, theirs in zip(aware, plain, strict=True)]
    mean, count = statistics.mean(differences), len(differences)
    if count < 2:
        return signed(mean)
    half = t.ppf(0.975, count - 1) * statistics.stdev(differences) / count**0.5
    return f"{signed(mean)} ({signed(mean - half)} to {signed(mean + half)})"


def signed(difference: float) -> str:
    return f"{round(difference, 2) or 0:+.2f}"  # never -0.00
