import doctest
import re
import shlex
from html.parser import HTMLParser

import pytest

from aalstm_absa.app.io import output, pages
from aalstm_absa.app.report import dates, sides

from ..helpers import native


def prediction(aspect, label, text=None, sure=0.9, **kept):
    text = text or f"The {aspect} was there"
    start = text.index(aspect)
    shares = {name: sure if name == label else 1 - sure for name in ("negative", "positive")}
    found = {"aspect": aspect, "start": start, "end": start + len(aspect), "label": label}
    return {"text": text, **found, "probabilities": shares, **kept}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.html = set(), "", path.read_text()
        self.style = self.html.partition("</style>")[0]
        self.feed(self.html)
        self.text = " ".join(self.text.split())

    def chart(self, aspect):
        return self.html.partition(f"<figcaption><bdi>{aspect}<")[2].partition("</svg>")[0]

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(name for name, _ in attributes)}
        self.text += {"mark": "[", "wbr": ""}.get(tag, " ")

    def handle_endtag(self, tag):
        self.text += "]" * (tag == "mark")

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def report(aalstm, tmp_path):
    def report(rows, *options, format="jsonl", fails=False):
        for old in tmp_path.iterdir():
            old.unlink()
        output.write(rows, tmp_path / "rows", format, ["negative", "positive"])
        result = aalstm("report", "rows", "--out", "report.html", *options, fails=fails)
        return result if fails else (result.out, Page(tmp_path / "report.html"))

    return report


@pytest.mark.parametrize("format", ["csv", "jsonl", "json", "xlsx"])
def test_the_counts_the_ranking_and_the_quotes(report, format):
    rows = [
        *(prediction("dish", "positive", f"dish {n}", 0.6, shop="A") for n in range(8)),
        prediction("Dishes", "positive", "-Dishes? Dishes to die for", 0.99, shop="B"),
        prediction("dishes", "negative", shop="B"),
        prediction("view", "positive", shop="A"),
        *(prediction("glass", "negative", f"glass {n}", shop="B") for n in range(3)),
        {"text": "Hello", "aspect": None, "label": None, "probabilities": {}, "shop": "B"},
    ]
    table, page = report(rows, "--by", "Shop", format=format)
    assert [line.split() for line in table.splitlines()] == [
        ["aspect", "mentions", "positive", "negative"],
        ["dish", "10", "9", "1"],
        ["glass", "3", "0", "3"],
        ["view", "1", "1", "0"],
        ["(all)", "14", "10", "4"],
    ]
    assert "14 mentions of 3 aspects in 15 texts. No aspect was found in 1 " in page.text
    assert "From rows, of an unknown period. The labels are a model's" in page.text
    assert (
        "complained about glass 3 of 3 negative Most praised dish 9 of 10 positive Most"
        in page.text
    )
    assert "A 9 9 0 +100% B (worst) 5 1 4 -60%" in page.text
    assert "dish The [dishes] was there negative, B -[Dishes]? Dishes to die for pos" in page.text
    assert "of the texts. An aspect is a thing" in page.text
    assert "A plural is counted with its singular." in page.text


def many(counts, column="shop"):
    return [
        prediction(aspect, label, f"{aspect} {label} {group} {n}", **{column: group})
        for (aspect, label, group), count in counts.items()
        for n in range(count)
    ]


def test_the_commonest_complaint_leads_though_most_praise_it(report):
    counts = {("service", "positive", "A"): 200, ("service", "negative", "B"): 40}
    _, page = report(many(counts | {("eggs", "negative", "A"): 2, ("jam", "negative", "A"): 1}))
    assert "about service 40 of 240 negative eggs 2 of 2 negative Most praised" in page.text


def test_one_mention_makes_no_ranking(report):
    _, page = report(
        many({("tea", "negative", "A"): 1, ("jam", "negative", "B"): 1}), "--by", "shop"
    )
    assert "No aspect is negative more than once" in page.text
    assert "(worst)" not in page.text


