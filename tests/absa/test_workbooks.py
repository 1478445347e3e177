"""Excel workbooks."""

import datetime
import io
import re
import zipfile

import openpyxl
import pytest

from aalstm_absa import InputError, load
from aalstm_absa.app.data import workbooks
from aalstm_absa.app.data.example import Example

from . import reviews
from .reviews import notes, workbook
from .test_readers import EXAMPLES


def test_the_sheet_with_a_header_is_read(parse):
    records = list(map(reviews.record, EXAMPLES))
    rows = [["Spring"], [], list(records[0]), *(list(record.values()) for record in records)]
    data = parse(workbook([["Read me"]], rows))
    assert data.examples == EXAMPLES
    assert "sheet 'Sheet2' read" in notes(data)
    rows = [["id", "text", "aspect", "label"], [datetime.date(2025, 3, 1), "a_x000D_\nb", "b", 5.0]]
    assert parse(workbook(rows)).examples == [Example("a\r\nb", "b", (3, 4), "5", "2025-03-01")]
    with pytest.raises(InputError, match="no sheet of 'Sheet' has"):
        parse(workbook())


def test_merged_cells_errors_and_escapes_in_a_workbook(parse):
    book = openpyxl.Workbook()
    rows = [["text", "aspect", "label"], ["tea, jam, pie", "tea", "yes"], [None, "jam", "no"]]
    for row in [
        *rows,
        [None, "pie", "#VALUE!"],
        [None, "ham", "no"],
        ["_xD83D__xDE00_ egg", "egg", "yes"],
    ]:
        book.active.append(row)
    book.active.merge_cells("A2:A4")
    book.save(saved := io.BytesIO())
    data = parse(saved.getvalue())
    assert [(e.text, e.aspect, e.label) for e in data.examples] == [
        ("tea, jam, pie", "tea", "yes"),
        ("tea, jam, pie", "jam", "no"),
        ("\U0001f600 egg", "egg", "yes"),
    ]
    assert "such as #VALUE!, read as no label: 1 (first at line 4)" in "".join(data.notes)


def edited(content, *changes):
    """With each (old, new) replaced in every part that has it."""
    source, saved = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    parts = {name: source.read(name).decode() for name in source.namelist()}
    for old, new in changes:
        assert any(old in xml for xml in parts.values()), old
        parts = {name: xml.replace(old, new) for name, xml in parts.items()}
    with zipfile.ZipFile(saved, "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, xml)
    return saved.getvalue()


def with_rows(xml):
    """A workbook with these after its header."""
    return edited(workbook([["text", "aspect", "label"]]), ("</row>", "</row>" + xml))


DATED = workbook([["id", "text", "aspect", "label"], [datetime.date(2025, 3, 1), "tea", "tea", 1]])
UNUSED = {
    "an empty fill": ("</fills>", "<fill/></fills>"),
    "a colour": ("</font>", '<color rgb="red"/></font>'),
    "a view": ('workbookViewId="0"', 'workbookViewId="0" zoomScale="big"'),
    "a window": ("<workbookView ", '<workbookView xwindow="1" '),
    "a date of creation": ("</dcterms:created>", " or so</dcterms:created>"),
    "a margin": ('left="0.75"', 'left=""'),
    "the strict form": ("schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml"),
}


@pytest.mark.parametrize("part", UNUSED)
def test_what_holds_no_data_stops_nothing(parse, part):
    (example,) = parse(edited(DATED, UNUSED[part])).examples
    assert example == Example("tea", "tea", (0, 3), "1", "2025-03-01")


def test_dates_that_count_from_1904(parse):
    content = edited(DATED, ("<workbookPr", '<workbookPr date1904="1"'))
    assert parse(content).examples[0].id == "2029-03-02"


def test_shared_strings_formulas_and_cells_without_addresses(parse):
    runs = '<r><rPr><sz val="big"/></rPr><t xml:space="preserve">Hot </t></r><r><t>tea</t></r>'
    runs += "<rPh><t>tee</t></rPh>"
    row = '<c t="s"><v>1</v></c><c t="str"><f>RIGHT(A2,3)</f><v>tea</v></c><c t="b"><v>1</v></c>'
    saved = io.BytesIO(with_rows(f"<row>{row}</row>"))
    with zipfile.ZipFile(saved, "a") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t/></si><si>{runs}</si></sst>")
    assert parse(saved.getvalue()).examples == [Example("Hot tea", "tea", (4, 7), "true")]


def inline(*texts):
    return "".join(f'<c t="inlineStr"><is><t>{text}</t></is></c>' for text in texts)


@pytest.mark.parametrize(
    "cell",
    [
        "<v>Hot tea</v><is><t>Hot tea</t></is>",
        '<is><t>Hot tea</t><rPh sb="0" eb="3"><t>hotto</t></rPh></is>',
        '<is><t>Hot tea</t><rPh sb="0" eb="3"><r><t>hotto</t></r></rPh></is>',
    ],
    ids=["with a value too", "with a pronunciation", "with one in runs"],
)
def test_an_inline_text_is_read_once(parse, cell):
    content = with_rows(f'<row><c t="inlineStr">{cell}</c>{inline("tea", "yes")}</row>')
    assert parse(content).examples == [Example("Hot tea", "tea", (4, 7), "yes")]


@pytest.mark.parametrize(("old", "new"), [("xl/", ""), ("/", "\\")], ids=["root", "backslashes"])
def test_parts_under_other_names(parse, old, new):
    source = zipfile.ZipFile(io.BytesIO(DATED if new else edited(DATED, (old, new))))
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        for name in source.namelist():
            archive.writestr(name.replace(old, new), source.read(name))
    assert parse(saved.getvalue()).examples == parse(DATED).examples


@pytest.mark.parametrize("format", [14, 31, 57, 58])
def test_asian_date_formats(parse, format):
    content = edited(DATED, ('<xf numFmtId="164"', f'<xf numFmtId="{format}"'))
    assert parse(content).examples[0].id == "2025-03-01"


def test_whole_numbers_have_no_point(parse):
    content = edited(DATED, ('s="1" t="n"><v>45717<', 't="n"><v>101.0<'))
    assert parse(content).examples[0].id == "101"
    rows = [{"id": id, "text": "tea", "aspect": "tea"} for id in (101.0, 1.5, 1e30)]
    found = load(reviews.FORMAT_1 / "ian").analyze(rows)
    assert [row["id"] for row in found] == ["101", "1.5", "1e+30"]


def test_columns_count_from_the_sheets_first(parse):
    content = workbook([[], [None, None, "Hot tea", "tea", "yes"]])
    (example,) = parse(content, columns={"text": 3, "aspect": 4, "label": 5}).examples
    assert example == Example("Hot tea", "tea", (4, 7), "yes")


SUMMARY = [["Aspect", "Sentiment", "Count"], ["tea", "positive", 1]]
REVIEWS = [["id", "review"], [1, "tea great"]]
OTHERS = [["text", "aspect", "said"], ["tea grim", "tea", "tea awful"]]


@pytest.mark.parametrize(
    ("sheets", "options", "text"),
    [
        ([REVIEWS, SUMMARY], ["--text-column", "review"], "tea great"),
        ([SUMMARY, REVIEWS], [], "tea great"),
        ([OTHERS, REVIEWS], ["--text-column", "review"], "tea great"),
        ([OTHERS, REVIEWS], ["--keep", "id"], "tea great"),
        ([REVIEWS, OTHERS], ["--text-column", "said"], "tea awful"),
        ([OTHERS, REVIEWS], ["--sheet", "sheet2"], "tea great"),
        ([OTHERS, REVIEWS], ["--sheet", 3], "tea great"),
    ],
)
def test_the_sheet_that_has_the_columns_is_taken(aalstm, tmp_path, sheets, options, text):
    (tmp_path / "a.xlsx").write_bytes(workbook(*sheets))
    command = "predict", reviews.FORMAT_1 / "ian", "a.xlsx", "--aspect", "tea", "--json"
    assert [row["text"] for row in aalstm(*command, *options).records] == [text]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"sheet": "Menu"},
            "file: no sheet is named 'Menu'; there are 'Sheet', 'Sheet1', 'Sheet2'",
        ),
        ({"sheet": 2}, "file, sheet 'Sheet1': line 1: found no text column"),
        ({"columns": {"label": "stars"}}, "file, sheet 'Sheet2': line 1: no column is named"),
        ({}, "file, sheet 'Sheet2': line 3: the label has 1,001 characters"),
    ],
)
def test_an_error_names_the_sheet(parse, options, message):
    rows = [["text", "aspect", "label"], ["tea", "tea", "yes"], ["tea", "tea", "y" * 1001]]
    with pytest.raises(InputError, match=re.escape(message)):
        parse(workbook(SUMMARY, rows), **options)


