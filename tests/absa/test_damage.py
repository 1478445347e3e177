"""Damaged model folders and checkpoints, and memory that runs out."""

import resource
import subprocess
import sys

import pytest

from aalstm_absa import InputError, load

from .test_training import stopped  # noqa: F401 (a fixture)


def zero_the_end(path):
    content = path.read_bytes()
    path.write_bytes(content[:-400] + bytes(400))


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("model.safetensors", zero_the_end),
        ("finder/model.safetensors", zero_the_end),
        ("vocabulary.json", lambda path: path.write_text(path.read_text().replace("tea", "sea"))),
    ],
)
def test_damage_that_keeps_a_files_form_is_found(train, tmp_path, file, damage):
    train("--epochs", 1, "--find-aspects")
    vocabulary = tmp_path / "model/vocabulary.json"  # as an editor on Windows leaves it
    vocabulary.write_text(vocabulary.read_text() + "\r\n", encoding="utf-8-sig")
    load("model")
    damage(tmp_path / "model" / file)
    with pytest.raises(InputError, match=f"model/{file}: is damaged"):
        load("model")


def test_a_damaged_checkpoint_is_not_resumed(train, stopped, tmp_path):  # noqa: F811
    stopped()
    zero_the_end(tmp_path / "model/checkpoint.safetensors")
    assert "does not match its checksum" in train(fails=True).err


@pytest.mark.slow
def test_running_out_of_memory_is_a_message(files, tmp_path):
    command = [sys.executable, "-m", "aalstm_absa", "train", "--train", "train.csv", "--out", "m"]
    result = subprocess.run(
        [*command, "--hidden-size", "16384", "--device", "cpu"],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: out of memory")
    assert "Traceback" not in result.stderr
