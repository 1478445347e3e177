import gzip
import io
import json
import zipfile

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from aalstm_absa import InputError
from aalstm_absa.app.data import json_values
from aalstm_absa.app.data.example import Example
from aalstm_absa.app.data.source import LONGEST_RECORD
from aalstm_absa.text.spans import LONGEST_TEXT

from . import reviews as r
from .reviews import notes

EXAMPLES = [
    Example('The crème brûlée, "small"; fine.', "crème brûlée", (4, 16), "neutral"),
    Example("<3 the tea & hate the other tea", "tea", (28, 31), "negative"),
    Example("寿司はおいしい 🍣", "寿司", (0, 2), "positive"),
]


def as_spark(examples, delimiter=","):
    def cell(value):
        if not set(text := str(value)) & {'"', "\n", delimiter}:
            return text
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    rows = [r.record(examples[0]), *(r.record(example).values() for example in examples)]
    return "".join(delimiter.join(map(cell, row)) + "\n" for row in rows)


WHOLE_TEXT_WRITERS = [r.as_csv, r.as_tsv, r.as_jsonl, r.as_array, r.as_arts, r.as_xml]
WRITERS = [*WHOLE_TEXT_WRITERS, r.as_three_line, r.as_tagged, as_spark]


def zipped(*names, text="a"):
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, text)
    return output.getvalue()


SAVED = {
    "clean": lambda text: text,
    "bom-crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r"),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank-rows": lambda text: "\n" + text.replace("\n", "\n \n"),
    "title": lambda text: "Reviews, spring export\n\n" + text,
    "no-last-newline": str.rstrip,
    "gzip": lambda text: gzip.compress(text.encode()),
    "zip": lambda text: zipped("reviews", text=text),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_reads_the_same_however_it_was_saved(parse, writer):
    for name, save in SAVED.items():
        assert parse(save(writer(EXAMPLES))).examples == EXAMPLES, name


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\nReview Text;Aspect Term;POLARITY;;\n;;;;\nGood tea;tea; Positive ;;\n",
        'text, aspect, label\n"Good tea", tea, positive\n',
        ",sentence,term,from,to,sentiment\n0,Good tea,tea,5.0,8.0,positive\n",
        "text|start|end|label\nGood tea|5|8|positive\ntext|start|end|label\n",
        '{"meta": {}, "Text": "Good tea", "ASPECT": "tea", "Label": "POSITIVE", "start": NaN}',
        '<Sentences><SENTENCE><Text>Good tea</Text><ASPECTTERM Term="tea" Polarity="Positive"/>'
        "</SENTENCE></Sentences>",
        "text,aspect,label,from\nGood tea,tea,positive,a friend\n",
        "Good $t$\ntea\nPOSITIVE",
        "Good $T$\ntea\n+1.0",
    ],
    ids=range(9),
)
def test_other_spellings(parse, text):
    assert parse(text).examples == [Example("Good tea", "tea", (5, 8), "positive")]


def _examples(characters):
    text = st.text(characters, max_size=12)
    words = text.filter(lambda word: word and word == word.strip())

    def build(before, aspect, after, label):
        return Example(before + aspect + after, aspect, (len(before), len(before + aspect)), label)

    labels = st.sampled_from(["positive", "negative", "neutral"])
    return st.lists(st.builds(build, text, words, text, labels), min_size=1, max_size=4)


_PRINTABLE = st.characters(exclude_categories=["Cc", "Cs", "Cn"]) | st.sampled_from(
    "\"',;|<>&\\{[ "
)


@pytest.mark.parametrize("writer", WHOLE_TEXT_WRITERS)
@given(examples=_examples(_PRINTABLE | st.sampled_from("\n\t")))
def test_any_text_comes_back(parse, writer, examples):
    assert parse(writer(examples)).examples == examples


@pytest.mark.parametrize("writer", [r.as_three_line, r.as_tagged])
@given(examples=_examples(_PRINTABLE))
def test_any_stripped_line_comes_back(parse, writer, examples):
    assume(all(example.text == example.text.strip() for example in examples))
    assume(not examples[0].text.startswith("\ufeff"))  # which there is a byte-order mark
    assert parse(writer(examples), zero_label="neutral").examples == examples


@pytest.mark.parametrize("writer", [*WRITERS, r.as_parsed])
@given(data=st.data())
def test_a_damaged_file_gives_sound_examples_or_a_message(parse, writer, data):
    content = writer(EXAMPLES).encode()
    start = data.draw(st.integers(0, len(content)))
    end = data.draw(st.integers(start, start + 30))
    patch = data.draw(st.binary(max_size=2) | st.sampled_from([b'"', b"\n", b"-9", b"[]", b"null"]))
    try:
        examples = parse(content[:start] + patch + content[end:]).examples
    except InputError:
        return
    assert examples
    assert all(not e.span or e.text[slice(*e.span)] == e.aspect for e in examples)


def test_json_is_read_across_its_window(monkeypatch):
    monkeypatch.setattr(json_values, "LONGEST_RECORD", 40)
    values = [{"n": "x" * (n % 20)} for n in range(100)]
    lines = enumerate(json.dumps(values, indent=1).splitlines(keepends=True), 1)
    assert list(json_values.members(lines)) == [(2 + 3 * n, None, values[n]) for n in range(100)]


def test_what_is_dropped_or_repaired_is_counted(parse):
    data = parse(
        "text,aspect,start,end,label\n"
        "steak and tea and tea,tea,,,good\n"
        "steak and tea and tea,tea,17,20,good\n"
        "Tea time,tea,0,3,5.0\n"
        "Tea time,cake,,,bad\n"
        "Tea time,time,,,Conflict\n"
        "Tea time,time,,,\n"
        ",time,,,bad\n"
    )
    assert [(e.aspect, e.span, e.label) for e in data.examples] == [
        ("tea", (10, 13), "good"),
        ("tea", (18, 21), "good"),
        ("Tea", (0, 3), "5"),
        ("cake", None, "bad"),
    ]
    assert sorted(data.notes) == [
        "dropped, labelled conflict: 1 (first at line 6)",
        "dropped, no label: 1 (first at line 7)",
        "dropped, no text: 1 (first at line 8)",
        "kept without a position, aspect not in the text: 1 (first at line 5)",
        "no offsets, so the first of several mentions was taken: 1 (first at line 2)",
        "repaired, aspect's case or spacing taken from the text: 1 (first at line 4)",
        "repaired, offsets moved to the aspect's nearest mention: 1 (first at line 3)",
    ]


def test_opinions_of_2016(parse):
    def opinion(target, category, polarity, start):
        place = f'target="{target}" from="{start}" to="{start + 3}"'
        return f'<Opinion {place} category="{category}" polarity="{polarity}"/>'

    xml = "".join(
        [
            "<Reviews><Review><sentences><sentence><text>tea, pie</text><Opinions>",
            opinion("tea", "DRINKS#QUALITY", "positive", 0),
            opinion("tea", "DRINKS#PRICES", "positive", 0),
            opinion("pie", "FOOD#QUALITY", "positive", 5),
            opinion("pie", "FOOD#PRICES", "negative", 5),
            opinion("NULL", "SERVICE#GENERAL", "neutral", 0),
            "</Opinions></sentence></sentences></Review></Reviews>",
        ]
    )
    assert parse(xml).examples == [Example("tea, pie", "tea", (0, 3), "positive")]
    assert parse(xml, keep_conflict=True).examples[1].label == "conflict"
    categories = parse(xml, task="category").examples
    assert categories[4:] == [Example("tea, pie", "SERVICE#GENERAL", None, "neutral")]


def test_accents_match_however_they_are_encoded(parse):
    (example,) = parse("text,aspect,label\nBon the\u0301,th\u00e9,bien").examples
    assert example.span == (4, 8)


def test_several_marks_in_a_line(parse):
    (filled,) = parse("$T$ -LRB- $T$ -RRB-\ntea\n0", zero_label="neutral").examples
    assert filled == Example("tea ( tea )", "tea", (0, 3), "neutral")
    tagged = parse("[B-ASP]tea[E-ASP], [B-ASP]pie[E-ASP] $LABEL$ Positive, -1").examples
    assert [(e.span, e.label) for e in tagged] == [((0, 3), "positive"), ((5, 8), "negative")]


@pytest.mark.parametrize("delimiter", ",\t")
@given(examples=_examples(st.sampled_from('a ",\n\t')))
def test_quotes_escaped_with_a_backslash(parse, delimiter, examples):
    assert parse(as_spark(examples, delimiter)).examples == examples


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        ([r'"A \"tea\".\nC:\\"', r'"tea, C:\\"'], ['A "tea".\\nC:\\', "tea, C:\\"]),
        (['"tea, C:\\"', '"A ""tea"""'], ["tea, C:\\", 'A "tea"']),
        ([r'"A \""tea\"""', r'"tea 9\"""'], [r"A \"tea\"", r"tea 9\""]),
    ],
    ids=["escaped", "doubled", "doubled after a backslash"],
)
def test_other_backslashes_stay(parse, cells, texts):
    data = parse("text,aspect,label\n" + "".join(f"{cell},tea,yes\n" for cell in cells))
    assert [example.text for example in data.examples] == texts


