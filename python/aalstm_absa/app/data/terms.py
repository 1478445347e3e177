"""The edges of a term that a finder marked."""

import regex

from ...text.spans import Span

# To a model, an emoji or a row of dots looks like an unknown word, which is often part of a term.
_SMILEY = regex.compile(r"(?:[:;=]['-]?[DPpOo]+|<3+)(?!\w)|\d\ufe0f?\u20e3|\u2139")
_WORDS = regex.compile(
    r"(?:\p{Sc}|(?<!\S)\.(?=\p{Lu}{2}))?"  # $5 menu, .NET
    r"[\p{L}\p{N}](?:.*[\p{L}\p{N}])?[\p{M}--[\ufe0f\u20e3]]*"
    r"""(?:[+#%\p{Sc}]+|(?<=\d)"|(?<=\.\p{L})\.)?""",  # C++, 15", A.C.
    regex.DOTALL | regex.VERSION1,
)
_PAIRS = (('"', '"'), ("\u201c", "\u201d"), ("(", ")"), ("[", "]"), ("{", "}"))


def words_within(text: str, span: Span) -> Span | None:
    """The span without the emoji, smileys and punctuation at its edges; None if that is all of it.

    >>> words_within("Good pizza (large)... :D", (5, 24))
    (5, 18)
    """
    marked = _SMILEY.sub(lambda smiley: " " * len(smiley[0]), text[slice(*span)])
    if not (words := _WORDS.search(marked)):
        return None
    start, end = words.span()
    for opening, closing in _PAIRS:  # one that has its partner among the words stays
        if opening in words[0] and marked[end:].lstrip().startswith(closing):
            end = marked.index(closing, end) + 1
        if closing in words[0] and marked[:start].rstrip().endswith(opening):
            start = marked.rindex(opening, 0, start)
    return span[0] + start, span[0] + end
