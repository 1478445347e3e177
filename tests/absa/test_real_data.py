"""The public sets, against their published counts."""

from collections import Counter

import pooch
import pytest

from aalstm_absa.app.data.fetch import sources
from aalstm_absa.app.data.files import read
from aalstm_absa.app.data.reading import ReadOptions
from aalstm_absa.app.evaluation import robustness
from aalstm_absa.app.reproduce.tables import DATASETS


def counts(path, task="term"):
    examples = read(path, ReadOptions(task)).examples
    assert all(not e.span or e.text[slice(*e.span)] == e.aspect for e in examples)
    found = Counter(example.label for example in examples)
    assert set(found) == {"positive", "negative", "neutral"}
    return found["positive"], found["negative"], found["neutral"]


@pytest.mark.parametrize(
    ("name", "train", "test", "by_aspects"),
    [
        ("restaurants", (2164, 807, 637), (728, 196, 196), [284, 371, 233, 124, 70]),
        ("laptops", (994, 870, 464), (341, 128, 169), [257, 204, 101, 40, 30]),
        ("restaurant-categories", (2179, 839, 500), (657, 222, 94), [578, 293, 96, 6, 0]),
    ],
)
def test_tables_1_and_4(data_folder, name, train, test, by_aspects):
    files = DATASETS[name]
    assert counts(data_folder / files.train, files.task) == train
    assert counts(data_folder / files.test, files.task) == test
    data = read(data_folder / files.test, ReadOptions(files.task))
    groups = Counter(len(data.aspects[example.text]) for example in data.examples)
    assert [groups[count] for count in range(1, 6)] == by_aspects


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mams-terms", [(3380, 2764, 5042), (403, 325, 604), (400, 329, 607)]),
        ("mams-categories", [(1929, 2084, 3077), (241, 259, 388), (245, 263, 393)]),
    ],
)
def test_mams(data_folder, name, expected):
    files = DATASETS[name]
    parts = files.train, files.dev, files.test
    assert [counts(data_folder / part, files.task) for part in parts] == expected


TOTALS = {
    "semeval14/Laptop_Train_v2.xml": 2313,
    "semeval14_seg/Laptops_Train.xml.seg": 2328,
    "semeval14_seg/Laptops_Test_Gold.xml.seg": 638,
    "semeval14_seg/Restaurants_Train.xml.seg": 3608,
    "semeval14_seg/Restaurants_Test_Gold.xml.seg": 1120,
    "twitter/train.raw": 6248,
    "twitter/test.raw": 692,
    "arts/laptop_test_enriched.json": 1877,
    "arts/rest_test_enriched.json": 3530,
    "ascm4absa/Sem14-Laptop-SC/train.json": 2163,
    "ascm4absa/Sem14-Laptop-SC/dev.json": 150,
    "ascm4absa/Sem14-Laptop-SC/test.json": 638,
    "ascm4absa/Sem14-Rest-SC/train.json": 3452,
    "ascm4absa/Sem14-Rest-SC/dev.json": 150,
    "ascm4absa/Sem14-Rest-SC/test.json": 1120,
    # Opinions, less those without a target, the repeats, and the targets in conflict.
    "semeval16/ABSA16_Restaurants_Train_SB1_v2.xml": 2507 - 627 - 137 - 29,
    "semeval16/EN_REST_SB1_TEST.xml.gold": 859 - 209 - 38 - 11,
    "pyabsa/Laptops_Test_Gold.xml.seg": 638,
    "pyabsa/Laptops_Test_Gold.xml.seg.inference": 638,
}


@pytest.mark.parametrize("file", TOTALS)
def test_terms(data_folder, file):
    if file not in sources() and not (data_folder / file).exists():
        pytest.skip(f"{file} is not among the sets that `aalstm data fetch` brings")
    assert sum(counts(data_folder / file)) == TOTALS[file]


def test_categories_of_2016(data_folder):
    folder = data_folder / "semeval16"
    assert counts(folder / "ABSA16_Laptops_Train_SB1_v2.xml", "category") == (1637, 1084, 188)
    assert counts(folder / "EN_LAPT_SB1_TEST_.xml.gold", "category") == (481, 274, 46)
    assert counts(folder / "EN_REST_SB1_TEST.xml.gold", "category") == (611, 204, 44)


@pytest.mark.parametrize(("domain", "aspects"), [("LAP", 2404), ("REST", 5743)])
def test_arts_with_opinions(data_folder, domain, aspects):
    path = data_folder / f"ascm4absa/ARTS-OE-{domain}/test.json"
    assert len(read(path, ReadOptions(keep_conflict=True)).examples) == aspects


@pytest.mark.parametrize(
    ("parsed", "xml", "misplaced"),
    [
        (DATASETS["laptops-parsed"].train, "Laptop_Train_v2.xml", 1),
        (DATASETS["laptops-parsed"].test, "Laptops_Test_Gold.xml", 0),
        (DATASETS["restaurants-parsed"].train, "Restaurants_Train_v2.xml", 1),
        (DATASETS["restaurants-parsed"].test, "Restaurants_Test_Gold.xml", 0),
    ],
)
def test_realigned_spans_are_semevals_own(data_folder, parsed, xml, misplaced):
    """The two that are not have token spans nearer to another mention of the same word."""
    ours, theirs = (
        Counter((e.text, e.span, e.label) for e in read(path, ReadOptions()).examples)
        for path in (data_folder / parsed, data_folder / "semeval14" / xml)
    )
    assert (ours - theirs).total() == (theirs - ours).total() == misplaced


@pytest.mark.parametrize(
    ("file", "aspects", "opinions"),
    [
        ("14lap/train", 1634, 1881),
        ("14lap/test", 482, 567),
        ("14res/train", 2643, 3066),
        ("14res/test", 864, 1030),
    ],
)
def test_towe(data_folder, file, aspects, opinions):
    examples = read(data_folder / f"towe/{file}.tsv", ReadOptions("opinion")).examples
    assert (len(examples), sum(len(e.opinions) for e in examples)) == (aspects, opinions)


def test_arts_oe_merged_and_row_wise(data_folder):
    folder = data_folder / "ascm4absa/ARTS-OE-LAP"
    merged = read(folder / "test.tsv", ReadOptions("opinion")).examples
    rows = read(folder / "test.tsv", ReadOptions("opinion", row_wise=True)).examples
    whole = read(folder / "test.json", ReadOptions("opinion")).examples
    assert (len(merged), len(rows), len(whole)) == (2186, 2540, 2404)
    assert all(example.strategy for example in whole)
    assert not robustness(merged, [True] * len(merged))


def test_arts_strategies(data_folder):
    examples = read(data_folder / "arts/laptop_test_enriched.json", ReadOptions()).examples
    found = Counter(example.strategy for example in examples)
    assert found == {None: 638, "RevTgt": 466, "RevNon": 135, "AddDiff": 638}
    assert robustness(examples, [e.strategy != "RevNon" for e in examples]) == pytest.approx(
        {"ars": 100 * (638 - 135) / 638, "ars_units": 638}
    )


def test_the_pinned_hashes(data_folder):
    pinned = {file: source.sha256 for file, source in sources().items()}
    assert {file: pooch.file_hash(str(data_folder / file)) for file in pinned} == pinned