def test_an_aspect_that_falls_shows_although_the_total_is_flat(report):
    counts = {("service", "positive", "2025-01-09"): 4, ("tea", "negative", "2025-01-20"): 4}
    counts |= {("service", "negative", "2025-03-02"): 4, ("tea", "positive", "2025-03-03"): 4}
    _, page = report(many(counts, "day"), "--by", "day")
    assert "From rows, 2025-01-09 to 2025-03-03." in page.text
    assert "2025-01 8 4 4 0% 2025-02 0 0 0 \u2013 2025-03 8 4 4 0%" in page.text
    assert "month service tea 2025-01 +100% 0 of 4 negative -100% 4 of 4 negative" in page.text
    assert "2025-03 -100% 4 of 4 negative +100% 0 of 4 negative" in page.text
    assert page.html.count('class="down"') == 2
    assert "A cell is shaded where complaints outnumber praise." in page.text


def dots(chart):
    found = re.findall(r'<circle cx="(.*?)" cy="(.*?)"', chart)
    return [(float(x), float(y)) for x, y in found]


def test_each_main_aspect_has_a_chart_over_time(report):
    counts = {("tea", "positive", "2025-01"): 6, ("tea", "negative", "2025-02"): 3}
    counts |= {("tea", "positive", "2025-02"): 1, ("tea", "negative", "2025-05"): 5}
    _, page = report(many(counts | {("jam", "neutral", "2025-03"): 1}, "day"), "--by", "day")
    tea = page.chart("tea")
    assert dots(tea) == [(0, 0), (55, 60), (220, 80)]  # +100%, -50% and -100%
    assert re.findall('points="(.*?) "', tea) == ["0.0,0.0 55.0,60.0"]  # no line over the gap
    assert re.findall('class="few"><title>(.*?)<', tea) == ["2025-02: net -50%, 4 mentions"]
    assert dots(page.chart("jam")) == [(110, 40)]


def test_without_sides_the_chart_counts_mentions(report):
    counts = {("tea", "joy", "2025-01"): 4, ("tea", "fear", "2025-03"): 1}
    _, page = report(many(counts, "day"), "--by", "day")
    assert dots(page.chart("tea")) == [(0, 0), (110, 80), (220, 60)]


@pytest.mark.parametrize("values", [["2025-01-01", "2025-01-30"], ["Dock", "Hill"]])
def test_one_month_or_stores_have_no_chart(report, values):
    _, page = report([prediction("tea", "positive", key=each) for each in values], "--by", "key")
    assert "svg" not in page.tags


def test_stray_dates_hide_no_month_and_not_the_worst(report):
    counts = {("tea", "positive", f"2026-0{month}-10"): 20 for month in (1, 2, 3)}
    counts |= {("tea", "negative", "2026-02-11"): 2}
    counts |= {("tea", "negative", day): 1 for day in ("2062-04-09", "0026-01-05")}
    _, page = report(many(counts, "day"), "--by", "day")
    rows = ["0026-01", "2026-01", "2026-02", "2026-03", "2062-04"]
    assert re.findall(r'<th scope="row"><bdi>([\d-]+)', page.html) == rows * 2
    assert page.text.count("No mentions in the 432 months from 2026-04 to 2062-03") == 2
    assert "2026-02 (worst)" in page.text
    assert "leaves out" not in page.text
    assert [round(x) for x, _ in dots(page.chart("tea"))] == [0, 73, 110, 147, 220]


def test_only_months_with_mentions_count_against_the_limit(report):
    months = [f"{2000 + n // 6}-{2 * (n % 6) + 1:02}" for n in range(63)]  # every other one
    counts = {("tea", "positive", day): 1 for day in (*months[1:], "", "soon")}
    _, page = report(many(counts | {("tea", "negative", months[0]): 2}, "day"), "--by", "day")
    shown = re.findall(r"(20\d\d-\d\d|\(none\)|\(not a date\)) (?:\(worst\) 2|1) [01] ", page.text)
    assert shown == [months[0], *months[3:], "(not a date)", "(none)"]
    assert "The table leaves out 2 earlier months." in page.text
    assert "No mentions" not in page.text


