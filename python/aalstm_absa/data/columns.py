"""Decides which column of a table, or key of a JSON object, holds what."""

import re
from collections.abc import Mapping, Sequence

from ..errors import quote, quote_all
from .example import Example, Span, trimmed
from .reading import Reading, ReadOptions, Role, offsets
from .source import LineError

# The likeliest first.
_USUAL: dict[Role, list[str]] = {
    "text": ["text", "sentence", "review_text", "review", "comment", "content", "tweet", "body"],
    "aspect": ["aspect", "aspect_term", "term", "target", "entity", "span"],
    "label": ["label", "polarity", "sentiment", "class"],
    "start": ["start", "from", "begin", "aspect_start", "start_offset"],
    "end": ["end", "to", "aspect_end", "end_offset"],
    "id": ["id"],
}
_CATEGORY = ["category", "aspect_category"]


def key_of(name: str) -> str:
    return re.sub(r'[\s_.\-\ufeff"]+', "", name).lower()


def candidates(names: Sequence[str], role: Role, options: ReadOptions) -> list[int]:
    """The indices of the names that could play this role, the likeliest first."""
    usual = _USUAL[role]
    if role in options.columns:
        if options.columns[role] in names:
            return [i for i, name in enumerate(names) if name == options.columns[role]]
        usual = [options.columns[role]]
    elif role == "aspect" and options.task == "category":
        usual = _CATEGORY + usual
    keys = [key_of(name) for name in names]
    taken = {key_of(name) for other, name in options.columns.items() if other != role}
    wanted = [key for key in map(key_of, usual) if role in options.columns or key not in taken]
    return [i for name in wanted for i, key in enumerate(keys) if key == name]


def choose(line: int, names: Sequence[str], reading: Reading) -> dict[Role, int]:
    options, chosen = reading.options, {}
    for role in _USUAL:
        found = candidates(names, role, options)
        if len(found) > 1 and key_of(names[found[0]]) == key_of(names[found[1]]):
            raise LineError(line, f"two columns are named {quote(names[found[0]])}")
        if len(found) > 1:
            others = quote_all(names[index] for index in found[1:])
            reading.notes.add(f"{role} read from {quote(names[found[0]])}, not {others}", line)
        if found:
            chosen[role] = found[0]
        elif role in options.columns:
            cause = f"no column is named {quote(options.columns[role])}"
            raise LineError(line, f"{cause}; there are {quote_all(names)}")
    is_from = "start" in chosen and key_of(names[chosen["start"]]) == "from"
    if is_from and "end" not in chosen and "start" not in options.columns:
        del chosen["start"]  # a "from" without a "to" is where the review came from
    needed: list[Role] = ["text", "aspect", "label"] if options.labelled else ["text", "aspect"]
    for role in needed:
        if role not in chosen and not (role == "aspect" and {"start", "end"} <= set(chosen)):
            advice = f"name it with --{role}-column"
            if role == "aspect" and set(map(key_of, names)) & set(map(key_of, _CATEGORY)):
                advice += ", or use --task category"
            raise LineError(line, f"found no {role} column among {quote_all(names)}; {advice}")
    return chosen


def example_from(line: int, cells: Mapping[Role, str]) -> Example:
    text, aspect = cells.get("text", ""), cells.get("aspect", "")
    span: Span | None = offsets(line, cells.get("start", ""), cells.get("end", ""), aspect)
    if span and not aspect.strip() and trimmed(text, span):
        aspect = text[slice(*span)]
    return Example(text, aspect, span, cells.get("label"), cells.get("id"))
