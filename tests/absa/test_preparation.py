"""From a user's text to a model's input, by the same way in every command."""

import doctest
import inspect
import re
import shlex
from itertools import product

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from aalstm_absa import InputError, load
from aalstm_absa.app.data.example import Example, prepared
from aalstm_absa.app.data.files import read
from aalstm_absa.app.data.reading import ReadOptions
from aalstm_absa.app.data.sentences import sentences
from aalstm_absa.app.data.terms import words_within
from aalstm_absa.app.models.migrations import early_search
from aalstm_absa.text.cleaning import plain_text, without_markup

from .reviews import FORMAT_1, jsonl, notes
from .test_manual import blocks


@pytest.mark.parametrize(
    "expected",
    [
        ["Fine tea", "\n", "Grim view", "\r\n", "Cold pie"],
        [
            "It began well.",
            " ",
            "Then it went flat :(",
            " ",
            "The tea was cold.",
            " ",
            "The pie was fine :)",
        ],
        ['"The tea was cold.', " ", 'The pie was fine."'],
        [
            "The tea was cold.",
            " ",
            "(It's Dr. Lee's.)",
            " ",
            "\u201cThe pie wasn't.",
            " ",
            "So we left.\u201d",
        ],
        ["Fine tea \U0001f60d", " ", "Grim view"],
    ],
)
def test_where_sentences_end(expected):
    text = "".join(expected)
    assert [text[slice(*span)] for span in sentences(text)] == expected[::2]


def test_markup_and_what_is_ignored_do_not_reach_the_model():
    model, plain = load(FORMAT_1 / "aalstm"), "tea & view great"
    text = "<p>View awful<br />tea &amp; <b>view</b> great</p> Tea: 1, View: 2"
    (found,) = model.analyze([text], "tea & view", split=True, ignore=r"\w+: \d,?")
    assert found["probabilities"] == model.predict(plain, "tea & view")[0]["probabilities"]
    assert (found["text"], found["aspect"]) == (text, "tea &amp; <b>view")
    assert text[found["sentence_start"] : found["sentence_end"]] == "tea &amp; <b>view</b> great"
    assert [len(model.analyze([text], "tea", ignore=each)) for each in ([], r"Tea: \d")] == [2, 1]
    with pytest.raises(InputError, match="is not a regular expression"):
        model.analyze([text], "tea", ignore="(")


MEANINGS = {
    "wasn&#39;t": "wasn't",
    "wasn&amp;#x27;t": "wasn't",
    r"wasn\'t": "wasn't",
    "caf&eacute;&nbsp;&#x1F60D;": "caf\u00e9\u00a0\U0001f60d",
    r"caf\u00e9 \ud83d\ude0d": "caf\u00e9 \U0001f60d",
    '<a href="x">good</a><BR/>': "good\n",
    "good&lt;br /&gt;": "good\n",
    r"good.\nBad\r\n\nnice\\n\tthen": "good.\nBad\n\nnice\n\tthen",
    r"A:\nGood": "A:\nGood",
    "good_x000D_": "good\n",
    **{same: same for same in ("<3 <sigh>", "R&D; &notes;", r"C:\new\tab", r"jam\toast", "a \\ n")},
}


@pytest.mark.parametrize("written", MEANINGS)
def test_what_a_model_reads(written):
    assert without_markup(written) == MEANINGS[written]


@given(st.lists(st.sampled_from(list(MEANINGS)), max_size=5))
def test_each_character_leads_back_to_its_source(parts):
    plain = plain_text(text := " ".join(parts))
    assert plain.text == " ".join(MEANINGS[part] for part in parts)
    for word in re.finditer(r"\S+", plain.text):
        span = plain.in_original(word.span())
        assert without_markup(text[slice(*span)]) == word[0]
        assert plain.from_original(span) == word.span()


@pytest.mark.parametrize(
    ("text", "term", "marked"),
    [
        ("Soggy fish &amp; chips", "fish & chips", "fish &amp; chips"),
        ("Soggy fish & chips", "fish &amp; chips", "fish & chips"),
        (r"Fine.\nService was slow", "service", "Service"),
        ("A <b>wine</b> list", "wine list", "wine</b> list"),
        ("Tea &amp; a loud amp", "amp", "amp"),
    ],
)
def test_a_term_is_found_through_markup(parse, text, term, marked):
    (example,) = parse(jsonl({"text": text, "aspect": term})).examples
    assert example.span == (start := text.rindex(marked), start + len(marked))


