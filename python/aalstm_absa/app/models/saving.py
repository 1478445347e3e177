"""Writes a model folder: one writer at a time, and with nothing left of the model before."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ...bert import DESCRIPTION_FILE, ENCODER_FILES, PREVIOUS_FOLDER
from ...errors import InputError
from ..io.storage import drafts, flush, move, remove_drafts
from .description import (
    CHECKPOINT_FILE,
    ENCODER_FOLDER,
    FINDER_CHECKPOINT_FILE,
    FINDER_FOLDER,
    RELATIONS_FILE,
    VOCABULARY_FILE,
    WEIGHTS_FILE,
    is_pretrained,
)

_FILES = WEIGHTS_FILE, VOCABULARY_FILE, RELATIONS_FILE
_CONTENTS = *_FILES, ENCODER_FOLDER, FINDER_FOLDER


def check_vacant(folder: Path, overwrite: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, expected a folder")
    if is_pretrained(folder):  # whose weights have the same name, and cannot be replaced safely
        raise InputError(f"{folder}: holds a model from save_pretrained; choose another folder")
    # A run that was stopped while saving leaves weights without a description, and a checkpoint.
    stopped = (folder / CHECKPOINT_FILE).exists()
    names = DESCRIPTION_FILE, PREVIOUS_FOLDER, *(() if stopped else _CONTENTS)
    if not overwrite and (found := [name for name in names if (folder / name).exists()]):
        advice = "choose another folder, or pass --overwrite"
        raise InputError(f"{folder}: already holds a model ({found[0]}); {advice}")


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """The system frees the lock of a process that dies, and the next writer clears its drafts."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ".lock"
    if path.exists() and path.stat().st_size:  # ours is empty, and locking would empty this one
        raise InputError(f"{path}: is another program's; move it, or choose another folder")
    try:
        lock = FileLock(path, blocking=False).acquire()
    except Timeout:
        raise InputError(f"{folder}: another run is training there") from None
    with lock:
        remove_drafts(folder / DESCRIPTION_FILE)  # those of its checkpoints too
        yield


def replace_model(folder: Path, write: Callable[[Path], None]) -> None:
    """Whatever stops this, `load` gives the old model or the new one, and never a mixture."""
    with drafts(folder / DESCRIPTION_FILE) as draft:
        write(draft)
        if (folder / DESCRIPTION_FILE).exists():
            _keep_previous(folder)
        _remove_model(folder)
        for file in sorted(files_in(draft), key=lambda file: file == draft / DESCRIPTION_FILE):
            destination = folder / file.relative_to(draft)
            destination.parent.mkdir(parents=True, exist_ok=True)
            move(file, destination)
    finish(folder)


def finish(folder: Path) -> None:
    """Once the model is saved. The checkpoint goes last: while it is there, the run is not over."""
    shutil.rmtree(folder / PREVIOUS_FOLDER, ignore_errors=True)
    for name in (FINDER_CHECKPOINT_FILE, CHECKPOINT_FILE):
        (folder / name).unlink(missing_ok=True)


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _keep_previous(folder: Path) -> None:
    """It is read only while the folder has no description, by when it is whole."""
    shutil.rmtree(folder / PREVIOUS_FOLDER, ignore_errors=True)
    for path in (folder / name for name in (*_CONTENTS, DESCRIPTION_FILE)):
        for file in [path] if path.is_file() else files_in(path):
            copy = folder / PREVIOUS_FOLDER / file.relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
            flush(copy)


def _remove_model(folder: Path) -> None:
    """Its vocabularies hold the old data's words. Files go by name, so that the user's own stay."""
    encoders = [f"{ENCODER_FOLDER}/{name}" for name in (*ENCODER_FILES, "chat_template.jinja")]
    for place in (folder, folder / FINDER_FOLDER):
        for name in (DESCRIPTION_FILE, *_FILES, *encoders):
            (place / name).unlink(missing_ok=True)
    for name in (ENCODER_FOLDER, f"{FINDER_FOLDER}/{ENCODER_FOLDER}", FINDER_FOLDER):
        with suppress(OSError):
            (folder / name).rmdir()
