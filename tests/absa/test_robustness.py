"""Generating a robustness set, and scoring one."""

import json
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aalstm_absa import InputError
from aalstm_absa.app.cli import perturb
from aalstm_absa.app.data.example import Example
from aalstm_absa.app.data.reading import Notes
from aalstm_absa.app.models.classifier import Classifier
from aalstm_absa.app.perturb.edits import edited
from aalstm_absa.app.perturb.reversal import reversal
from aalstm_absa.app.perturb.variants import Settings, with_variants
from aalstm_absa.app.perturb.wordnet import DEBIAN_FOLDER, Lexicon, read_lexicon

from . import reviews

OPPOSITES = {"positive": "negative", "negative": "positive"}
LEXICON = Lexicon(
    {"good": ["bad"], "cheap": ["expensive"], "ugly": ["pretty"]},
    verbs=frozenset({"love", "work", "issue"}),
    nouns=frozenset({"love", "issue"}),
)


def marked(text, label):
    """The aspect is in <>, and each opinion in []."""
    plain, spans = "", {"<": [], "[": []}
    for part in re.split(r"(<.*?>|\[.*?\])", text):
        if part[:1] in spans:
            spans[part[0]].append((len(plain), len(plain) + len(part) - 2))
        plain += part.strip("<>[]")
    (span,) = spans["<"]
    return Example(plain, plain[slice(*span)], span, label, opinions=tuple(spans["["]))


def variants(*examples, seed=0):
    """The first example's, by strategy."""
    found = with_variants(examples, Settings(OPPOSITES, LEXICON, seed), Notes())
    return {e.strategy: (e.text, e.span, e.label, e.opinions) for e in found if e.id == "1"}


def expected(text, label):
    example = marked(text, label)
    return example.text, example.span, example.label, example.opinions


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[Good] <tea>", "[Bad] <tea>"),
        ("A [cheap] <tea>, and [GOOD]", "An [expensive] <tea>, and [BAD]"),
        ("It is an [ugly] <cup>", "It is a [pretty] <cup>"),
        ("It is a very [tasty] <tea>", "It is [not a very tasty] <tea>"),
        ("[Tasty] <tea>", "[Not tasty] <tea>"),
        ("The <tea> is [not good]", "The <tea> is [good]"),
        ("The <tea> isn't very [good]", "The <tea> is very [good]"),
        ("The <tap> [wo n't work]", "The <tap> will [work]"),
        ("The <tap> [does not work]", "The <tap> [does work]"),
        ("[Never good] <tea>", "[Good] <tea>"),
        ("I really [loved] the <tea>", "I [did not really love] the <tea>"),
        ("The <tap> [works]", "The <tap> [does not work]"),
        ("Some <tap> [issues]", "Some <tap> [not issues]"),
        ("No milk, [good] <tea>", "No milk, [bad] <tea>"),
    ],
)
def test_reversing_the_target(before, after):
    assert variants(marked(before, "positive"))["RevTgt"] == expected(after, "negative")


@pytest.mark.parametrize(
    "text",
    [
        "The <fan> is not [good] or cheap",
        "The <fan> is not good or [cheap]",
        "The <fan> [works] [good]",
        "The <fan> runs without [issues]",
    ],
)
def test_nothing_is_reversed_where_the_label_would_be_a_guess(text):
    assert "RevTgt" not in variants(marked(text, "negative"))


def test_the_three_strategies():
    found = variants(
        marked("The <tea> is [good] and the pie is cheap!", "positive"),
        marked("The tea is good and the <pie> is [cheap]!", "positive"),
        marked("Well, the <cups> were [ugly] but I stayed.", "negative"),
        marked("[Ugly] <tea>.", "negative"),
    )
    assert found == {
        None: expected("The <tea> is [good] and the pie is cheap!", "positive"),
        "RevTgt": expected("The <tea> is [bad] but the pie is cheap!", "negative"),
        "RevNon": expected("The <tea> is [good] but the pie is expensive!", "positive"),
        "AddDiff": expected(
            "The <tea> is [good] and the pie is cheap, but the cups were ugly!", "positive"
        ),
    }


