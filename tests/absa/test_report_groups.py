"""Which group each value of the report's --by column is in."""

from collections import Counter
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aalstm_absa.app.report.groups import grouping
from aalstm_absa.errors import InputError
from aalstm_absa.text.notes import Notes


def groups(values, *formats, notes=None):
    """Each group's name and size, in order."""
    found = grouping(Counter(values), formats, notes or Notes())
    sizes = Counter(found.group_of[value] for value in values)
    return [(name, sizes[name]) for name in found.order]


@pytest.mark.parametrize(
    ("values", "formats", "expected"),
    [
        (["Dock", "dock", "DOCK ", "dock", "Hill"], [], {"dock": 4, "Hill": 1}),
        (["10", "10", "9", "-1.5"], [], {"-1.5": 1, "9": 1, "10": 2}),
        (["2.10.11", "2.10.11", "2.9.12", "1.1.10"], [], {"1.1.10": 1, "2.9.12": 1, "2.10.11": 2}),
        (["May", "May", "April"], [], {"April": 1, "May": 2}),
        (["March 2025", "Jan 2025", ""], [], {"2025-01": 1, "2025-03": 1, "(none)": 1}),
        (["2025-01", "2025-01", "2024-12"], [], {"2024-12": 1, "2025-01": 2}),
        (["2025-05-01", "2025-05-02", "20/06/2025"], [], {"2025-05": 2, "2025-06": 1}),
        (["01/02/2025", "31/12/2024"], [], {"2024-12": 1, "2025-02": 1}),
        (["2/1/2025 9:30 AM", "12/31/2024"], [], {"2024-12": 1, "2025-02": 1}),
        (["07 30, 2016", "08 1, 2016"], [], {"2016-07": 1, "2016-08": 1}),
        (["01.06.2025", "2.7.2025"], [], {"2025-06": 1, "2025-07": 1}),
        (["2025-05-01", "2025-05-02", "soon"], [], {"2025-05": 2, "(not a date)": 1}),
        (["01/02/2025 08:30"], ["%d/%m/%Y %H:%M"], {"2025-02": 1}),
        (["01/02/2025 08:30"], ["%m/%d/%Y"], {"2025-01": 1}),
        (["24-07-09"], ["%y-%m-%d"], {"2024-07": 1}),
        (["24-07-09"], ["none"], {"24-07-09": 1}),
        (["01/02/2025", "2025-03-01"], ["%d/%m/%Y", "%Y-%m-%d"], {"2025-02": 1, "2025-03": 1}),
        (["1st August 2023", "22nd August 2023, 3pm"], ["%d %B %Y"], {"2023-08": 2}),
        (["Visited on May 3rd, 2023"], ["Visited on %B %d, %Y"], {"2023-05": 1}),
        (["Wed Oct 10 20:19:24 +0000 2018"], ["%a %b %d %H:%M:%S %z %Y"], {"2018-10": 1}),
        (["45658", "45689.5"], ["excel"], {"2025-01": 1, "2025-02": 1}),
        (["1735689599", "1735689600"], ["unix"], {"2024-12": 1, "2025-01": 1}),
    ],
)
def test_groups_and_their_order(values, formats, expected):
    assert groups(values, *formats) == list(expected.items())


FORMS = [
    "{day}{th} %B %Y",
    "%B {day}{th}, %Y",
    "%A, the {day}{th} of %B %Y",
    "%b. {day}, %Y at %I:%M %p",
    "%B {day}{th} %Y, %I:%M:%S %p",
    "{day} %b %Y, %I%p",
    "%d%b%Y",
    "%d-%b-%y",
    "%Y-%b-%d",
    "%a %b %d %H:%M:%S +0000 %Y",  # Twitter's
    "%I:%M %p \N{MIDDLE DOT} %b {day}, %Y",  # and its site's
    "%a %b {day:2} %H:%M:%S UTC %Y",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)",
    "%d/%b/%Y:%H:%M:%S -0700",
    "%Y-%m-%dT%H:%M:%S.%f+02:00",
    "%Y-%m-%d %H:%M:%S +0000 UTC",
    "%Y-%m-%d %H:%M Uhr",
]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)))
def test_a_date_that_has_one_reading_is_read(date):
    th = {1: "st", 2: "nd", 3: "rd"}.get(date.day % 20 if date.day < 30 else date.day - 30, "th")
    values = [date.strftime(form.format(day=date.day, th=th)) for form in FORMS]
    values += [value.upper().replace("SEP ", "SEPT ") for value in values]
    found = grouping(Counter(values), (), Notes()).dates
    assert {value: each.date() for value, each in found.items()} == dict.fromkeys(
        values, date.date()
    )


@pytest.mark.parametrize(
    "values",
    [
        ["Gate 12 10:30", "Gate 12 11:30"],
        ["Route 66, 9:00 north", "Route 66, 9:00 south"],
        ["Oct 10 20:19", "Oct 10 21:19"],
        ["March 10-16", "March 17-23"],
        ["May 2023 sale", "May 2023 survey"],
    ],
)
def test_values_that_are_no_dates_stay_apart(values):
    assert groups(values) == [(value, 1) for value in values]


@pytest.mark.parametrize(
    ("value", "is_noted"),
    [
        *((each, True) for each in ("45658", "Jan-23", "Visited 3 May 2023", "3. März 2023")),
        *((each, True) for each in ("20230503", "2023年5月3日")),
        *((each, False) for each in ("Store 12", "2023", "Q1 2023", "Mayfair 2")),
    ],
)
def test_what_looks_like_a_date_but_is_not_read_is_noted(value, is_noted):
    assert groups([value], notes=(notes := Notes())) == [(value, 1)]
    assert ("--date-format" in "".join(notes)) == is_noted


@pytest.mark.parametrize(
    "values", [["24-07-09", "24-08-19"], ["20/01/2025", "21/01/2025", "01/22/2025"]]
)
def test_dates_that_can_be_read_in_two_ways_stop_it(values):
    with pytest.raises(InputError, match="give --date-format"):
        groups(values)


@pytest.mark.parametrize(("value", "format"), [("Oct 10", "%b %d"), ("2023", "%Y")])
def test_a_format_that_would_merge_months_is_refused(value, format):
    with pytest.raises(InputError, match="needs a year and a month"):
        groups([value], format)
