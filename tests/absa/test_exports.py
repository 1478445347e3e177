"""Exports as analysts bring them: no row is lost, and a file with two readings names its option."""
# ruff: noqa: E501

import gzip
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from aalstm_absa import InputError

from .reviews import FORMAT_1, record, workbook
from .test_readers import EXAMPLES

MODEL = FORMAT_1 / "aalstm"
A, B = "The tea was great.", "The tea was awful."


@pytest.fixture
def predict(aalstm, tmp_path):
    def run(name, content, *options, fails=False, aspect=("--aspect", "tea")):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        as_json = [] if "--out" in options else ["--json"]
        return aalstm("predict", MODEL, name, *aspect, *as_json, *options, fails=fails)

    return run


def wrapped(**more):
    return {**more, "items": [{"stars": 1}, {"by": {"name": "Ann"}, "comment": A}, {"comment": B}]}


PROSE = "Its tea has depth, body, and a long finish."
READINGS = {
    "a known name inside a line": ("a.txt", f"{A}\n{PROSE}\n{B}\n", [], [A, PROSE, B]),
    "and in the first": ("a.txt", f"{PROSE}\n{A}\n", [], [PROSE, A]),
    "and two of them": ("a.txt", f"{A}\nNice, body, class\n{B}\n", [], [A, "Nice, body, class", B]),
    "a line that is a known name": ("a.txt", f"{A}\nReview\n{B}\n", [], [A, "Review", B]),
    "lines by choice": ("a.txt", "Tea, body\nJam, pie\n", ["--header-row", 0], ["Tea, body", "Jam, pie"]),
    "a table in a text file": ("a.txt", f"id\treview\n1\t{A}\n", [], [A]),
    "a known name among the data": ("a.csv", f"kind,said\nreview,{A}\ncomment,{B}\n", ["--text-column", "said"], [A, B]),
    "a plain title": ("a.csv", f"Spring export,\nshop,review\nQuay,{A}\n", [], [A]),
    "a doubtful one": ("a.csv", f"Made,today\nshop,review\nQuay,{A}\n", ["--header-row", 2], [A]),
    "no header": ("a.csv", f'Quay;"{A}";5\nHill;{B};1\n', ["--text-column", 2], [A, B]),
    "a number, and a header": ("a.csv", f"shop,why?\nQuay,{A}\n", ["--text-column", 2, "--header-row", 1], [A]),
    "names that are numbers": ("a.csv", f"0,1\nQuay,{A}\n", ["--text-column", 1], [A]),
    "a few numbers among texts": ("a.csv", f"review\n10/10\n{A}\n2 teas were cold\n", [], ["10/10", A, "2 teas were cold"]),
    "numbers by choice": ("a.csv", "reviews\n12\n", ["--text-column", "reviews"], ["12"]),
    "a plural": ("a.csv", f"id,comments\n1,{A}\n", [], [A]),
    "a survey's three headers": ("a.csv", f'Q0,Q7\nWhen?,How was the tea?\n"{{""ImportId"":""a""}}",x\nnow,{A}\n', ["--text-column", "Q7"], [A]),
    "and its two": ("a.xlsx", workbook([["StartDate", "EndDate", "Q7"], ["Start Date", "End Date", "Tea?"], [1, 2, A]]), ["--text-column", "Q7"], [A]),
    "a sheet with no header": ("a.xlsx", workbook([["Quay", A], ["Hill", B]]), ["--text-column", 2], [A, B]),
    "a record with only a rating": ("a.jsonl", f'{{"stars": 5}}\n{{"reviewText": "{A}"}}\n', [], ["", A]),
    "one list under one key": ("a.json", json.dumps(wrapped(), indent=1), [], ["", A, B]),
    "on one line, beside others": ("a.json", json.dumps(wrapped(count=3, about={"page": 1})), [], ["", A, B]),
    "equal texts, of one term": ("a.csv", f"term,comment\nAutumn,{A}\nAutumn,{A}\n", [], [A, A]),
}  # fmt: skip


@pytest.mark.parametrize("case", READINGS)
def test_every_text_is_read(predict, case):
    name, content, options, texts = READINGS[case]
    assert [row["text"] for row in predict(name, content, *options).records] == texts


DOUBTS = {
    "a known name among the data": ("a.csv", f"day,kind,said\n2025-01-01,review,{A}\n", "--text-column"),
    "and in the first row": ("a.csv", f"2025-01-01,review,{A}\n2025-01-02,review,{B}\n", "--text-column"),
    "and in a sheet": ("a.xlsx", workbook([["kind", "said"], ["review", A]]), "--text-column"),
    "and with no full stop": ("a.csv", "kind,said\nreview,good tea\nreview,bad tea\n", "--header-row 2"),
    "data above a header": ("a.csv", f"{A},tea\ntext,aspect\n{B},tea\n", "--header-row 2"),
    "lines that are alike": ("a.txt", "Tea, body\nJam, pie\n", "--header-row 0"),
    "no text in any record": ("a.jsonl", '{"said": "tea"}\n' * 600, "line 1: found no text column"),
    "counts": ("a.csv", f"reviews,review_body\n12,{A}\n,{A}\n3,{B}\n", "'reviews' was taken for the texts, but it holds values such as '12'. Name the column of texts with --text-column"),
    "counts with a unit": ("a.csv", f'comments,said\n1.2K comments,{A}\n"3 reviews, 2 photos",{B}\n', "--text-column"),
    "ratings": ("a.xlsx", workbook([["review", "comment"], [4.5, A], ["4 out of 5", B]]), "--text-column"),
    "ids": ("a.csv", f"review,said\nR2X9AB,{A}\n", "--text-column"),
    "links": ("a.jsonl", json.dumps({"review": "https://example.org/1", "said": A}), "--text-column"),
    "two lists": ("a.json", json.dumps(wrapped(old=[{"text": A}])), "'old' and 'items'"),
}  # fmt: skip


