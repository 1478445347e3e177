"""Checked reading, and atomic writing, of the files that the package keeps."""

import hashlib
import json
import os
import secrets
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import BaseFileLock, FileLock
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError

from ...errors import InputError, quote

T = TypeVar("T")

_DRAFT = ".{}.aalstm-{}"
_NOT_LOCKED = OSError, NotImplementedError  # another holds it, or the file system has no locks


def read_json(path: Path, kind: type[T]) -> T:
    try:
        return TypeAdapter(kind).validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = f" at {quote(first['loc'][-1])}" if first["loc"] else ""
        raise InputError(f"{path}: is damaged{place} ({first['msg']})") from None


def as_json(value: object) -> bytes:
    return TypeAdapter(type(value)).dump_json(value, indent=1) + b"\n"


def write_json(path: Path, value: object) -> None:
    with replacing(path) as draft:
        draft.write_bytes(as_json(value))


def write_page(path: Path, html: str) -> None:
    with replacing(path, must_be_new=True) as draft:
        draft.write_text(html, encoding="utf-8")


@contextmanager
def replacing(path: Path, must_be_new: bool = False) -> Iterator[Path]:
    """A path to write to. It becomes `path` whole, or not at all."""
    with drafts(path) as folder:
        yield folder / path.name
        move(folder / path.name, path, must_be_new)


@contextmanager
def drafts(path: Path) -> Iterator[Path]:
    """A folder beside `path` that is this writer's alone. tempfile's would ignore the umask.

    It may hold private text, so it goes however the writer ends. Only a process that is killed
    outright leaves it, and the next writer in the same place removes it.
    """
    remove_drafts(path)
    folder = path.with_name(_DRAFT.format(path.name[:40], secrets.token_hex(8)))
    lock = _lock_of(folder)
    with _exiting_on_termination():
        try:
            with suppress(*_NOT_LOCKED):  # then neither can another process lock it
                lock.acquire()
            folder.mkdir()
            yield folder
        except SafetensorError as error:
            raise InputError(f"{folder.parent}: could not be written ({error})") from None
        except OSError as error:  # such as a full disk
            cause = f"could not be written ({error.strerror})"
            raise OSError(error.errno, cause, str(path)) from None
        finally:
            _remove(folder, lock)


def remove_drafts(path: Path) -> None:
    """Those beside `path` whose writers have died, which freed their locks."""
    for folder in path.parent.glob(_DRAFT.format("*", "[0-9a-f]" * 16)):
        with suppress(*_NOT_LOCKED):
            (lock := _lock_of(folder)).acquire()
            _remove(folder, lock)


def _lock_of(folder: Path) -> BaseFileLock:
    """It lies beside the folder, so that it can be held before the folder is there to be seen."""
    return FileLock(f"{folder}.lock", blocking=False)


def _remove(folder: Path, lock: BaseFileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    with suppress(OSError):
        os.unlink(lock.lock_file)


@contextmanager
def _exiting_on_termination() -> Iterator[None]:
    """By default these signals end Python without running `finally`. A program's handler stays."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    with ExitStack() as handlers:
        for number in numbers:
            if is_main and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda number, _: sys.exit(128 + number))
                handlers.callback(signal.signal, number, signal.SIG_DFL)
        yield


def flush(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def move(draft: Path, destination: Path, must_be_new: bool = False) -> None:
    """Renames a file once its bytes are on the disk."""
    flush(draft)
    with suppress(OSError):  # safetensors makes its files private, whatever the umask
        draft.chmod(draft.parent.stat().st_mode & 0o666)
    if must_be_new:
        try:
            destination.touch(exist_ok=False)  # of two writers, only one can
        except FileExistsError:
            raise InputError(f"{destination}: another program has made it meanwhile") from None
    draft.replace(destination)


def checksum(path: Path) -> str:
    """Of a JSON file, that of its values, since git and editors may change its line endings."""
    digest = hashlib.sha256()
    if path.suffix == ".json":
        digest.update(json.dumps(json.loads(path.read_bytes()), sort_keys=True).encode())
    else:
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()
