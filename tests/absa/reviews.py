"""Made-up reviews, and writers of each file format."""

import csv
import io
import json
import random
import re
from dataclasses import replace
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

import openpyxl

from aalstm_absa.app.data.example import Example

FORMAT_1 = Path(__file__).with_name("format_1")
TINY_ENCODER = "google/bert_uncased_L-2_H-128_A-2"
NOUNS = ["soup", "tea", "fish cake", "staff", "music", "view"]
ADJECTIVES = {"positive": ["great", "lovely"], "negative": ["awful", "grim"]}


def two_sided(count, seed=0):
    """Sentences that praise one aspect and fault another: only knowing the aspect beats 50%."""
    generator, examples = random.Random(seed), []
    for _ in range(count):
        nouns, labels = generator.sample(NOUNS, 2), generator.sample(sorted(ADJECTIVES), 2)
        words = [generator.choice(ADJECTIVES[label]) for label in labels]
        text = f"{nouns[0]} {words[0]} {'and then ' * generator.randrange(2)}{nouns[1]} {words[1]}"
        for noun, label in zip(nouns, labels, strict=True):
            start = text.index(noun)
            examples.append(Example(text, noun, (start, start + len(noun)), label))
    return examples


def record(example):
    return example.as_record() | {"label": example.label}


def as_jsonl(examples):
    return "".join(json.dumps(record(e), ensure_ascii=False) + "\n" for e in examples)


def as_array(examples):
    return json.dumps([record(example) for example in examples], indent=1)


def as_arts(examples):
    names = ["sentence", "term", "from", "to", "polarity"]
    rows = (dict(zip(names, record(example).values(), strict=True)) for example in examples)
    return json.dumps({f"{index}_0": row for index, row in enumerate(rows)})


def as_csv(examples, delimiter=","):
    writer = csv.DictWriter(
        output := io.StringIO(), record(examples[0]), delimiter=delimiter, lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows(map(record, examples))
    return output.getvalue()


def as_tsv(examples):
    return as_csv(examples, "\t")


def as_xml(examples):
    lines = ['<?xml version="1.0" encoding="UTF-8"?>', "<sentences>"]
    for e in examples:
        term = f"term={quoteattr(e.aspect)} polarity={quoteattr(e.label)}"
        lines.append(f"<sentence><text>{escape(e.text)}</text><aspectTerms>")
        lines.append(f'<aspectTerm {term} from="{e.span[0]}" to="{e.span[1]}"/>')
        lines.append("</aspectTerms></sentence>")
    return "\n".join([*lines, "</sentences>\n"])


def as_three_line(examples):
    numbers = {"negative": -1, "neutral": 0, "positive": 1}
    return "".join(
        f"{e.text[: e.span[0]]}$T${e.text[e.span[1] :]}\n{e.aspect}\n{numbers[e.label]}\n"
        for e in examples
    )


def as_tagged(examples):
    return "".join(
        f"{e.text[: e.span[0]]}[B-ASP]{e.aspect}[E-ASP]{e.text[e.span[1] :]} $LABEL$ {e.label}\n"
        for e in examples
    )


def as_parsed(examples):
    """R-GAT's format, with each word the head of the next."""
    sentences = []
    for e in examples:
        tokens, first = e.text.split(), len(e.text[: e.span[0]].split())
        sentences.append(
            {
                "sentence": e.text,
                "tokens": tokens,
                "predicted_heads": list(range(len(tokens))),
                "predicted_dependencies": ["nsubj" if t in NOUNS else "amod" for t in tokens],
                "aspect_sentiment": [[e.aspect, e.label]],
                "from_to": [[first, first + len(e.aspect.split())]],
            }
        )
    return json.dumps(sentences)


def as_glove(words, size=16):
    generator = random.Random(0)
    return "".join(
        f"{word} {' '.join(f'{generator.gauss(0, 1):.3f}' for _ in range(size))}\n"
        for word in words
    )


WORDS = [*" ".join(NOUNS).split(), "great", "lovely", "awful", "grim", "and", "then"]


def with_opinions(examples):
    """`two_sided`'s examples, each with the word after its aspect as its opinion."""
    found = []
    for e in examples:
        start = e.span[1] + 1
        found.append(replace(e, opinions=((start, start + len(e.text[start:].split()[0])),)))
    return found


def as_opinion_lines(examples):
    return "".join(json.dumps(record(e) | {"opinions": e.opinions}) + "\n" for e in examples)


def as_towe(examples):
    def tagged(text, spans):
        def tag(start):
            inside = [first for first, end in spans if first <= start < end]
            return "O" if not inside else "B" if inside[0] == start else "I"

        return " ".join(f"{word[0]}\\{tag(word.start())}" for word in re.finditer(r"\S+", text))

    rows = [
        [e.id or "", e.text, tagged(e.text, [e.span]), tagged(e.text, e.opinions)] for e in examples
    ]
    header = ["s_id", "sentence", "target_tags", "opinion_words_tags"]
    return "".join("\t".join(row) + "\n" for row in [header, *rows])


def jsonl(*records):
    return "".join(json.dumps({"label": "yes"} | record) + "\n" for record in records)


def notes(data):
    return "\n".join(data.notes)


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(output := io.BytesIO())
    return output.getvalue()
