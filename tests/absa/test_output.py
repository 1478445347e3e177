"""Files that are written: their formats, writers that meet, and drafts."""

import csv
import json
import os
import resource
import signal
import subprocess
import sys

import openpyxl
import pytest

from aalstm_absa import InputError
from aalstm_absa.app.io import output
from aalstm_absa.app.io.storage import write_page

from . import reviews
from .reviews import jsonl


def test_of_two_writers_one_wins_whole_and_the_other_is_told(tmp_path):
    out = tmp_path / "o.csv"

    def slow():
        yield {"n": 0}
        output.write(({"n": n} for n in range(5000)), out, "csv")
        yield {"n": 1}

    with pytest.raises(InputError, match="another program has made it"):
        output.write(slow(), out, "csv")
    assert len(out.read_text().splitlines()) == 5001
    assert os.listdir(tmp_path) == ["o.csv"]


def test_only_our_own_drafts_are_deleted(train, aalstm, tmp_path):
    mine = ["model/.draft/a", "model/.model.json.draft/a", ".o.csv.draft/a", "locked/.lock"]
    abandoned = "model/.checkpoint.safetensors.aalstm-0123456789abcdef/a"
    for name in [*mine, abandoned]:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("mine")
    train()
    aalstm("predict", "model", "test.csv", "--out", "o.csv")
    assert "another program's" in train("--out", "locked", fails=True).err
    assert all((tmp_path / name).read_text() == "mine" for name in mine)
    assert not (tmp_path / abandoned).exists()


def test_an_output_has_the_format_of_its_name(aalstm, tmp_path):
    texts = ["=1+1 tea", "one\r\ntea _x0041_"]
    (tmp_path / "in").write_text("\n".join(json.dumps({"text": t, "aspect": "tea"}) for t in texts))
    command = "predict", reviews.FORMAT_1 / "aalstm", "in", "--out"
    for name in ("o.jsonl", "o.json", "o.xlsx", "o.tsv"):
        aalstm(*command, name)
    lines = (tmp_path / "o.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == json.loads((tmp_path / "o.json").read_text())
    assert [row["text"] for row in aalstm("data", "convert", "o.xlsx").records] == texts
    assert openpyxl.load_workbook("o.xlsx").active["A2"].data_type == "s"
    with open("o.tsv", newline="", encoding="utf-8-sig") as file:
        assert [row["text"] for row in csv.DictReader(file, delimiter="\t")] == [
            "'" + texts[0],
            texts[1],
        ]
    assert ".parquet is not written" in aalstm(*command, "o.parquet", fails=True).err
    assert "not a workbook" in aalstm(*command, "p.xlsx", "--json", fails=True).err


@pytest.mark.parametrize(("name", "rows"), [("o.xlsx", 5000), ("o.xlsx", 1), ("o.csv", 5000)])
def test_a_full_disk_is_a_message(tmp_path, name, rows):
    """While the sheet's temporary file is written, and while it is zipped."""
    line = "The tea was great,tea,positive,great\n"
    (tmp_path / "in.csv").write_text(
        "text,aspect,label,opinion\n" + "".join(f"{n} {line}" for n in range(rows))
    )
    result = subprocess.run(
        [sys.executable, "-B", "-m", "aalstm_absa", "perturb", "in.csv", "--out", name],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000,) * 2),
        capture_output=True,
        text=True,
    )
    assert result.stderr.splitlines()[-1] == f"error: {name}: could not be written (File too large)"
    assert "Traceback" not in result.stderr
    assert os.listdir(tmp_path) == ["in.csv"]


def test_an_id_that_comes_late_is_kept(aalstm, tmp_path):
    rows = [{"text": "tea", "aspect": "tea"}] * 600
    (tmp_path / "rows").write_text(jsonl(*rows, rows[0] | {"id": "late"}, rows[0]))
    assert aalstm("data", "convert", "rows").records[600]["id"] == "late"
    lines = aalstm("predict", reviews.FORMAT_1 / "aalstm", "rows").out.splitlines()
    assert [line.split(",")[0] for line in lines] == ['"id"', *['""'] * 600, '"late"', '""']


STALLED_WRITER = """
import sys, time
from pathlib import Path
from aalstm_absa.app.io import output

def records():
    yield from [{"text": "private"}] * 2000
    print(flush=True)
    time.sleep(60)

output.write(records(), Path(sys.argv[1]), sys.argv[1][2:])
"""


@pytest.mark.parametrize(
    ("name", "number"),
    [("o.csv", signal.SIGTERM), ("o.xlsx", signal.SIGTERM), ("o.xlsx", signal.SIGKILL)],
)
def test_a_stopped_writer_leaves_no_text_behind(tmp_path, name, number):
    (temporary := tmp_path / "tmp").mkdir()

    def holders():
        return [p for p in tmp_path.rglob("*") if p.is_file() and b"private" in p.read_bytes()]

    with subprocess.Popen(
        [sys.executable, "-c", STALLED_WRITER, name],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
    ) as writer:
        writer.stdout.readline()
        write_page(tmp_path / "a.html", "")
        assert holders()  # a live writer's draft stays
        writer.send_signal(number)
    assert writer.returncode
    assert bool(holders()) == (number == signal.SIGKILL)
    write_page(tmp_path / "b.html", "")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.html", "b.html", "tmp"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