def test_a_shared_opinion_and_a_neutral_label_are_left_alone():
    shared = [marked(text, "positive") for text in ("[good] <tea> or pie", "[good] tea or <pie>")]
    assert "RevNon" not in variants(*shared)
    assert set(variants(marked("<cups> are [fine]", "neutral"), *shared)) == {None, "AddDiff"}


FILLERS = [
    "and",
    "but",
    "not",
    "a",
    "An",
    "very",
    "isn't",
    "I",
    ",",
    ".",
    "ß",
    "İ",
    "🍣",
    "  ",
    "no",
]
OPINIONS = ["good", "Cheap", "UGLY", "not good", "works", "loved", "süß", "İyi", "never so tasty"]


@st.composite
def sentences(draw):
    """A sentence's examples. Aspects are numbered, so that each can be told from the others."""
    pieces, text, aspects, opinions = st.sampled_from([*FILLERS, *OPINIONS, "@", "@"]), "", [], []
    for piece in draw(st.lists(pieces, min_size=1, max_size=12)):
        word = f"Tea{len(aspects)}x{draw(st.integers(0, 9))}" if piece == "@" else piece
        if piece not in FILLERS:
            (aspects if piece == "@" else opinions).append((len(text), len(text) + len(word)))
        text += word + draw(st.sampled_from([" ", " ", "\n", ""]))
    chosen = st.lists(st.sampled_from(opinions + aspects or [None]), unique=True, max_size=3)
    labels = st.sampled_from([*OPPOSITES, "neutral"])
    return [
        Example(text, text[slice(*span)], span, draw(labels), opinions=tuple(sorted(draw(chosen))))
        for span in aspects
    ]


@settings(max_examples=150)
@given(st.lists(sentences(), max_size=3), st.integers(0, 9))
def test_every_span_still_spells_its_words(groups, seed):
    examples = [example for group in groups for example in group]
    for found in with_variants(examples, Settings(OPPOSITES, LEXICON, seed), Notes()):
        source = examples[int(found.id) - 1]
        assert found.text[slice(*found.span)] == found.aspect == source.aspect
        old, new = ([e.text[slice(*span)] for span in e.opinions] for e in (source, found))
        assert (found.text == source.text) == (found.strategy is None)
        if found.strategy != "RevTgt":
            assert (new, found.label) == (old, source.label)
            continue
        assert found.label == OPPOSITES[source.label]
        for before, after in zip(old, new, strict=True):
            last = before.split()[-1].lower()
            endings = (last, *LEXICON.antonyms.get(last, ()), {"works": "work"}.get(last, "love"))
            assert after == after.strip()
            assert after.lower().endswith(endings)


@pytest.fixture
def wordnet(tmp_path):
    """A made-up database in WordNet's format."""
    licence = "  1 A licence is here.\n  2 \n"
    contents = {
        "data.adj": "00000001 00 a 01 great 0 001 ! 00000002 a 0101 | good\n"
        "00000002 00 a 02 poor(p) 0 no_good 0 001 ! 00000001 a 0101 | bad\n"
        "00000003 00 s 01 grim 0 000 | dark\n",
        "index.adj": "great a 1 1 ! 1 1 00000001\ngrim a 2 0 2 1 00000003 00000002\n",
        "index.verb": "love v 1 0 1 1 00000009\n",
    }
    (folder := tmp_path / "wordnet/dict").mkdir(parents=True)
    for name in ("data.adj", "data.adv", "index.adj", "index.adv", "index.verb", "index.noun"):
        (folder / name).write_text(licence + contents.get(name, ""))
    return folder.parent


def test_reading_wordnet(wordnet):
    assert read_lexicon(wordnet) == Lexicon({"great": ["poor"]}, frozenset({"love"}))
    (wordnet / "dict/index.verb").write_text("love v many\n")
    with pytest.raises(InputError, match=r"index\.verb: line 1: is not in WordNet's format"):
        read_lexicon(wordnet)


@pytest.mark.skipif(not DEBIAN_FOLDER.is_dir(), reason="Debian's wordnet-base is not installed")
def test_the_real_wordnet():
    lexicon = read_lexicon(DEBIAN_FOLDER)
    for word, opposite in {
        "cheap": "expensive",
        "fine": "not fine",
        "works": "does not work",
    }.items():
        edit, _ = reversal(f"it {word}", (3, 3 + len(word)), (0, 2), lexicon, random.Random(0))
        assert edited(f"it {word}", [edit]) == f"it {opposite}"


