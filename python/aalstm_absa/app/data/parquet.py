"""Parquet files. pyarrow is slow to import, so that is put off."""

import json
from collections.abc import Iterator
from io import BufferedReader
from typing import Any, get_args

from ...errors import InputError, quote
from . import columns, objects
from .example import Example
from .labels import with_class_names
from .reading import Reading, Role
from .source import LARGEST_EXPANDED, LONGEST_RECORD, readable_as

MAGIC = b"PAR1"
MOST_VALUES = 100_000_000  # of one column
_ROWS_AT_ONCE = 128
_OF_PUBLIC_SETS = {"predicted_heads", "term_list"}  # see objects.py, which reads all their keys


def read_parquet(stream: BufferedReader, reading: Reading) -> Iterator[tuple[int, Example]]:
    return objects.read_records(_records(stream, reading), reading)


def _records(stream: BufferedReader, reading: Reading) -> Iterator[dict[str, object]]:
    """Columns that nothing uses are not read, so nothing in them can stop the file."""
    from pyarrow import parquet

    with readable_as("Parquet"):
        file = parquet.ParquetFile(stream)
        names = file.schema_arrow.names
        used, classes = _used(names, reading), _class_names(file.schema_arrow.metadata or {})
        # Left as a dictionary, a long value is seen before it is copied for every row.
        file = parquet.ParquetFile(
            stream, read_dictionary=_checked_dictionaries(file.metadata, used)
        )
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=used, use_threads=False):
            values = {name: _values(name, batch.column(name)) for name in used}
            for row in range(batch.num_rows):
                record = {name: values[name][row] if name in values else None for name in names}
                yield with_class_names(record, classes)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Of each ClassLabel column, in a file that Hugging Face's `datasets` wrote."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    return {
        column: kind["names"]
        for column, kind in features.items()
        if isinstance(kind, dict) and kind.get("_type") == "ClassLabel" and kind.get("names")
    }


def _used(names: list[str], reading: Reading) -> list[str]:
    if _OF_PUBLIC_SETS & set(names):
        return names
    options = reading.options
    wanted = {names[i] for role in get_args(Role) for i in columns.candidates(names, role, options)}
    wanted |= {columns.column_named(name, names) or "" for name in options.keep or ()}
    return [name for name in names if name in wanted or options.keeps_all]


def _checked_dictionaries(metadata: Any, used: list[str]) -> list[str]:
    """Refuses what is too large. Returns the columns that are all dictionaries of strings."""
    counts, others = dict.fromkeys(used, 0), set()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        size = 0
        for chunk in map(group.column, range(group.num_columns)):
            path = chunk.path_in_schema
            if (name := path if path in counts else path.partition(".")[0]) in counts:
                size += chunk.total_uncompressed_size
                counts[name] += chunk.num_values
                is_plain = chunk.has_dictionary_page and "DELTA" not in "".join(chunk.encodings)
                if not (is_plain and name == path and chunk.physical_type == "BYTE_ARRAY"):
                    others.add(name)
        if size > LARGEST_EXPANDED:
            raise InputError(
                f"a group of rows expands past the limit of {LARGEST_EXPANDED:,} bytes"
            )
    if max([metadata.num_rows, *counts.values()]) > MOST_VALUES:
        raise InputError(f"has more than the limit of {MOST_VALUES:,} rows, or values in a column")
    return [name for name in used if name not in others]


def _values(name: str, column: Any) -> list[object]:
    import pyarrow
    from pyarrow import compute, types

    if types.is_dictionary(column.type) and column.type.value_type in (
        pyarrow.string(),
        pyarrow.binary(),
        pyarrow.large_string(),
    ):
        lengths = compute.binary_length(column.dictionary.take(compute.unique(column.indices)))
        if (compute.max(lengths).as_py() or 0) > LONGEST_RECORD:
            raise InputError(
                f"a value of {quote(name)} is over the limit of {LONGEST_RECORD:,} bytes"
            )
    if getattr(column.type, "unit", None) == "ns":  # which Python's times cannot hold
        kind = pyarrow.type_for_alias(str(column.type).partition("[")[0] + "[us]")
        column = column.cast(
            pyarrow.timestamp("us", column.type.tz) if types.is_timestamp(kind) else kind,
            safe=False,
        )
    values: list[object] = column.to_pylist()
    return values
