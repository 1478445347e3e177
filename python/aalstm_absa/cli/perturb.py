import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from .. import terminal
from ..data.example import Example
from ..data.reading import CONFLICT, label_name
from ..errors import InputError, quote, quote_all
from ..perturb.wordnet import DEBIAN_FOLDER, Lexicon, read_lexicon
from . import options as shared

if TYPE_CHECKING:
    from ..data.files import Dataset


def perturb(
    file: Annotated[Path, Argument(help="English examples, with labels and opinions.")],
    out: shared.NewFile = None,
    seed: shared.Seed = 0,
    wordnet: Annotated[
        Path | None, Option(help=f"WordNet's database folder. [default: {DEBIAN_FOLDER}]")
    ] = None,
    positive: Annotated[str, Option(help="The label for praise.")] = "positive",
    negative: Annotated[str, Option(help="The label for its opposite.")] = "negative",
    encoding: shared.Encoding = None,
    text_column: shared.TextColumn = None,
    aspect_column: shared.AspectColumn = None,
    label_column: shared.LabelColumn = None,
    start_column: shared.StartColumn = None,
    end_column: shared.EndColumn = None,
    opinion_column: shared.OpinionColumn = None,
) -> None:
    """Generate a robustness test set by RevTgt, RevNon and AddDiff, as JSON Lines."""
    from ..data.files import read
    from ..perturb.variants import Settings, with_variants

    shared.check_new_file(out, "--out")
    praise, blame = label_name(positive), label_name(negative)
    if praise == blame:
        raise InputError("--positive and --negative must be different labels")
    names = text_column, aspect_column, label_column, start_column, end_column, opinion_column
    data = read(file, shared.read_options("opinion", encoding, *names))
    opposites = {praise: blame, blame: praise}
    sources = _sources(data, opposites)
    examples = with_variants(sources, Settings(opposites, _lexicon(wordnet), seed), data.notes)
    lines = (terminal.json_line(_record(example, sources)) + "\n" for example in examples)
    if out:
        from ..storage import replacing

        with replacing(out) as draft, draft.open("w", encoding="utf-8") as output:
            output.writelines(lines)
    else:
        sys.stdout.writelines(lines)
    terminal.say_notes(file, data.notes)


def _sources(data: "Dataset", opposites: dict[str, str]) -> list[Example]:
    from ..perturb.variants import MOST_SPANS

    labels = Counter(example.label for example in data.examples if example.label)
    if not labels:
        raise InputError(f"{data.path}: has no labels, and each aspect's polarity is needed")
    if not labels.keys() & opposites.keys():
        cause = f"has the labels {quote_all(labels)}; name two with --positive and --negative"
        raise InputError(f"{data.path}: {cause}")
    spans: Counter[str] = Counter()
    for example in data.examples:
        spans[example.text] += max(1, len(example.opinions or ()))
    ((text, count),) = spans.most_common(1)
    if count > MOST_SPANS:
        cause = f"{quote(text)} has more than the limit of {MOST_SPANS} aspects or opinions"
        raise InputError(f"{data.path}: {cause}")
    sources = []
    for example in data.examples:
        if not example.span:
            data.notes.add("dropped, since the aspect's position is needed")
        elif example.label in (None, CONFLICT):
            data.notes.add(f"dropped, {'labelled conflict' if example.label else 'no label'}")
        else:
            sources.append(example)
    if not sources:
        raise InputError(f"{data.path}: no labelled aspect is in its text")
    return sources


def _lexicon(folder: Path | None) -> Lexicon:
    if folder or DEBIAN_FOLDER.is_dir():
        return read_lexicon(folder or DEBIAN_FOLDER)
    terminal.say("no WordNet, so opinions are only negated; install wordnet-base, or use --wordnet")
    return Lexicon()


def _record(example: Example, sources: list[Example]) -> dict[str, object]:
    source = sources[int(example.id or 0) - 1]
    return {
        "id": example.id,
        "strategy": example.strategy or "source",
        "generated": bool(example.strategy or source.strategy),  # a source may be from ARTS
        **({} if source.id is None else {"original_id": source.id}),
        **example.as_record(),
        "label": example.label,
        "opinions": example.opinions,
        "opinion_words": [example.text[slice(*span)] for span in example.opinions or ()],
    }