@pytest.mark.parametrize("row", [["=A3"], ["=A3", "tea", "yes"]])
def test_a_formula_that_was_never_calculated_is_counted(parse, row):
    data = parse(workbook([["text", "aspect", "label"], row, ["tea", "tea", "yes"]]))
    assert len(data.examples) == 1
    assert "dropped, no text: 1 (first at line 2)" in list(data.notes)
    assert "a formula with no saved value reads as empty" in "".join(data.notes)


@pytest.mark.parametrize(
    "cells",
    ["\"['soup', 'tea']\",yes", "['tea'],yes", 'tea,"[""yes"", ""no""]"', 'tea,"[1, 0]"', "[],[]"],
)
def test_a_list_in_a_cell_is_refused(parse, cells):
    with pytest.raises(InputError, match=r"line 3: .* expected one value"):
        parse(f"text,aspect,label\nSee [1],[1],yes\nsoup and tea,{cells}\n")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ('<row><c t="s"><v>9</v></c></row>', "cannot be read as Excel"),
        ("<row><c></row>", "cannot be read as Excel"),
        ('<row r="900000000"><c r="XFD900000000"><v>1</v></c></row>', "cannot be read as Excel"),
        (f"<row>{inline(*['a' * 30_000] * 40)}</row>", "over the limit of 1,000,000 characters"),
    ],
    ids=["a missing string", "broken XML", "a far cell", "a long row"],
)
def test_a_broken_or_oversized_sheet_is_refused(parse, rows, cause):
    with pytest.raises(InputError, match=f"sheet 'Sheet1': .*{cause}"):
        parse(with_rows(rows))


def test_an_entity_is_not_expanded(parse):
    declared = ("<worksheet ", '<!DOCTYPE w [<!ENTITY e "tea">]><worksheet ')
    with pytest.raises(InputError, match="cannot be read as Excel"):
        parse(edited(with_rows(f"<row>{inline('&e;', 'tea', 'yes')}</row>"), declared))


@pytest.mark.parametrize(("limit", "value"), [("MOST_BYTES", 2**27), ("MOST_SECONDS", 0.001)])
def test_a_workbook_that_stops_the_library_is_refused(parse, monkeypatch, limit, value):
    """The library copies a shared string for each cell, here to 300 MB."""
    saved = io.BytesIO(with_rows('<row><c t="s"><v>0</v></c></row>' * 10_000))
    with zipfile.ZipFile(saved, "a") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'a' * 30_000}</t></si></sst>")
    monkeypatch.setattr(workbooks, limit, value)
    with pytest.raises(InputError, match="takes more than the limit"):
        parse(saved.getvalue())