def test_the_columns_are_the_aspects_named_as_problems(report):
    common = ["bread", "cake", "jam", "pie", "soup", "tea"]
    counts = {(each, "negative", shop): 2 for each in common for shop in "ABC"}
    counts |= {("view", "positive", shop): 9 for shop in "ABC"} | {("lift", "negative", "C"): 5}
    _, page = report(many(counts), "--by", "shop")
    assert "exceed the others' on lift. This list leaves out 12 of its 17 complaints." in page.text
    assert "not mentioned. shop bread cake jam pie soup lift C (worst)" in page.text


def test_the_worst_group_is_known_by_where_it_differs(report):
    counts = {("service", "negative", shop): 40 for shop in "AB"}
    counts |= {("service", "negative", "C"): 44, ("soup", "negative", "A"): 1}
    counts |= {(dish, "positive", shop): 10 for dish in ("soup", "pie") for shop in "AB"}
    counts |= {("soup", "negative", "C"): 12, ("pie", "negative", "C"): 6}
    surer = prediction("soup", "negative", "soup elsewhere", 1, shop="B")
    _, page = report([*many(counts), surer], "--by", "shop")
    apart = page.text.partition("What sets C apart")[2].partition("By shop")[0]
    assert "the others' on soup and pie. This list leaves out 44 of its 62 complaints." in apart
    assert "soup 12 complaints, where the others have 1 in as many mentions" in apart
    assert re.findall(r"\[(\w+)\] negative (\w)", apart) == [("soup", "C")] * 2 + [("pie", "C")] * 2
    assert "elsewhere" not in apart


def test_a_worst_group_whose_complaints_are_spread_is_still_quoted(report):
    counts = {(f"dish{n}", "negative", "C"): 1 for n in range(6)} | {("tea", "positive", "A"): 6}
    _, page = report(many(counts), "--by", "shop")
    assert re.search(r"No one aspect stands out.*\[dish\d\] negative C.*By shop", page.text)


def test_no_sentence_is_quoted_twice(report):
    texts = [f"Cold soup and tea {n}" for n in range(5)]
    rows = [prediction(x, "negative", text, shop="B") for text in texts for x in ("soup", "tea")]
    _, page = report(rows + many({("jam", "positive", "A"): 9}), "--by", "shop")
    assert sorted(re.findall(r"Cold \S+ and \S+ (\d)", page.text)) == [*"01234"]


@pytest.mark.parametrize(
    ("values", "by", "first", "order"),
    [
        (["Dock", "Hill"], "key", "What sets Hill apart", "from the most mentioned to the least"),
        (["1", "2"], "key", "What sets 2 apart", "in the order of their values"),
        (["2025-01", "2025-02"], "month", "over time", "from the earliest month"),
    ],
)
def test_the_answer_comes_first(report, values, by, first, order):
    rows = many({("tea", "positive", values[0]): 5, ("tea", "negative", values[1]): 5}, "key")
    _, page = report(rows, "--by", "key")
    assert f"<title>What the reviews say, by {by}</title>" in page.html
    assert page.html.index("</h2>") < page.html.index("<table")
    assert page.text.index(first) < page.text.index(order) < page.text.index("Most mentioned")
    assert page.text.count("Net is the percentage") == 1
    assert "<title>Spring</title>" in report(rows, "--by=key", "--title=Spring")[1].html


def test_the_page_says_why_a_small_group_is_not_the_worst(report):
    counts = {("tea", "positive", "Quay"): 47, ("tea", "negative", "Quay"): 53}
    counts |= {("tea", "positive", "Hill"): 150, ("tea", "negative", "Kiosk"): 2}
    _, page = report(many(counts | {("tea", "negative", ""): 9}), "--by", "shop")
    assert "The worst is Quay, with a net of -6%: 53 of its 100 mentions are" in page.text
    assert "Kiosk has a lower net (-100%), but from only 2 mentions" in page.text
    assert "The row (none) is not ranked." in page.text


def test_rows_without_a_group_do_not_decide_the_worst(report):
    counts = {("tea", "positive", "Small"): 6, ("tea", "negative", "Small"): 2}
    counts |= {("tea", "positive", "Large"): 28, ("tea", "negative", "Large"): 12}
    _, page = report(many(counts | {("tea", "negative", ""): 60}), "--by", "shop")
    assert "The worst is Large" in page.text