@pytest.fixture
def mine(tmp_path):
    examples = reviews.with_opinions(reviews.two_sided(10))
    (tmp_path / "mine.jsonl").write_text(reviews.as_opinion_lines(examples))
    return "mine.jsonl"


def test_the_command_is_seeded_and_marks_what_it_made(aalstm, mine, wordnet, tmp_path, monkeypatch):
    command = "perturb", mine, "--wordnet", wordnet
    result = aalstm(*command)
    assert aalstm(*command).out == result.out != aalstm(*command, "--seed", 1).out
    assert "generated by RevTgt: 20" in result.err
    assert any(row["opinion_words"] == ["poor"] for row in result.records)
    assert all(row["generated"] == (row["strategy"] != "source") for row in result.records)
    aalstm(*command, "--out", "hard.jsonl")
    assert (tmp_path / "hard.jsonl").read_text() == result.out
    assert "already exists" in aalstm(*command, "--out", "hard.jsonl", fails=True).err

    again = aalstm("perturb", "hard.jsonl", "--wordnet", wordnet).records
    assert sum(not row["generated"] for row in again) == 20
    assert again[0]["original_id"] == "1"

    monkeypatch.setattr(perturb, "DEBIAN_FOLDER", tmp_path / "absent")
    negated = aalstm("perturb", mine)
    assert "no WordNet" in negated.err
    assert any(row["opinion_words"] == ["not great"] for row in negated.records)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ("text,aspect,opinion\nGood tea,tea,Good", [], "has no labels"),
        ("text,aspect,label\nGood tea,tea,positive", [], "found no opinion column"),
        ("text,aspect,opinion,label\nGood tea,tea,Good,1", [], "name two with --positive"),
        ("text,aspect,opinion,label\nGood tea,pie,Good,positive", [], "no labelled aspect is in"),
        ("text,aspect,opinion,label\na b,a,b,up", ["--positive=UP", "--wordnet=."], "data.adj"),
    ],
)
def test_what_cannot_be_perturbed(aalstm, tmp_path, rows, options, message):
    (tmp_path / "rows.csv").write_text(rows)
    assert message in aalstm("perturb", "rows.csv", *options, fails=True).err


def test_scores_by_strategy_and_the_robustness_score(train, aalstm, tmp_path, monkeypatch):
    train()
    monkeypatch.setattr(Classifier, "answer", lambda *_: 1)  # always positive
    labels = {"a": 1, "a_adv1": 0, "a_adv3": 1, "b": 1, "b_adv2": 1, "b_adv3": 1, "c": 0, "d": 1}
    rows = {
        key: {"sentence": key, "term": key, "polarity": ["negative", "positive"][n], "id": key[0]}
        for key, n in labels.items()
    }
    (tmp_path / "arts.json").write_text(json.dumps(rows))
    (scores,) = aalstm("evaluate", "model", "arts.json", "--json").records
    assert (scores["ars"], scores["ars_units"], scores["accuracy"]) == (50, 4, 75)
    by_strategy = {
        name: (s["examples"], s["accuracy"]) for name, s in scores["by_strategy"].items()
    }
    assert by_strategy == {
        "source": (4, 75),
        "RevTgt": (1, 0),
        "RevNon": (1, 100),
        "AddDiff": (2, 100),
    }
    assert "robustness score 50.00, on 4" in aalstm("evaluate", "model", "arts.json").out
    assert "ars" not in aalstm("evaluate", "model", "test.csv", "--json").records[0]


def test_a_generated_set_is_scored_as_arts_is(train, aalstm, mine, wordnet):
    train()
    aalstm("perturb", mine, "--wordnet", wordnet, "--out", "hard.jsonl")
    (scores,) = aalstm("evaluate", "model", "hard.jsonl", "--json").records
    assert (list(scores["by_strategy"]), scores["ars_units"]) == (
        ["source", "RevTgt", "AddDiff"],
        20,
    )
