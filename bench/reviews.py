"""What a model loses on whole reviews: a test set as it is, and joined four sentences to one."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import aalstm_absa
from aalstm_absa.app.data.files import Dataset, read
from aalstm_absa.app.data.reading import ReadOptions


def _joined(data: Dataset, count: int) -> Iterator[dict[str, object]]:
    sentences = list(data.aspects)
    for first in range(0, len(sentences), count):
        group, shift = sentences[first : first + count], 0
        review = " ".join(group)
        yield {"text": review}
        for sentence in group:
            for example in data.aspects[sentence]:
                start = shift + example.span[0] if example.span else None
                yield {
                    "text": review,
                    "aspect": example.aspect,
                    "start": start,
                    "label": example.label,
                }
            shift += len(sentence) + 1


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.reviews", description=__doc__)
    parser.add_argument("model", type=Path, help="trained for terms, with --find-aspects")
    parser.add_argument("test", type=Path)
    arguments = parser.parse_args()
    model = aalstm_absa.load(arguments.model)
    data = read(arguments.test, ReadOptions(bare_texts=True))
    for name, count, split in ("sentences", 1, False), ("split", 4, True), ("unsplit", 4, False):
        scores = aalstm_absa.evaluate(model, _joined(data, count), split=split)
        found = "" if name == "unsplit" else f", term F1 {scores['finder']['f1']:.2f}"
        print(f"{name}: accuracy {scores['accuracy']:.2f}{found}")


if __name__ == "__main__":
    main()