def labelled(labels):
    return [{"text": f"tea {n}", "aspect": "tea", "label": x} for n, x in enumerate(labels)]


FIVE = ["very negative"] * 4 + ["negative", "neutral", "positive", "very positive"]


@pytest.mark.parametrize("plain", [[], ["--negative=negative", "--positive=positive"]])
def test_several_labels_on_a_side(report, plain):
    options = "--negative=Very negative", "--positive=very positive", *plain
    _, page = report(labelled(FIVE), *options)
    assert "about tea 5 of 8 negative Most praised tea 2 of 8 positive" in page.text
    assert "positive neutral negative very negative net tea 8 1 1 1 1 4 -38%" in page.text
    assert re.search("negative 5 .62%. labelled \u201c.*very negative", page.text)
    assert "[tea] 3 very negative" in page.text


@pytest.mark.parametrize(
    ("labels", "options", "doubtful"),
    [
        (FIVE, "", "'very negative', 'very positive'"),
        (FIVE, "--negative='very negative'", "'very positive'"),
        (["positive", "neg"], "", "'neg'"),
        ("12345", "--positive=5 --negative=1", "'2', '4'"),
        ("1245", "--positive=4 --positive=5 --negative=1", "'2'"),
        (["good", "bad", "awful"], "--positive=good --negative=bad", "'awful'"),
    ],
)
def test_a_label_whose_side_is_in_doubt_stops_it(report, tmp_path, labels, options, doubtful):
    error = report(labelled(labels), *shlex.split(options), fails=True).err
    assert f"count {doubtful} as praise, complaint or neither" in error
    assert not (tmp_path / "report.html").exists()


@pytest.mark.parametrize(
    ("labels", "options", "row"),
    [
        ("112345", "--positive=4 --positive=5 --negative=1 --negative=2", "1 1 1 1 2 -17%"),
        (["1", "0", "-1", "-1"], "--positive=1 --negative=-1", "1 0 -1 net tea 4 1 1 2 -25%"),
        (["positive", "conflict", "mixed", "neutral"], "", "4 1 1 1 1 +25%"),
        (["positive", "so-so"], "--neutral=so-so", "2 1 1 +50%"),
        (["positive", "negative"], "--neutral=negative", "2 1 1 +50%"),
    ],
)
def test_labels_that_are_on_neither_side(report, labels, options, row):
    assert row in report(labelled(labels), *options.split())[1].text


def test_very_many_labels_are_all_counted(report):
    _, page = report(labelled([*"abcdefghijk"] * 2 + [*"xyz"]))
    assert "k (other labels) tea 25 " + "2 " * 11 + "3 In their" in page.text


def test_bars_keep_their_colour_in_print_and_under_forced_colours(report):
    style = report(labelled(["negative"]))[1].style
    assert re.search(r"@media print {\s*\.negative { background: #\w{6}; }", style)
    assert re.search(r"screen and .forced-colors: active. {\s*\.bar, i,[^}]*adjust: none", style)
    assert re.search(
        r"mark { background: none; color: CanvasText; forced-color-adjust: none", style
    )
    assert re.search(r"print {\s*:root {[^}]*forced-color-adjust: none; color: #000; back", style)


def test_long_names_break_and_wide_tables_wrap_sooner(report):
    def least_width(page):
        return float(re.search(r"max-width: ([\d.]+)rem\) {\s*\.against", page.style)[1])

    short, long = (
        report(many({(f"{name}{n}", "negative", "A"): 2 for n in range(5)}), "--by=shop")[1]
        for name in ("tea", "LAPTOP#MISCELLANEOUS")
    )
    assert "<th><bdi>LAPTOP#<wbr>MISCELLANEOUS0" in long.html
    assert least_width(long) > 844 / 16 > least_width(short)