@pytest.mark.parametrize("case", DOUBTS)
def test_a_file_with_two_readings_names_the_option_that_decides(predict, case):
    name, content, option = DOUBTS[case]
    result = predict(name, content, fails=True)
    assert option in result.err
    assert not result.out


def test_the_columns_that_were_used_are_named(predict):
    said = predict("a.csv", f"entity,review\ntea,{A}\n", aspect=()).err
    assert "read text from 'review', aspect from 'entity'" in said


@pytest.mark.parametrize(
    ("content", "option"),
    [
        (f"term,comment\nAutumn,{A}\nSpring,{B}\n", "--aspect-column=term"),
        (f"start,end,comment\n9,14,{A}\n", "--start-column=start"),
    ],
)
def test_aspects_that_are_not_in_their_texts_stop_it_unless_they_are_named(
    predict, content, option
):
    result = predict("a.csv", content, aspect=(), fails=True)
    assert ("--find-aspects" in result.err, result.out) == (True, "")
    assert predict("a.csv", content, option, aspect=()).records[0]["label"]


def test_times_are_not_offsets(predict, parse):
    content = f"start,end,text,aspect\n09:00,09:05,{A},tea\n"
    assert "--start-column ''" in predict("a.csv", content, aspect=(), fails=True).err
    assert predict("a.csv", content, "--start-column=", aspect=()).records[0]["start"] == 4
    bare = parse(f"start,end,text\n09:00,09:05,{A}\n1,4,a tea\n", labelled=False, bare_texts=True)
    assert (bare.aspects[A], len(bare.examples)) == ([], 1)  # its aspects are yet to be found


def test_no_option_replaces_another_without_a_word(predict, aalstm):
    twice = "--text-column", "liked", "--text-column", "other"
    assert "given twice" in predict("a.csv", f"liked,other\n{A},{B}\n", *twice, fails=True).err
    assert "--by is given twice" in aalstm("report", "a.csv", "--by=a", "--by=b", fails=True).err
    result = predict("a.csv", f"text\n{A}\n", "--device=auto", "--device=cpu")
    assert "--device is given more than once" in result.err


@pytest.mark.parametrize("column", ["label", "+/- stars", "Text"])
def test_a_report_groups_by_the_column_that_was_kept(predict, aalstm, tmp_path, column):
    predict(
        "a.csv",
        f"said,{column}\n{A},noon\n",
        "--text-column=said",
        "--keep",
        column,
        "--out",
        "o.csv",
    )
    aalstm("report", "o.csv", "--by", column, "--out", "o.html")
    assert '<th scope="row"><bdi>noon</bdi>' in (tmp_path / "o.html").read_text()


def test_a_long_number_keeps_its_digits_in_a_workbook(predict):
    record = {"text": A, "post": 1234567890123456789, "stars": 5}
    predict("a.jsonl", json.dumps(record), "--keep=post", "--keep=stars", "--out", "o.xlsx")
    names, values = openpyxl.load_workbook("o.xlsx").active.values
    assert [values[names.index(name)] for name in ("post", "stars")] == ["1234567890123456789", 5]


def parquet(columns, **options):
    pyarrow.parquet.write_table(pyarrow.table(columns), saved := io.BytesIO(), **options)
    return saved.getvalue()


def test_parquet(parse):
    content = parquet(pyarrow.Table.from_pylist(list(map(record, EXAMPLES))))
    assert parse(content).examples == parse(gzip.compress(content)).examples == EXAMPLES
    nested = parquet({"text": ["good tea"], "aspect": ["tea"], "opinions": [[[0, 4]]]})
    assert parse(nested, task="opinion").examples[0].opinions == ((0, 4),)
    with pytest.raises(InputError, match="as Parquet"):
        parse(content[:-20])


def test_nanoseconds_in_parquet(predict):
    times = pyarrow.array([1_700_000_000_123_456_789], pyarrow.timestamp("ns"))
    content = parquet(
        {"text": [A], "at": times, "log": pyarrow.StructArray.from_arrays([times], ["at"])}
    )
    assert predict("a", content).records[0]["text"] == A
    assert predict("a", content, "--keep=at").records[0]["at"] == "2023-11-14 22:13:20.123456"


def test_a_long_value_in_parquet_is_refused_before_it_is_copied_for_each_row(parse):
    texts = pyarrow.DictionaryArray.from_arrays([0] * 300, ["tea " * 300_000])
    with pytest.raises(InputError, match="'text' is over the limit of 1,000,000 bytes"):
        parse(parquet({"text": texts}, store_schema=False, dictionary_pagesize_limit=2**30))
