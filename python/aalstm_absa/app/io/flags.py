"""Messages are written with the command's flags. For Python's callers, those become keywords."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ...errors import InputError

IS_COMMAND = ContextVar("is_command", default=False)

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_FLAG = re.compile(
    rf"(?<!\w)(?:{_QUOTED}|`.*?`)"  # a user's value or a whole command, which stays as it is
    rf"|(?<!\S)--(?P<name>[a-z][a-z-]*)(?![\w./]\w)(?: (?P<value>{_QUOTED}|\d+\b"
    r"|(?:term|category|opinion|negative|neutral|test|\w+(?:\d|_sm))\b))?"
)
_KEYWORDS = {"from": "start_from", "aspect": "aspects"}
_SWITCHES = "find_aspects", "overwrite", "row_wise"


def worded(message: str) -> str:
    """Unless the command is running, `--task opinion` becomes `task='opinion'`."""

    def keyword(flag: re.Match[str]) -> str:
        if not flag["name"] or IS_COMMAND.get():
            return flag[0]
        name, value = _KEYWORDS.get(flag["name"], flag["name"].replace("-", "_")), flag["value"]
        value = repr(value) if value and value[0].isalpha() else value
        if name.endswith("_column"):
            return f"columns={{{name.removesuffix('_column')!r}: {value or '...'}}}"
        return f"{name}={value or (True if name in _SWITCHES else '...')}"

    return _FLAG.sub(keyword, message)


@contextmanager
def naming_keywords() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error.args = (worded(str(error)),)
        raise