def test_an_early_checkpoints_terms_are_found_as_they_were(parse):
    rows = jsonl(*({"text": r"Tea &amp; amp\nJam", "aspect": term} for term in ("amp", "jam")))
    with early_search():
        assert [example.span for example in parse(rows).examples] == [(5, 8), None]
    assert [example.span for example in parse(rows).examples] == [(10, 13), (15, 18)]


def test_opinions_move_with_their_text_and_an_aspect_in_markup_is_dropped():
    text = "<i>Tea</i> wasn&#39;t hot"
    rows = [
        {"text": text, "start": a, "end": b, "opinions": "wasn't hot"} for a, b in [(3, 6), (1, 2)]
    ]
    data = read(rows, ReadOptions("opinion"))
    assert data.examples == [Example("Tea wasn't hot", "Tea", (0, 3), opinions=((4, 14),))]
    assert "nothing but markup: 1 (first at line 2)" in notes(data)


@settings(max_examples=6, phases=[Phase.generate])
@given(*[st.lists(st.sampled_from(list(MEANINGS)), min_size=1, max_size=6)] * 2)
def test_every_command_gives_a_model_the_same_tokens(aalstm, tmp_path, before, after):
    def tokens(*command):
        """The ids that the model's embeddings are asked for, of the text and of the aspect."""
        seen = set()

        def record(module, arguments):
            if isinstance(module, torch.nn.Embedding):
                seen.add(tuple(arguments[0].flatten().tolist()))

        with torch.nn.modules.module.register_module_forward_pre_hook(record):
            aalstm(*command, "--device", "cpu")
        return seen

    parts, aspect = [*before, "fish &amp; chips", *after], "fish & chips"
    text, plain = " ".join(parts), " ".join(MEANINGS.get(part, aspect) for part in parts)
    row = {"text": text, "aspect": aspect}
    (tmp_path / "rows").write_text(jsonl(row, row | {"label": "no"}))
    (tmp_path / "one").write_text(jsonl(row))
    small = "--hidden-size", 4, "--epochs", 1, "--batch-size", 1, "--overwrite"
    trained = tokens("train", "--train", "rows", "--dev", "one", "--out", "m", *small)
    assert len(trained) == 2
    assert tokens("evaluate", "m", "one") == tokens("predict", "m", "one") == trained
    for command, given_text in product(["predict", "explain"], [text, plain]):
        assert tokens(command, "m", "--text", given_text, "--aspect", aspect) == trained


def test_an_explanation_indexes_the_users_text(aalstm):
    text = r"<p>Hm.\nTea wasn&#39;t great"
    command = FORMAT_1 / "aalstm", "--text", text, "--aspect", "tea", "--json"
    (explained,), (predicted,) = (aalstm(name, *command).records for name in ("explain", "predict"))
    words = explained.pop("words")
    assert explained == predicted | {"probabilities": pytest.approx(predicted["probabilities"])}
    assert [word["word"] for word in words] == ["Hm", ".", "Tea", "was", "n't", "great"]
    assert [text[word["start"] : word["end"]] for word in words[2:5]] == ["Tea", "was", "n&#39;t"]


@pytest.mark.parametrize(
    "marked",
    [
        "|food| \U0001f924",
        "|cheese pizza|\u2764\ufe0f",
        "\U0001f44d\U0001f3fd |food|....",
        '"|food|"\u2026!',
        "- |food| :D <3",
        "#|food|) 1\ufe0f\u20e3",
        '|pizza ("large")|.',
        '|"fresh" fish|,',
        "|C++|.",
        "|$5 menu|",
        '|15"|,',
        "|A.C.|..",
        "|cafe\u0301|!",
        "|\u5bff\u53f8|\u3002",
    ],
)
def test_a_found_term_is_trimmed_to_its_words(marked):
    text = "A " + marked.replace("|", "")
    assert text[slice(*words_within(text, (2, len(text))))] == marked.split("|")[1]


@pytest.mark.parametrize("function", [prepared, words_within])
def test_the_docstrings_examples(function):
    assert doctest.testmod(inspect.getmodule(function)).failed == 0


def test_the_manuals_examples(aalstm, tmp_path):
    (tmp_path / "a.csv").write_text(blocks("docs/data.md", "csv")[0])
    assert aalstm("data", "convert", "a.csv").out == blocks("docs/data.md", "json")[0]
    (tmp_path / "model").symlink_to(FORMAT_1 / "aalstm")
    (command,) = (shlex.split(b)[1:] for b in blocks("docs/absa.md", "sh") if "--ignore" in b)
    (found,) = aalstm(*command, "--aspect", "soup", "--json").records
    (plain,) = load("model").predict("The soup was awful.", "soup")
    assert found["probabilities"] == plain["probabilities"]
