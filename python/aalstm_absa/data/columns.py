"""Decides which column of a table, or key of a JSON object, holds what."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..errors import quote, quote_all
from . import opinions
from .example import LONGEST_NAME, LONGEST_TEXT, Example, Span, best_mentions, spells, trimmed
from .reading import Notes, Reading, ReadOptions, Role, offsets, without_returns
from .source import LineError
from .strategies import strategy_in

# The likeliest first.
_USUAL: dict[Role, list[str]] = {
    "text": ["text", "sentence", "review_text", "review", "comment", "content", "tweet", "body"],
    "aspect": ["aspect", "aspect_term", "term", "target", "entity", "span"],
    "label": ["label", "polarity", "sentiment", "class"],
    "start": ["start", "from", "begin", "aspect_start", "start_offset"],
    "end": ["end", "to", "aspect_end", "end_offset"],
    "id": ["id"],
    "opinion": [
        "opinions",
        "opinion_spans",
        "opinion_position",
        "opinion",
        "opinion_words",
        "opinion_terms",
        "opinion_term",
    ],
    "opinion_words": ["opinion_words"],  # beside their offsets
    "strategy": ["strategy"],
}
_CATEGORY = ["category", "aspect_category"]


def key_of(name: str) -> str:
    return re.sub(r'[\s_.\-\ufeff"]+', "", name).lower()


def candidates(names: Sequence[str], role: Role, options: ReadOptions) -> list[int]:
    """The indices of the names that could play this role, the likeliest first."""
    usual = _USUAL[role]
    if role in ("opinion", "opinion_words") and not options.reads_opinions:
        return []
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
        if len(found) > 1 and role == "strategy":  # then they are not a robustness set's
            continue
        if len(found) > 1 and key_of(names[found[0]]) == key_of(names[found[1]]):
            raise LineError(line, f"two columns are named {quote(names[found[0]])}")
        if role == "opinion":  # the words beside offsets are no rival
            found[1:] = [index for index in found[1:] if key_of(names[index]) != "opinionwords"]
        if len(found) > 1:
            others = quote_all(names[index] for index in found[1:])
            reading.notes.add(f"{role} read from {quote(names[found[0]])}, not {others}", line)
        if found:
            chosen[role] = found[0]
        elif role in options.columns:
            cause = f"no column is named {quote(options.columns[role])}"
            raise LineError(line, f"{cause}; there are {quote_all(names)}")
    if "opinion" in options.columns or chosen.get("opinion_words") == chosen.get("opinion"):
        chosen.pop("opinion_words", None)
    is_from = "start" in chosen and key_of(names[chosen["start"]]) == "from"
    if is_from and "end" not in chosen and "start" not in options.columns:
        del chosen["start"]  # a "from" without a "to" is where the review came from
    needed: list[Role] = ["text", "aspect"]
    if options.labelled:
        needed.append("opinion" if options.task == "opinion" else "label")
    for role in needed:
        if role not in chosen and not (role == "aspect" and {"start", "end"} <= set(chosen)):
            advice = f"name it with --{role}-column"
            if role == "aspect" and set(map(key_of, names)) & set(map(key_of, _CATEGORY)):
                advice += ", or use --task category"
            if role == "label" and set(map(key_of, names)) & set(map(key_of, _USUAL["opinion"])):
                advice += ", or use --task opinion"
            raise LineError(line, f"found no {role} column among {quote_all(names)}; {advice}")
    return chosen


def example_from(line: int, values: Mapping[Role, object], notes: Notes) -> Example | None:
    """None if it names opinions and none is in its text: that is not an aspect without any."""
    # pandas writes NaN
    cells = {role: "" if v is None or v != v else str(v) for role, v in values.items()}
    text, aspect = cells.get("text", ""), cells.get("aspect", "")
    span: Span | None = offsets(line, cells.get("start", ""), cells.get("end", ""), aspect)
    if span and not aspect.strip() and trimmed(text, span):
        aspect = text[slice(*span)]
    strategy = strategy_in(cells.get("strategy"))
    example = Example(text, aspect, span, cells.get("label"), cells.get("id"), strategy=strategy)
    is_usable = 0 < len(text.strip()) <= LONGEST_TEXT and 0 < len(aspect.strip()) <= LONGEST_NAME
    if "opinion" not in values or not is_usable:
        return example

    given = opinions.listed(line, values["opinion"])
    if (
        span
        and not spells(text, span, aspect)
        and spells(text, without_returns(text, span), aspect)
    ):
        given = [o if isinstance(o, str) else without_returns(text, o) for o in given]
    if "opinion_words" in values:
        words = opinions.listed(line, values["opinion_words"])
        given = opinions.reconciled(line, text, words, given, notes)
    place = span or next(iter(best_mentions(text, aspect)), (0, 0))
    found = opinions.located(line, text, place, given, notes)
    if given and not found:
        notes.add("dropped, none of its opinions is in the text", line)
        return None
    return replace(example, opinions=found)
