"""One pass over one file: its options, and the checks that each reader's examples go through."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from ...errors import InputError, quote
from ...text.labels import label_name
from ...text.mentions import locate, mentions, spells
from ...text.notes import Notes
from ...text.spans import Span, check_text, trimmed
from .example import Example, Task
from .labels import LabelTally
from .offsets import Recounter
from .source import LineError
from .strategies import Strategies

Role = Literal[
    "text",
    "aspect",
    "label",
    "start",
    "end",
    "location",
    "ordinal",
    "id",
    "opinion",
    "opinion_words",
    "strategy",
]
ZeroLabel = Literal["negative", "neutral"]

ANSWERS: tuple[Role, ...] = ("label", "strategy", "opinion", "opinion_words")
ASPECTS: tuple[Role, ...] = ("aspect", "start", "end", "location", "ordinal")
MOST_TITLE_ROWS = 50
_MENTIONS_REMEMBERED = 20_000  # so that memory stays flat


@dataclass(frozen=True)
class ReadOptions:
    task: Task = "term"
    labelled: bool = True  # whether an example needs its label, or for that task its opinions
    keep_conflict: bool = False
    encoding: str | None = None
    columns: Mapping[Role, str] = field(default_factory=dict)  # names or numbers; "" for none
    row_wise: bool = False  # whether rows that give one aspect's opinions are left apart
    bare_texts: bool = False  # whether a text without an aspect is an example, with a blank one
    ignored: tuple[Role, ...] = ()  # ANSWERS or ASPECTS, so that a fault in them stops nothing
    keep: tuple[str, ...] | None = None  # columns that must exist; unless None, cells are kept
    keeps_all: bool = False  # cells, in a format whose unused columns are otherwise not read
    header_row: int | None = None  # its line or row; 0 if there is none
    sheet: str | int | None = None  # of a workbook: its name, or its number from 1
    zero_label: ZeroLabel | None = None  # what 0 is, in a `$T$` or `[B-ASP]` file without a -1

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "columns", {role: str(name) for role, name in self.columns.items()}
        )
        if self.task != "opinion" and ("opinion" in self.columns or self.row_wise):
            raise InputError("--opinion-column and --row-wise are for the task opinion")
        if self.zero_label not in (None, *get_args(ZeroLabel)):
            raise InputError(
                f"zero_label is {quote(self.zero_label)}, expected negative or neutral"
            )

    @property
    def reads_opinions(self) -> bool:
        return self.task == "opinion" and "opinion" not in self.ignored

    @property
    def takes_texts(self) -> bool:
        """Whether a file of nothing but texts will do."""
        return self.bare_texts and not self.labelled


class Reading:
    def __init__(self, options: ReadOptions, notes: Notes | None = None) -> None:
        self.options, self.notes = options, notes or Notes()
        self.merges_rows = options.reads_opinions and not options.row_wise
        self.place = ""  # within the file, for errors: a workbook's sheet
        self.has_header = True  # if not, each record has keys of its own
        self.unseen_columns = {*(options.keep or ()), options.columns.get("id", "")} - {""}
        self.guessed: dict[Role, str] = {}  # the columns that only their names chose
        self.labels, self.strategies = LabelTally(), Strategies(self.notes)
        self.recounted = Recounter(self.notes).recounted
        self._uses: OrderedDict[int, int] = OrderedDict()  # by the hash of a text and a span
        self._last_text = ""

    def checked(self, line: int, raw: Example) -> Example | None:
        """The example with a tidy label and a span that spells its aspect, or None if unusable."""
        options, is_repeat, self._last_text = self.options, raw.text == self._last_text, raw.text
        if "aspect" in options.ignored:
            is_aspect = options.task == "category" or raw.span or mentions(raw.text, raw.aspect)
            if is_repeat and raw.aspect and is_aspect:
                self.notes.add("skipped, row for a further aspect of the same text", line)
                return None
            raw = replace(raw, aspect="")
        label = "" if "label" in options.ignored else label_name(raw.label or "")
        for name, value in {"text": raw.text, "aspect": raw.aspect, "label": label}.items():
            if value.strip():
                try:
                    check_text(value, name)
                except InputError as error:
                    raise LineError(line, error) from None
            elif name != "label":
                if not options.bare_texts or (name == "text" and options.labelled):
                    self.notes.dropped(f"no {name}", line)
                    return None
                return Example(raw.text, "", id=raw.id, cells=raw.cells)
        if options.labelled and options.task == "opinion" and raw.opinions is None:
            raise LineError(line, "gives no opinions; TOWE's tags or an opinions column are needed")
        if label:
            self.labels.add(label, line)
        span = self._span(line, raw) if options.task != "category" else None
        aspect = raw.text[slice(*span)] if span else raw.aspect.strip()
        return replace(raw, aspect=aspect, span=span, label=label or None)

    def least_used(
        self, line: int, text: str, term: str, ordinal: int | None, notes: Notes
    ) -> Span | None:
        """Rows that repeat a text and a term take its successive mentions."""

        def uses(span: Span) -> int:
            return self._uses.get(hash((text, span)), 0)

        return locate(text, term, notes, line, ordinal=ordinal, uses=uses)

    def _span(self, line: int, raw: Example) -> Span | None:
        text, aspect = raw.text, raw.aspect.strip()
        if not raw.span:
            span = self.least_used(line, text, aspect, raw.ordinal, self.notes)
        elif (span := trimmed(text, raw.span)) and spells(text, span, aspect):
            if text[slice(*span)] != aspect:
                self.notes.repaired("aspect's case or spacing taken from the text", line)
        else:
            span = locate(text, aspect, self.notes, line, near=raw.span[0])
        key = hash((text, span))
        self._uses[key] = self._uses.pop(key, 0) + 1
        if len(self._uses) > _MENTIONS_REMEMBERED:
            self._uses.popitem(last=False)
        return span
