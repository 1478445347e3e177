"""Checked reading, and atomic writing, of the files that the package keeps."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError

from .errors import InputError, quote

T = TypeVar("T")


def read_json(path: Path, kind: type[T]) -> T:
    try:
        return TypeAdapter(kind).validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = f" at {quote(first['loc'][-1])}" if first["loc"] else ""
        raise InputError(f"{path}: is damaged{place} ({first['msg']})") from None


def write_json(path: Path, value: object) -> None:
    with replacing(path) as draft:
        draft.write_bytes(TypeAdapter(type(value)).dump_json(value, indent=1) + b"\n")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. It becomes `path` whole, or not at all."""
    with drafts(path.with_name(f".{path.name}.draft")) as folder:
        yield folder / path.name
        move(folder / path.name, path)


@contextmanager
def drafts(folder: Path) -> Iterator[Path]:
    """An empty folder, so that whatever a killed writer left there goes with the next write."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield folder
    except SafetensorError as error:
        raise InputError(f"{folder.parent}: could not be written ({error})") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def move(draft: Path, destination: Path) -> None:
    """Renames a file once its bytes are on the disk."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    with suppress(OSError):  # safetensors makes its files private, whatever the umask
        draft.chmod(draft.parent.stat().st_mode & 0o666)
    draft.replace(destination)
