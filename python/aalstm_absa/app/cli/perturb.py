from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...errors import InputError
from ...text.labels import label_name
from ..data.reading import ReadOptions
from ..io import terminal
from ..perturb.wordnet import DEBIAN_FOLDER, Lexicon, read_lexicon
from . import options as shared


@shared.reads_files()
def perturb(
    file: Annotated[Path, Argument(help="English examples, with labels and opinions.")],
    out: shared.NewTable = None,
    seed: shared.Seed = 0,
    wordnet: Annotated[
        Path | None, Option(help=f"WordNet's database folder. [default: {DEBIAN_FOLDER}]")
    ] = None,
    positive: shared.Positive = "positive",
    negative: shared.Negative = "negative",
    *,
    reading: shared.Reading,
) -> None:
    """Generate a robustness test set by RevTgt, RevNon and AddDiff, as JSON Lines."""
    from ..data.files import read
    from ..io import output
    from ..perturb.sets import records
    from ..perturb.variants import Settings

    shared.check_new_file(out, "--out")
    format = output.format_of(out, "jsonl", as_json=bool(out and out.suffix == ".json"))
    praise, blame = label_name(positive), label_name(negative)
    if praise == blame:
        raise InputError("--positive and --negative must be different labels")
    data = read(file, ReadOptions("opinion", **reading))
    settings = Settings({praise: blame, blame: praise}, _lexicon(wordnet), seed)
    output.write(records(data, settings), out, format)
    terminal.say_notes(file, data.notes)


def _lexicon(folder: Path | None) -> Lexicon:
    if folder or DEBIAN_FOLDER.is_dir():
        return read_lexicon(folder or DEBIAN_FOLDER)
    terminal.say("no WordNet, so opinions are only negated; install wordnet-base, or use --wordnet")
    return Lexicon()
