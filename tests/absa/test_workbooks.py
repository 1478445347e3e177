"""Excel workbooks."""

import datetime
import io
import zipfile

import openpyxl
import pytest

from aalstm_absa import InputError
from aalstm_absa.app.data import xlsx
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
    with pytest.raises(InputError, match="no sheet has"):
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
    content = edited(DATED, ("<bookViews>", '<workbookPr date1904="1"/><bookViews>'))
    assert parse(content).examples[0].id == "2029-03-02"


def test_shared_strings_formulas_and_cells_without_addresses(parse):
    runs = '<r><rPr><sz val="big"/></rPr><t>Hot </t></r><r><t>tea</t></r><rPh><t>tee</t></rPh>'
    row = '<c t="s"><v>1</v></c><c t="str"><f>RIGHT(A2,3)</f><v>tea</v></c><c t="b"><v>1</v></c>'
    link = '<Relationship Id="s" Type="a/sharedStrings" Target="strings.xml"/></Relationships>'
    saved = io.BytesIO(edited(with_rows(f"<row>{row}</row>"), ("</Relationships>", link)))
    with zipfile.ZipFile(saved, "a") as archive:
        archive.writestr("xl/strings.xml", f"<sst><si/><si>{runs}</si></sst>")
    assert parse(saved.getvalue()).examples == [Example("Hot tea", "tea", (4, 7), "true")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("<worksheet ", '<!DOCTYPE w [<!ENTITY e "e">]><worksheet '), "XML with a DTD"),
        (("</row>", "</row>" + "<a>" * 200), "nested too deeply"),
        (("</worksheet>", ""), "no element found"),
    ],
)
def test_broken_xml_is_refused(parse, change, cause):
    with pytest.raises(InputError, match=f"cannot be read as Excel .*{cause}"):
        parse(edited(DATED, change))


@pytest.mark.parametrize(
    ("rows", "limit"),
    [
        ('<row r="900000000"><c r="A900000000"><v>1</v></c></row>', "1,048,576 rows"),
        (f"<row>{'<c/>' * 300_000}</row>", "16,384 columns"),
        (f"<row>{'<c/>' * 1000}</row>" * 600, "500,000 cells"),
        (
            "".join(f'<row><c r="XFD{n}" t="e"><v> </v></c></row>' for n in range(2, 40)),
            "500,000 cells",
        ),
    ],
    ids=["a far row", "a long row", "many cells", "far columns"],
)
def test_an_oversized_workbook_is_refused(parse, monkeypatch, rows, limit):
    monkeypatch.setattr(xlsx, "MOST_CELLS", 500_000)
    with pytest.raises(InputError, match=f"more than the limit of {limit}"):
        parse(with_rows(rows))
