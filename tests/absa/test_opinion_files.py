import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aalstm_absa import InputError
from aalstm_absa.app.data.example import Example
from aalstm_absa.app.data.opinions import runs, tags_of

from . import reviews
from .test_readers import SAVED

TEXT = 'The "crème" brûlée is not bad , and cheap'
EXAMPLE = Example(TEXT, '"crème" brûlée', (4, 18), id="7", opinions=((22, 29), (36, 41)))
HEADER = "s_id\tsentence\ttarget_tags\topinion_words_tags\n"


def test_tags_read_the_same_however_they_were_saved(parse):
    for name, save in SAVED.items():
        assert parse(save(reviews.as_towe([EXAMPLE])), task="opinion").examples == [EXAMPLE], name


@given(st.data())
def test_any_tagged_words_come_back(parse, data):
    words = data.draw(st.lists(st.text('aÉ\\",.B寿', min_size=1, max_size=4), min_size=1))
    starts = [sum(len(word) + 1 for word in words[:index]) for index in range(len(words))]
    tags = data.draw(st.lists(st.integers(0, 2), min_size=len(words), max_size=len(words)))
    spans = tuple((starts[a], starts[b - 1] + len(words[b - 1])) for a, b in runs(tags))
    text = " ".join(["x", *words])
    example = Example(text, "x", (0, 1), id="1", opinions=tuple((a + 2, b + 2) for a, b in spans))
    assert parse(reviews.as_towe([example]), task="opinion").examples == [example]
    assert runs(tags_of(runs(tags), len(tags))) == runs(tags)


def test_a_stray_i_is_ignored_and_overlapping_runs_join():
    assert runs([2, 1, 2, 1, 0, 2]) == [(1, 3), (3, 4)]
    assert tags_of([(1, 3), (0, 2), (3, 4)], 5) == [1, 2, 2, 1, 0]


@pytest.mark.parametrize(
    "cell",
    [
        '"[[0, 4], [13, 18]]"',
        '"[(13, 18), (0, 4)]"',
        "0-4; 13-18",
        '"[[0.0, 4.0], [""13"", ""18""]]"',
        "Good; CHEAP",
        "good|cheap",
        '"good, cheap"',
        '"[""Good"", ""cheap""]"',
        "\"['Good', 'cheap']\"",
    ],
)
def test_opinions_in_a_cell(parse, cell):
    data = parse(f"text,aspect,Opinion Words\nGood tea and cheap,tea,{cell}\n", task="opinion")
    assert data.examples[0].opinions == ((0, 4), (13, 18))


def test_words_are_found_nearest_the_aspect_or_counted(parse):
    rows = "text,aspect,opinion\ngood pie and good tea,tea,good;fine\nSome tea,tea,\n"
    data = parse(rows, task="opinion")
    assert [example.opinions for example in data.examples] == [((13, 17),), ()]
    assert data.notes.counts["opinions left out, not in the text"] == 1


def test_words_are_not_found_inside_a_word_or_the_aspect(parse):
    rows = "text,aspect,opinion\nThe fan looks fine,fan,ok\nfast fan is fast,fast fan,fast\n"
    data = parse(rows, task="opinion")
    assert [example.opinions for example in data.examples] == [((12, 16),)]
    assert data.notes.counts["dropped, none of its opinions is in the text"] == 1


def test_offsets_that_counted_crlf_or_miss_their_words_are_moved(parse):
    rows = 'text,aspect,start,opinions\r\n"Hi\r\nok\r\ntea is good",tea,8,15-19\r\n'
    assert parse(rows, task="opinion").examples[0].opinions == ((15, 19),)
    rows = "text,aspect,opinions,opinion_words\ntea is good,tea,4-6,good\n"
    assert parse(rows, task="opinion").examples[0].opinions == ((7, 11),)


def test_a_users_own_strategies_and_ids_make_no_robustness_set(parse):
    rows = "id,text,aspect,label,Strategy,strategy\nshop_adv1,Good tea,tea,good,a,b\n"
    assert parse(rows).examples[0].strategy is None


def test_rows_of_one_aspect_are_merged_unless_asked(parse):
    first, second = (replace(EXAMPLE, opinions=(span,)) for span in EXAMPLE.opinions)
    other = replace(EXAMPLE, aspect="The", span=(0, 3), opinions=())
    file = reviews.as_towe([first, other, second])
    assert parse(file, task="opinion").examples == [EXAMPLE, other]
    assert parse(reviews.as_towe([EXAMPLE, first, second]), task="opinion").examples == [EXAMPLE]
    assert parse(file, task="opinion", row_wise=True).examples == [first, other, second]
    assert parse(reviews.as_towe([EXAMPLE] * 2), task="opinion").examples == [EXAMPLE] * 2


def test_arts_oe_json_is_repaired(parse):
    def term(name, start, words, positions):
        places = {"from": start, "to": start + len(name), "opinion_position": positions}
        return {"term": name, "opinion_words": words, **places}

    terms = {
        "a": term("tea", 9, ["not Good"], [[0, 1]]),
        "b": term("pie", 20, ["nice", "cheap"], [[14, 19]]),
    }
    record = {"sentence": "Not good tea, cheap pie", "term_list": terms}
    data = parse(json.dumps({"1_revTgt_0": record}), task="opinion")
    assert [(e.opinions, e.strategy) for e in data.examples] == [
        (((0, 8),), "RevTgt"),
        (((14, 19),), "RevTgt"),
    ]
    assert sum(not note.startswith("read ") for note in data.notes.counts) == 2


def test_a_strategy_in_one_id_is_its_sentences(parse):
    other = replace(EXAMPLE, aspect="The", span=(0, 3), id="7_1_revNon")
    rows = reviews.as_towe([EXAMPLE, other, replace(EXAMPLE, text=TEXT + " too")])
    strategies = [example.strategy for example in parse(rows, task="opinion").examples]
    assert strategies == ["RevNon", "RevNon", None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "1\ta b\ta\\B\ta\\O b\\B", "line 2: the sentence has 2 words, and 1 are tagged"),
        (HEADER + "1\ta b\ta\\B b\\X\ta\\O b\\B", r"line 2: expected a word with \\B"),
        (HEADER + "1\ta b\tc\\B d\\O\ta\\O b\\B", "the tagged words are not the sentence's"),
        ('{"text": "a b", "aspect": "a", "opinions": [[2, 9]]}', r"\[2, 9\] marks no part"),
        ('{"text": "a b", "aspect": "a", "opinions": [[2.5, 3]]}', "an opinion is"),
        ("text,aspect,opinions\na b,a,1-2;3", r"expected \[start, end\] pairs"),
        ('text,aspect,opinions\na b,a,"[[-1, 3]]"', r"expected \[start, end\] pairs"),
        ("text,aspect,opinions\na b,a," + "b;" * 101, "the limit is 100"),
        ("text,aspect,label\na b,a,positive", "name it with --opinion-column"),
        ("a $T$\nb\n1", "line 1: gives no opinions"),
    ],
)
def test_what_is_refused(parse, text, message):
    with pytest.raises(InputError, match=message):
        parse(text, task="opinion")


def test_a_file_of_tags_names_its_task(parse):
    with pytest.raises(InputError, match="--task opinion"):
        parse(reviews.as_towe([EXAMPLE]))
