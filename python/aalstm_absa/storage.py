"""Checked reading, and atomic writing, of the files that the package keeps."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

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
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        move(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def move(source: Path, destination: Path) -> None:
    """Renames a file once its bytes are on the disk."""
    with source.open("r+b") as file:
        os.fsync(file.fileno())
    source.replace(destination)