def test_quotes_in_an_unquoted_tsv(parse):
    texts = ['"Good" tea', '"Good tea, he said', "Cold tea", 'A tea cup of 8"']
    rows = "".join(f"{text}\ttea\tyes\n" for text in texts)
    assert [example.text for example in parse("text\taspect\tlabel\n" + rows).examples] == texts


def test_a_stray_value_does_not_become_a_class(parse):
    export = '\ufeff"text","aspect","label"\ntea,tea,yes\npie,pie,NA\n'
    assert [example.label for example in parse(export * 2).examples] == ["yes", "yes"]


def test_offsets_that_counted_crlf(parse):
    (example,) = parse(
        'text,aspect,start,label\n"a\r\nb\r\nc\r\nd\r\ntea, tea",tea,12,yes'
    ).examples
    assert example.span == (12, 15)


def test_named_columns_and_encodings(aalstm, tmp_path):
    (tmp_path / "f").write_bytes("Avis;Sujet;target\nBon thé;thé;Bien\n".encode("cp1252"))
    names = ["--text-column", "avis", "--aspect-column", "Sujet", "--label-column", "target"]
    assert aalstm("data", "convert", "f", *names, "--encoding", "cp1252").records == [
        {"text": "Bon thé", "aspect": "thé", "start": 4, "end": 7, "label": "bien"}
    ]


