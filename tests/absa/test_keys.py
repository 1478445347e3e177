"""Checkpoints and scores that a release left are still found. Never write these keys again."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from aalstm_absa.app.models import keys, settings
from aalstm_absa.app.reproduce.runs import Plan
from aalstm_absa.app.reproduce.tables import rows_of


@pytest.mark.parametrize(
    ("table", "model", "folder"),
    [
        ("table2-lstm", "aalstm", "aalstm_restaurants_45b63b35"),
        ("table2-rgat", "rgat-bert1", "rgat-bert1_restaurants-parsed_9ba8e796"),
        ("ma-table4", "meanpool-concat", "meanpool-concat_laptops-towe_0359fe4f"),
    ],
)
def test_the_folder_of_a_runs_scores(tmp_path, table, model, folder):
    (vectors := tmp_path / "glove.txt").write_text("a 1")
    plan = Plan(Path("results"), None, {}, vectors, None, None, "cpu", False)
    assert plan.folder(rows_of(table, [model], None, None)[0], 0).parent.name == folder


def test_a_new_setting_changes_a_key_only_when_it_is_used():
    @dataclass(frozen=True)
    class Protocol(settings.Protocol):
        warm_up: float = 0.05

    old, new, used = settings.Protocol(1, 0), Protocol(1, 0), Protocol(1, 0, warm_up=0.1)
    assert keys.digest(old).digest() == keys.digest(new).digest() != keys.digest(used).digest()
