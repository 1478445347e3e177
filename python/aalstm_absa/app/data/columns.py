"""Decides which column of a table, or key of a JSON object, holds what."""

import datetime
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import regex

from ...errors import InputError, quote, quote_all
from ...text.mentions import cuts_a_word
from ...text.notes import Notes
from ...text.spans import LONGEST_NAME, LONGEST_TEXT, trimmed
from . import opinions
from .example import Example
from .offsets import is_missing, span_from, span_in, whole_number
from .reading import Reading, ReadOptions, Role
from .source import LineError

HEADER_ADVICE = (
    "a header such as text,aspect,label. Other columns need --text-column, --aspect-column and "
    "--label-column, with a name or a number"
)
FINDER_ADVICE = "give --aspect, or use a model that was trained with --find-aspects"

# The likeliest first.
_USUAL: dict[Role, list[str]] = {
    "text": [
        "text",
        "sentence",
        "review_text",
        "review",
        "comment",
        "content",
        "tweet",
        "body",
        "comments",
        "reviews",
    ],
    "aspect": ["aspect", "aspect_term", "term", "target", "entity", "span"],
    "label": ["label", "polarity", "sentiment", "class"],
    "start": ["start", "from", "begin", "aspect_start", "start_offset"],
    "end": ["end", "to", "aspect_end", "end_offset"],
    "location": ["term_location", "aspect_location"],
    "ordinal": ["ordinal"],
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
# Numbers with at most a word each, as in "1.2K reviews" or "4 out of 5"; flags; links; ids.
_NO_TEXT = regex.compile(
    r"\W*+(?:\d[\d\W]*+(?:out of|(?:[km]\b\W*+)?\p{L}++)?+\W*+)++"
    r"|true|false|(?:https?://|www\.)\S++|(?=\S*\d)[!-~]++",
    regex.IGNORECASE,
)
_LIST = re.compile(
    r"""\[(\s*['"].*['"]\s*|[-\d., ]*)\]|\(['"].*['"],?\)""", re.DOTALL
)  # as printed
_FORMULA_ERROR = re.compile(r"#(N/A|NAME\?|(VALUE|REF|DIV/0|NUM|NULL|SPILL|CALC|ERROR)!)")


@lru_cache(maxsize=256)  # JSON records repeat their keys
def key_of(name: str) -> str:
    # `predict` puts an apostrophe before a name that looks like a formula.
    return re.sub(r'[\s_.\-\ufeff"]+', "", name.removeprefix("'")).lower()


def candidates(names: Sequence[str], role: Role, options: ReadOptions) -> list[int]:
    """The indices of the names that could play this role, the likeliest first."""
    usual = _USUAL[role]
    if role in ("opinion", "opinion_words") and not options.reads_opinions:
        return []
    if role in options.columns:
        chosen = column_named(options.columns[role], names)
        return [index for index, name in enumerate(names) if name == chosen]
    if role == "aspect" and options.task == "category":
        usual = _CATEGORY + usual
    keys = [key_of(name) for name in names]
    taken = {key_of(column_named(name, names) or "") for name in options.columns.values()}
    return [
        i for name in map(key_of, usual) for i, key in enumerate(keys) if key == name not in taken
    ]


def choose(line: int, names: Sequence[str], reading: Reading) -> dict[Role, int]:
    options, chosen = reading.options, {}
    wanted = {name: column_named(name, names) for name in sorted(reading.unseen_columns)}
    reading.unseen_columns -= {name for name, found in wanted.items() if found is not None}
    if reading.unseen_columns and reading.has_header:
        raise _no_column(line, min(reading.unseen_columns), names)
    for role in _USUAL:
        if role in options.ignored and role != "aspect":  # which still shows a repeated text
            continue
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
        elif options.columns.get(role) and role != "id":
            raise _no_column(line, options.columns[role], names)
    if "opinion" in options.columns or chosen.get("opinion_words") == chosen.get("opinion"):
        chosen.pop("opinion_words", None)
    is_from = "start" in chosen and key_of(names[chosen["start"]]) == "from"
    if is_from and "end" not in chosen and "start" not in options.columns:
        del chosen["start"]  # a "from" without a "to" is where the review came from
    # A record that lacks its aspect's keys says that its text has none. A header must have them.
    is_bare = options.bare_texts and not (options.labelled and reading.has_header)
    needed: list[Role] = ["text"] if is_bare else ["text", "aspect"]
    has_aspect = "aspect" in chosen or "location" in chosen or {"start", "end"} <= set(chosen)
    if options.labelled and (has_aspect or not is_bare):
        needed.append("opinion" if options.task == "opinion" else "label")
    for role in needed:
        if role not in chosen and not (role == "aspect" and has_aspect):
            advice = f"name it with --{role}-column"
            if role == "aspect" and set(map(key_of, names)) & set(map(key_of, _CATEGORY)):
                advice += ", or use --task category"
            if role == "aspect" and "label" in options.ignored:
                advice += f", {FINDER_ADVICE}"
            if role == "label" and set(map(key_of, names)) & set(map(key_of, _USUAL["opinion"])):
                advice += ", or use --task opinion"
            raise LineError(line, f"found no {role} column among {quote_all(names)}; {advice}")
    _tell({role: names[index] for role, index in chosen.items()}, reading)
    return chosen


def _tell(names: dict[Role, str], reading: Reading) -> None:
    """Says which columns are used for what, unless their names already do."""
    options = reading.options
    if "aspect" in options.ignored:
        names.pop("aspect", None)
    if any(
        key_of(name).removesuffix("s") != key_of(role).removesuffix("s")
        for role, name in names.items()
    ):
        used = ", ".join(f"{role} from {quote(name)}" for role, name in names.items())
        is_doubtful = options.bare_texts and key_of(names.get("aspect", "aspect")) != "aspect"
        advice = "; --find-aspects passes those aspects over" * is_doubtful
        advice *= "label" in options.ignored
        reading.notes.add(f"read {used}{advice}", kind="fact")
    roles: set[Role] = {"text", "aspect" if "aspect" in names else "start"}
    reading.guessed |= {role: names[role] for role in roles & names.keys() - options.columns.keys()}


def check_texts(texts: Sequence[str], reading: Reading) -> None:
    """A column such as `reviews` or `comments` may hold their number, or a link to them."""
    name = reading.guessed.get("text", "text")
    filled = [text.strip() for text in texts if not is_missing(text.strip(" -"))]
    others = [text for text in filled if len(text) < LONGEST_NAME and _NO_TEXT.fullmatch(text)]
    if key_of(name) != "text" and 2 * len(others) > len(filled):
        raise InputError(
            f"the column {quote(name)} was taken for the texts, but it holds values such as "
            f"{quote(others[0])}. Name the column of texts with --text-column"
        )


def column_named(wanted: str, names: Sequence[str]) -> str | None:
    """By its name, or else by its number from 1."""
    alike = [name for name in names if key_of(name) == key_of(wanted)]
    numbered = [name for number, name in enumerate(names, 1) if str(number) == wanted]
    return next(iter([wanted] * (wanted in names) + alike + numbered), None) if wanted else None


def _no_column(line: int, name: str, names: Sequence[str]) -> LineError:
    return LineError(line, f"no column is named {quote(name)}; there are {quote_all(names)}")


def as_text(value: object) -> str:
    """A cell of any type. pandas has more ways to be missing, and like Excel makes 7 into 7.0."""
    if isinstance(value, str):
        return value
    if value is None or str(value) in ("nan", "<NA>", "NaT"):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    if isinstance(value, bytes):  # Parquet's strings, from writers that do not mark them
        return value.decode(errors="surrogateescape")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def example_from(
    line: int, values: Mapping[Role, object], row: Mapping[str, object], reading: Reading
) -> Example | None:
    """None if it names opinions and none is in its text: that is not an aspect without any."""
    cells, notes = {role: as_text(value) for role, value in values.items()}, reading.notes
    for role, cell in cells.items():
        if _FORMULA_ERROR.fullmatch(cell):
            notes.warning(f"a spreadsheet's error, such as #VALUE!, read as no {role}", line)
            cells[role] = ""
    text, aspect = cells.get("text", ""), cells.get("aspect", "")
    for role in ("aspect", "label"):
        cell = cells.get(role, "").strip()
        if role not in reading.options.ignored and _LIST.fullmatch(cell) and cell not in text:
            cause = f"the {role} is {quote(cell)}, expected one value"
            raise LineError(line, f"{cause}; give each aspect a row of its own")
    try:
        span = span_from(line, cells.get("start", ""), cells.get("end", ""), aspect)
    except LineError as error:
        options = reading.options
        if "aspect" in cells or "start" in options.columns or not options.takes_texts:
            raise InputError(
                f"{error}; if that column is no offset, give --start-column ''"
            ) from None
        span = None
        notes.add("start and end passed over, since they are not offsets", line)
    span = span or span_in(line, cells.get("location", ""))
    given = opinions.listed(line, values.get("opinion"))
    words = opinions.listed(line, values.get("opinion_words"))
    is_usable = 0 < len(text.strip()) <= LONGEST_TEXT and len(aspect.strip()) <= LONGEST_NAME

    places = [each for each in (span, *given) if isinstance(each, tuple)]
    if places and is_usable and reading.options.task != "category":
        names = [aspect] * bool(span) + [""] * (len(places) - bool(span))
        counted = iter(reading.recounted(line, text, places, names))
        span = span and next(counted)
        given = [each if isinstance(each, str) else next(counted) for each in given]
    if span and not aspect.strip() and trimmed(text, span):
        aspect = text[slice(*span)]
        if cuts_a_word(text, trimmed(text, span) or span):
            notes.add("kept, offsets that begin or end inside a word", line)
    example = Example(
        text,
        aspect,
        span,
        cells.get("label"),
        cells.get("id"),
        strategy=reading.strategies.in_cell(line, cells["strategy"])
        if "strategy" in cells
        else None,
        ordinal=whole_number(line, "ordinal", cells.get("ordinal", "")),
        cells=None if reading.options.keep is None else row,
    )
    if "opinion" not in values or not (is_usable and aspect.strip()):
        return example

    if "opinion_words" in values:
        given = opinions.reconciled(line, text, words, given, notes)
    span = span or reading.least_used(line, text, aspect.strip(), example.ordinal, Notes())
    found = opinions.located(line, text, span or (0, 0), given, notes)
    if given and not found:
        notes.dropped("none of its opinions is in the text", line)
        return None
    return replace(example, opinions=found)