_HEADER, _LONG = "text,aspect,label\n", "x" * (LONGEST_RECORD + 20_000)
_ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
BROKEN = {
    "is empty": " \n",
    "holds no examples; dropped, labelled conflict: 1": _HEADER + "tea,tea,conflict",
    "line 1: 'Good tea,tea,yes' begins no known format": "Good tea,tea,yes\n",
    "line 1: found no label column among 'text', 'aspect'": "text,aspect\ntea,tea\n",
    "line 1: found no aspect column .* --task category": "text,category,label\na,b,c",
    "line 1: two columns are named 'text'": "text,Text,aspect,label\n",
    "line 2: has 4 cells, but the header has 3": _HEADER + "Good, hot tea,tea,yes\n",
    "line 2: a quoted cell is not closed": _HEADER + '"Good tea,tea,yes\nmore,tea,yes\n',
    "line 2: the start offset is 'one'": "text,aspect,label,start\ntea,tea,yes,one\n",
    "line 2: not UTF-8 text; .*--encoding cp1252": (_HEADER + "thé,thé,oui").encode("cp1252"),
    "line 1: holds a NUL": _HEADER.encode("utf-16-le"),
    "the compressed data is damaged": gzip.compress(r.as_csv(EXAMPLES).encode())[:-9],
    "is a spreadsheet": zipped("[Content_Types].xml", "sheet"),
    "is an old or a password-protected Excel": b"\xd0\xcf\x11\xe0\xa1\xb1",
    "holds 2 files": zipped("a", "b"),
    "holds no examples; dropped, line of a record": "a $T$\n1\n",
    "line 3: the label is '2'": "a $T$\ntea\n2\n",
    "holds no examples; dropped, no aspect between": "[B-ASP]tea $LABEL$ yes",
    "line 4: broken JSON": r.as_jsonl(EXAMPLES) + '{"text": ',
    "line 23: broken JSON: expected ',' or ']', got the end": r.as_array(EXAMPLES)[:-1],
    "line 1: broken JSON: nested too deeply": '{"text": ' + "[" * 100_000,
    "line 1: 'aspect' holds \\['a'\\]": '{"text": "a", "aspect": ["a"], "label": 1}',
    "line 1: the text holds half of a surrogate": '{"text": "\\ud83d", "aspect": "a", "label": 1}',
    "line 5: broken XML: mismatched tag": "\n\n<sentences>\n<sentence>\n</sentences>",
    "line 2: XML with a DTD": '\n<!DOCTYPE s [<!ATTLIST text note CDATA "long">]><sentences/>',
    "line 1: XML with a DTD": f"<!DOCTYPE s [{_ENTITIES}]><sentences>&e12;</sentences>",
    "has no aspect term; try --task category": "<sentence><aspectCategory/></sentence>",
    "line 2: the text has 100,001 characters": _HEADER + "x" * (LONGEST_TEXT + 1) + ",x,y",
    "line 1: the text is over the limit": "$T$" * 9000 + "\n" + "x" * 9000 + "\n1",
    "line 1: a record is longer": _LONG,
    "line 2: a record is longer": _HEADER + '"' + ("x" * 999 + "\n") * 1100,
    "line 3: a record is longer": f"<sentences>\n\n<sentence><text>{_LONG}",
    "line 4: a record is longer": f'[\n\n\n{{"text": "{4 * _LONG}',
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_is_named_with_its_line_and_cause(parse, message):
    with pytest.raises(InputError, match=f"file: {message}"):
        parse(BROKEN[message])


def test_the_command_gives_one_line_for_a_missing_file(aalstm):
    result = aalstm("data", "convert", "absent.csv", fails=True)
    assert result.err == "error: absent.csv: No such file or directory\n"


@pytest.mark.parametrize("delimiter", ",;\t")
def test_rows_between_two_stray_quotes(parse, delimiter):
    rows = ["text|aspect|label", '"Good pie|pie|yes', "Flat cola|cola|no", 'A tray of 9"|tray|yes']
    examples = parse("\n".join(rows).replace("|", delimiter)).examples
    assert [example.aspect for example in examples] == ["pie", "cola", "tray"]


def test_a_text_of_several_lines_stays_one(parse):
    data = parse('text,aspect,label\n"Hot, fresh, cheap\nGood pie",pie,yes\n')
    assert [example.text for example in data.examples] == ["Hot, fresh, cheap\nGood pie"]
    assert "may be rows" in notes(data)
    assert "may be rows" in notes(parse('text,aspect,label\n"A pie,pie,no\nA, b,b,no\n9",9,no'))


@pytest.mark.parametrize(
    ("content", "aspects", "note"),
    [
        ("a $T$\ntea\n1\nHot pie\npie\n-1\nb $T$\njam\n0", ["tea", "pie", "jam"], "no $T$"),
        ("Hot pie\npie\nNegative\nb $T$\njam\n0", ["pie", "jam"], "no $T$"),
        ("a $T$\n\n1\nb $T$\njam\n0\nc $T$\ntea", ["jam"], "lacks one of its three: 4"),
        ("[B-ASP]pie[E-ASP], more [B-ASP]Pie[E-ASP] $LABEL$ 1", ["pie"], "marked twice"),
        ("[B-ASP]a[E-ASP] [B-ASP]b[E-ASP] $LABEL$ 1\n[B-ASP]c[E-ASP] $LABEL$ 1", ["c"], "dropped"),
        ("no mark $LABEL$ 1\n[B-ASP]b $LABEL$ 1\n[B-ASP]c[E-ASP] $LABEL$ 1", ["c"], "[E-ASP]: 2"),
    ],
)
def test_one_bad_record_does_not_stop_a_file(parse, content, aspects, note):
    data = parse(content, zero_label="neutral")
    assert [example.aspect for example in data.examples if example.span] == aspects
    assert note in notes(data)


def test_triplets(parse):
    text = "Fish cake not bad , cheap ; tea hot , weak"
    triplets = (
        "[([0, 1], [2, 3], 'POS'), ([0, 1], [5], 'POS'), ([7], [8], 'POS'), ([7], [10], 'NEG')]"
    )
    content = f"{text}####{triplets}\nWe left .####[]\n"
    for name, save in SAVED.items():
        assert parse(save(content)).examples == [Example(text, "Fish cake", (0, 9), "positive")], (
            name
        )
    found = parse(content, task="opinion").examples
    assert [[text[slice(*span)] for span in each.opinions] for each in found] == [
        ["not bad", "cheap"],
        ["hot", "weak"],
    ]
    for broken, message in ("a####[([1], [0], 'POS')]", "no word 1"), ("a####[([0], 5)]", "a list"):
        with pytest.raises(InputError, match=message):
            parse(broken)


@pytest.mark.parametrize(
    ("declared", "saved", "named"),
    [
        ("ISO-8859-1", "latin-1", None),
        ("UTF-8", "cp1252", "cp1252"),
        ("UTF-16", "utf-8", None),
        ("UTF-8", "utf-32", None),
        ("UTF-8", "utf-16", "cp1252"),
        ("UTF-8", "utf-8-sig", "cp1252"),
        ("UTF-8", "utf-16-le", "utf-16-le"),
        ("UTF-8", "mac_roman", "mac_roman"),
    ],
)
def test_a_mark_comes_before_the_named_encoding_and_that_before_a_declaration(
    parse, declared, saved, named
):
    content = r.as_xml(EXAMPLES[:2]).replace("UTF-8", declared).encode(saved)
    assert parse(content, encoding=named).examples == EXAMPLES[:2]
