"""The text by which checkpoints and `reproduce`'s scores are known. It must never change."""

import hashlib
from dataclasses import fields, is_dataclass

# How many of each class's first fields are always written. A later one is written only when it is
# not its default, so that a new setting, added last, leaves the keys of existing files as they are.
_ALWAYS_WRITTEN = {
    "Description": 6,
    "Encoded": 2,
    "Protocol": 13,
    "Recipe": 2,
    "Recurrent": 6,
    "Transformer": 9,
}


def digest(*values: object) -> "hashlib._Hash":
    return hashlib.sha256(_written(values).encode())


def _written(value: object) -> str:
    if is_dataclass(value):
        name = type(value).__name__
        pairs = (
            f"{field.name}={_written(getattr(value, field.name))}"
            for index, field in enumerate(fields(value))
            if index < _ALWAYS_WRITTEN[name] or getattr(value, field.name) != field.default
        )
        return f"{name}({', '.join(pairs)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_written(each)}" for key, each in value.items()) + "}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_written, value))})"
    return repr(value)
