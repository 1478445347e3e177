import json
import statistics

import pytest

from aalstm_absa.app.models.recipes import RECIPES, TAGGER_RECIPES, twins_of
from aalstm_absa.app.reproduce import report, runs
from aalstm_absa.app.reproduce.comparison import gain
from aalstm_absa.app.reproduce.tables import DATASETS, TABLES, TEST_FILES, all_rows, rows_of


def test_every_row_names_a_model_and_its_data():
    rows = all_rows()
    assert {row.table for row in rows} == set(TABLES)
    assert {row.model for row in rows} == {*RECIPES, *TAGGER_RECIPES} - {"atae-no-concat"}
    assert {row.dataset for row in rows} == set(DATASETS)
    assert {row.tested_on for row in rows} == set(TEST_FILES)


def test_the_full_grid_is_the_papers(tmp_path):
    plan, rows = (
        runs.Plan(tmp_path, None, {}, None, None, None, "cpu", False),
        rows_of("table2-bert", None, None, None),
    )
    protocol = plan.protocol(rows[0])
    assert (len(rows), len(plan.seeds_of(rows[0]))) == (12 * 3, 10)
    assert (protocol.epochs, protocol.learning_rate, protocol.select) == (30, 1e-5, "test")
    assert len({plan.folder(row, 0) for row in rows}) == len(rows)


def test_a_table_resumes_and_reports(aalstm, files, tmp_path, monkeypatch):
    monkeypatch.setattr(
        runs, "fetch", lambda file, *_: tmp_path / ("train.csv" if "Train" in file else "test.csv")
    )
    command = "reproduce", "table2-lstm", "--vectors", "vectors.txt", "--epochs", 1
    row = "--model", "aalstm", "--dataset", "laptops"
    aalstm(*command, *row, "--seeds", 1)
    second = aalstm(*command, *row, "--seeds", 2)
    assert "seed 1" in second.err
    assert "seed 0" not in second.err

    kept = [path for path in (tmp_path / "results/runs").rglob("*") if path.is_file()]
    scores = [json.loads(path.read_text())["test"]["accuracy"] for path in kept]
    mean, spread = statistics.mean(scores), statistics.stdev(scores)
    text = aalstm(*command, "--report-only").out
    assert (
        f"| aalstm | laptops | 2 | {mean:.2f} ± {spread:.2f} | 70.41 | {mean - 70.41:+.2f}" in text
    )
    assert "| lstm | laptops | 0 | not run | 68.57 |" in text
    assert (tmp_path / "results/table2-lstm-test.md").read_text() + "\n" == text
    assert (tmp_path / "results/table2-lstm-test.png").read_bytes().startswith(b"\x89PNG")
    assert "| 0 | not run" in aalstm(*command, *row, "--epochs", 2, "--report-only").out


def test_mams_has_its_own_dev_set_and_sets_the_layer_against_both_lstms(
    aalstm, files, tmp_path, monkeypatch
):
    fetched = set()
    monkeypatch.setattr(runs, "fetch", lambda file, *_: fetched.add(file) or tmp_path / "test.csv")
    options = "--dataset", "mams-categories", "--epochs", 1, "--seeds", 1
    text = aalstm("reproduce", "mams", "--vectors", "vectors.txt", *options).out
    assert fetched == {f"mams/ACSA/{part}.xml" for part in ("train", "val", "test")}
    assert "chosen on a dev set" in text
    assert "paper" not in text
    for pair in ("aalstm over lstm", "aalstm over lstm-concat", "lstm-concat over lstm"):
        assert f"| {pair} | mams-categories | 1 |" in text
    size = len((tmp_path / "vectors.txt").read_text().splitlines()[0].split()) - 1
    labels = 2
    blind = 4 * 300 * (size + 300 + 2) + labels * 301
    assert f"| lstm | mams-categories | {blind:,} |" in text


def test_twins_are_compared_seed_by_seed(tmp_path):
    def runs_of(scores):
        return {
            seed: {
                "accuracy": x,
                "macro_f1": 0,
                "by_aspect_count": {"2": {"examples": 9, "accuracy": x}},
            }
            for seed, x in scores.items()
        }

    plan = runs.Plan(tmp_path, None, {}, None, None, None, "cpu", False)
    rows = rows_of("table2-lstm", ["lstm", "aalstm"], ["laptops"], None)
    scores = {0: 50, 1: 60, 2: 70, 3: 99}, {0: 51, 1: 62, 2: 73}
    text = report.write("table2-lstm", list(zip(rows, map(runs_of, scores), strict=True)), plan)
    # Differences of 1, 2 and 3, and 4.303 from a table of Student's t.
    assert "| aalstm over lstm | laptops | 3 | +2.00 (-0.48 to +4.48) | +1.84 |" in text
    assert "| laptops | 2 | 9 | 60.00 | 62.00 | +2.00 (-0.48 to +4.48) |" in text


def test_every_aspect_aware_model_has_a_twin():
    names = {*RECIPES, *TAGGER_RECIPES}
    for name in names:
        assert bool(twins_of(name)) == ("aa" in name or name == "lstm-concat")
        assert set(twins_of(name)) <= names


def test_a_kept_model_serves_another_table_and_stays(aalstm, files, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "fetch", lambda *_: tmp_path / "test.csv")
    options = "--vectors", "vectors.txt", "--epochs", 1, "--seeds", 1, "--dataset", "laptops"
    aalstm("reproduce", "table3", *options, "--model", "atae", "--keep-models")
    (scores,) = tmp_path.rglob("laptops.json")
    scores.unlink()
    assert "epoch 1" not in aalstm("reproduce", "table2-lstm", *options, "--model", "atae").err
    assert scores.exists()
    assert (scores.parent / "model/model.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["table9"], "there are table2-lstm"),
        (["table3", "--model", "ram"], "have no model 'ram', but atae"),
        (["table3"], "need --vectors"),
    ],
)
def test_what_cannot_be_reproduced(aalstm, arguments, message):
    assert message in aalstm("reproduce", *arguments, fails=True).err


def test_a_gain_that_rounds_to_zero_is_no_loss():
    assert gain([70.0], [70.004]) == "+0.00"
    assert gain([70.0, 71.0], [70.004, 71.004]) == "+0.00 (+0.00 to +0.00)"
    assert gain([70.0], [70.006]) == "-0.01"