def test_the_worst_group_is_never_hidden_and_its_problem_is_quoted(report):
    counts = {(f"dish{n % 10}", "positive", f"shop {n}"): 4 for n in range(70)}
    counts |= {
        (f"dish{n}", "negative", f"shop {n + k}"): 1 for n in range(6) for k in (10, 20, 30, 40)
    }
    _, page = report(many(counts | {("lift", "negative", "Quay"): 3}), "--by", "shop")
    assert "the others' on lift. That covers all its complaints." in page.text
    assert "Quay (worst) 3 0 3 -100% The table leaves out 10 smaller groups" in page.text
    assert "0 in as many mentions [lift] negative Quay 2 negative, Quay" in page.text


def test_dates_and_times_reach_the_grouping_whole(report):
    tweets = [f"Wed Oct 10 20:19:24 +0000 {year}" for year in (2018, 2012)]
    rows = [prediction("tea", "positive", at=each) for each in tweets]
    assert re.search("2012-10 1 1 .* 2018-10 1 1 ", report(rows, "--by=at")[1].text)
    rows = [prediction("tea", "positive", at=f"Gate 12 {hour}:30") for hour in (10, 11)]
    assert "Gate 12 10:30 1 1 +100% Gate 12 11:30 1 1" in report(rows, "--by=at")[1].text


def test_a_value_that_is_no_date_is_reported(report):
    rows = [prediction("tea", "positive", day=day) for day in ("2025-05-01", "2025-05-02", "soon")]
    assert "date does not fit, such as 'soon'" in report(rows, "--by", "day")[1].text


def test_texts_are_counted_in_any_order_of_rows(report):
    rows = [
        prediction(aspect, "positive", "tea, jam", row=n)
        for aspect in ("jam", "tea")
        for n in (1, 2)
    ]
    assert "4 mentions of 2 aspects in 2 texts" in report(rows)[1].text
    by_aspect = [row | {"row": n} for n, row in enumerate(rows)]
    assert "4 mentions of 2 aspects in 2 texts" in report(by_aspect)[1].text


def test_quotes_and_names_have_no_markup(report):
    row = prediction("fish &amp; chips", "negative", "Cold fish &amp; chips<br />again")
    assert "fish & chips Cold [fish & chips] again negative" in report([row])[1].text


def test_users_text_stays_text(report):
    bad = '<script>x</script><img src=x onerror="x">\x1b[2J'
    row = prediction(bad, "negative", f"{bad} {bad} {bad}", **{bad: bad}) | {
        "label": '"><b onclick=x'
    }
    table, page = report([row], "--by", bad, "--title", bad)
    assert not page.tags & {"script", "img", "onerror", "onclick", "src", "href"}
    assert "<script>x</script>" in page.text
    assert "\x1b" not in table + page.text


def test_what_cannot_be_reported(report):
    rows = [prediction("tea", "positive", day="01/02/2025")]
    assert "--date-format" in report(rows, "--by", "day", fails=True).err
    assert "2025-01" in report(rows, "--by", "day", "--date-format", "%m/%d/%Y")[1].text
    assert "no column is named 'shop'" in report(rows, "--by", "shop", fails=True).err
    assert (
        "--negative is 'bad', and the labels" in report(rows, "--negative", "bad", fails=True).err
    )
    assert (
        "both name 'positive'"
        in report(rows, "--positive=positive", "--negative=Positive", fails=True).err
    )
    assert "no aspect with a label" in report([{"text": "tea"}], fails=True).err


def test_the_examples_in_the_manual(aalstm, tmp_path):
    manual = (native.ROOT / "docs/report.md").read_text()
    commands = re.findall("^aalstm (report .*)", manual.replace("\\\n", ""), re.MULTILINE)
    for name, labels in ("found", ["positive", "negative"]), ("rated", FIVE):
        rows = [row | {"store": "Dock", "date": "01/02/2025"} for row in labelled(labels)]
        output.write(rows, tmp_path / f"{name}.csv", "csv", [])
    assert len(commands) == 3
    for command in commands:
        assert "tea" in aalstm(*shlex.split(command)).out
    assert "By month" in Page(tmp_path / "months.html").text


@pytest.mark.parametrize("module", [dates, pages, sides])
def test_the_examples_in_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed
