"""Self-contained HTML pages, which load nothing and run nothing."""

import re
from functools import cache
from pathlib import Path

import jinja2

from .terminal import harmless


def render(template: str, **values: object) -> str:
    """Every value is escaped. `template` is a path within the package."""
    return harmless(_environment().get_template(template).render(values))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": _count, "short": _short, "pieces": pieces}
    return environment


def pieces(name: str) -> list[str]:
    """The parts of a name between which a line may break, besides its spaces.

    >>> pieces("FOOD#STYLE_OPTIONS")
    ['FOOD#', 'STYLE_', 'OPTIONS']
    """
    return re.split(r"(?<=[#_/])(?=\w)", name)


def _short(name: str, longest: int = 120) -> str:
    """Without its middle, since long names such as addresses tend to differ at one end."""
    half = longest // 2
    return name if len(name) <= longest else f"{name[:half]}\N{HORIZONTAL ELLIPSIS}{name[-half:]}"


def _count(number: int, noun: str = "") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}" if noun else f"{number:,}"
