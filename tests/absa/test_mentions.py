"""Where an aspect is in its text: by its words, its ordinal or its offsets."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aalstm_absa import load
from aalstm_absa.text.mentions import mentions, spells

from . import reviews
from .reviews import jsonl, notes


@pytest.mark.parametrize(
    ("text", "term", "found"),
    [
        ("A fine steak", "tea", None),
        ("A fair price", "rice", None),
        ("Good rates", "rat", None),
        ("Table 14", "4", None),
        ("Un the\u0301 vert", "the", None),
        ("\u0441\u0443\u043f\u0435\u0440", "\u0441\u0443\u043f", None),
        ("Two desserts", "dessert", "desserts"),
        ("Dirty dishes", "dish", "dishes"),
        ("Flat batteries", "battery", "batteries"),
        ("Desserts: a dessert", "dessert", "dessert"),
        ("With 8GB of it", "GB", "GB"),
        ("寿司はおいしい", "寿司", "寿司"),
        ("这个wifi很快", "WiFi", "wifi"),
        ("음식이 맛있다", "음식", "음식"),
        ("The cook\u2019s pie", "cook's pie", "cook\u2019s pie"),
        ("The cook's pie", "cook\u2019s pie", "cook's pie"),
        ("A \u201cmini\u201d bar", '"mini" bar', "\u201cmini\u201d bar"),
        ("Slow check\u2011in", "check-in", "check\u2011in"),
        ("The wine \u00a0\n list", "wine list", "wine \u00a0\n list"),
        (
            "Cre\u0300me br\u00fbl\u00e9e!",
            "cr\u00e8me bru\u0302le\u0301e",
            "Cre\u0300me br\u00fbl\u00e9e",
        ),
        ("The \ufb01sh", "FISH", "\ufb01sh"),
        ("Die Stra\u00dfe", "STRASSE", "Stra\u00dfe"),
    ],
)
def test_files_and_python_find_the_same_mention(parse, text, term, found):
    data = parse(jsonl({"text": text, "aspect": term}))
    (example,) = data.examples
    assert (example.span and text[slice(*example.span)]) == found
    assert ("not in the text" in notes(data)) == (found is None)
    assert ("plural" in notes(data)) == (found in ("desserts", "dishes", "batteries"))
    assert load(reviews.FORMAT_1 / "aalstm").examples(text, term)[0].span == example.span


@given(st.text(max_size=8), st.text(min_size=1, max_size=4), st.sampled_from(["NFC", "NFD"]))
def test_a_mention_spells_its_term(before, term, form):
    text = f"{before}. {unicodedata.normalize(form, term)} ."
    assert all(spells(text, span, term) for span in mentions(text, term))
    assert mentions(text, term) or not term.isalpha() or not term.isascii()


def test_offsets_that_spell_the_aspect_may_lie_inside_a_word(parse):
    assert parse("text,aspect,start,label\nteapot,tea,0,yes").examples[0].span == (0, 3)


@pytest.mark.parametrize(
    ("column", "cells", "starts"),
    [
        ("ordinal", ["2", "1"], [21, 10]),  # as SetFit counts, with the one in "steak"
        ("ordinal", ["0", "7"], [10, 21]),
        ("term_location", ["21--24", "10--13"], [21, 10]),
        ("remark", ["a", "b", "c"], [10, 21, 10]),
        ("start", ["10", ""], [10, 21]),
    ],
)
def test_which_mention_is_meant(parse, column, cells, starts):
    rows = "".join(f"steak and tea; later tea,tea,yes,{cell}\npie,pie,no,\n" for cell in cells)
    examples = parse(f"text,span,label,{column}\n{rows}").examples
    assert [example.span[0] for example in examples[::2]] == starts


def test_an_absent_term_is_reported(aalstm):
    folder = reviews.FORMAT_1 / "aalstm"
    assert "not in the text" in aalstm("predict", folder, "--text", "steak", "--aspect", "tea").err
    assert "not in the text" in aalstm("explain", folder, "--text", "steak", "--aspect", "tea").err
    with pytest.warns(UserWarning, match="not in the text"):
        load(folder).predict("steak", "tea")


COUNTS = {
    "characters": len,
    "utf-16": lambda text: len(text.encode("utf-16-le")) // 2,
    "bytes": lambda text: len(text.encode()),
    "crlf as one": lambda text: len(text.replace("\r\n", "\n")),
    "lf as two": lambda text: len(text.replace("\r\n", "\n").replace("\n", "\r\n")),
    "a browser's": lambda text: len(text.replace("\r\n", "\n").encode("utf-16-le")) // 2,
}


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("line_break", ["\r\n", "\n"])
@pytest.mark.parametrize("named", ["", "dumplings"])
def test_offsets_however_they_were_counted(parse, count, line_break, named):
    text = f"Caf\u00e9 \U0001f60d.{line_break * 3}Homemade dumplings tasted marvellous"
    start, end, first, last = (
        COUNTS[count](text[: text.index(word) + past])
        for word in ("dumplings", "marvellous")
        for past in (0, len(word))
    )
    table = f'text,aspect,start,end,opinions\r\n"{text}",{named},{start},{end},{first}-{last}\r\n'
    data = parse(table, task="opinion")
    (example,) = data.examples
    assert (example.text, example.aspect) == (text, "dumplings")
    assert [text[slice(*span)] for span in example.opinions] == ["marvellous"]
    assert ("repaired, offsets that counted" in notes(data)) == (start != text.index("dumplings"))


def test_offsets_that_nothing_explains_or_that_fit_twice_are_reported(parse):
    assert "inside a word" in notes(parse(jsonl({"text": "The soup", "start": 5, "end": 8})))
    twice = {"text": "\U0001f60d" * 4 + " tea pie", "start": 9, "end": 12}
    once = {"text": "\U0001f60d soup now", "start": 3, "end": 7}
    assert "several ways of counting, read as characters" in notes(parse(jsonl(twice)))
    assert [example.aspect for example in parse(jsonl(once, twice)).examples] == ["soup", "tea"]
