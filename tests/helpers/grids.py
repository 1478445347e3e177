"""Parametrises a test with every pair of its options' values, and not with every combination."""

import itertools

import pytest


def every_pair(**options):
    """Greedy, and so the same at each collection. A key may join several names by __."""

    def pairs(row):
        return set(itertools.combinations(enumerate(row), 2))

    values = list(options.values())
    rows = {row: pairs(row) for row in itertools.product(*(range(len(each)) for each in values))}
    missing, chosen = set().union(*rows.values()), []
    while missing:
        row = max(rows, key=lambda each: len(rows[each] & missing))
        missing -= rows[row]
        parts = [each[index] for each, index in zip(values, row, strict=True)]
        chosen.append(
            [
                x
                for key, part in zip(options, parts, strict=True)
                for x in (part if "__" in key else [part])
            ]
        )
    return pytest.mark.parametrize("__".join(options).split("__"), chosen, ids=str)
