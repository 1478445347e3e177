"""SemEval's XML: 2014's aspectTerm and aspectCategory, and 2015/16's Opinion."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException
from defusedxml.expatreader import DefusedExpatParser

from ...errors import InputError
from ...text.labels import label_name
from .example import Example
from .labels import CONFLICT
from .offsets import span_from
from .reading import Reading
from .source import LONGEST_RECORD, Line, LineError, too_long

# The attribute that holds the aspect, by task and element.
_ASPECTS = {
    "term": {"aspectterm": "term", "opinion": "target"},
    "category": {"aspectcategory": "category", "opinion": "category"},
}
_FEED = 1 << 14  # characters at a time, which is how closely a sentence's size is watched


class _Parser(DefusedExpatParser):
    def defused_start_doctype_decl(self, name: str, sysid: Any, pubid: Any, subset: bool) -> None:
        """Default attributes multiply as entities do, so only a bare DOCTYPE is let through."""
        if subset or sysid:
            super().defused_start_doctype_decl(name, sysid, pubid, subset)


class _Sentences(ContentHandler):
    def __init__(self, parser: DefusedExpatParser, reading: Reading) -> None:
        super().__init__()
        self.parser, self.reading = parser, reading
        self.ready: list[tuple[int, Example]] = []
        self.sentences = 0
        self.lines_before = 0  # those that the parser was not given
        self.line = 1  # where the sentence began
        self.text: list[str] = []
        self.in_text = False
        self.aspects: list[tuple[int, str, dict[str, str]]] = []  # line, element, attributes
        self.has_aspects = False

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        name, line = name.lower(), (self.parser.getLineNumber() or 1) + self.lines_before
        if name == "sentence":
            self.line, self.text, self.aspects = line, [], []
        elif name == "text":
            self.in_text = True
        elif name in ("aspectterm", "aspectcategory", "opinion"):
            self.has_aspects = True
            self.aspects.append((line, name, {key.lower(): v for key, v in attrs.items()}))

    def characters(self, content: str) -> None:
        if self.in_text:
            self.text.append(content)

    def endElement(self, name: str) -> None:
        if name.lower() == "text":
            self.in_text = False
        elif name.lower() == "sentence":
            self.sentences += 1
            self.ready += self._examples()
            self.aspects = []
        elif name.lower() == "review":
            for line, *_ in self.aspects:
                self.reading.notes.dropped("opinion on a whole review", line)
            self.aspects = []

    def _examples(self) -> list[tuple[int, Example]]:
        task, notes, text = _kind(self.reading), self.reading.notes, "".join(self.text)
        wanted = [aspect for aspect in self.aspects if aspect[1] in _ASPECTS[task]]
        if not wanted and not self.reading.options.bare_texts:
            notes.add(f"sentences without a {task}", self.line)
        found: dict[object, tuple[int, Example]] = {}
        for index, (line, element, values) in enumerate(wanted):
            attribute = _ASPECTS[task][element]
            # An Opinion is one category's, so a target can have none, or several.
            is_target = attribute == "target"
            if is_target and values.get("target", "null").lower() == "null":
                notes.dropped("opinion without a target", line)
                continue
            if attribute not in values:
                raise LineError(line, f"this element has no {attribute!r} attribute")
            aspect, label = values[attribute], label_name(values.get("polarity", ""))
            span = span_from(line, values.get("from", ""), values.get("to", ""), aspect)
            if span and task == "term":
                (span,) = self.reading.recounted(line, text, [span], [aspect])
            key = (aspect, span) if is_target else index
            if key in found:
                notes.add("merged, further opinion on one target", line)
                line, first = found[key]
                found[key] = line, first if first.label == label else replace(first, label=CONFLICT)
            else:
                found[key] = line, Example(text, aspect, span, label)
        is_bare = self.reading.options.bare_texts and not found
        return [(self.line, Example(text, ""))] if is_bare else list(found.values())


def read_xml(stream: Iterator[Line], reading: Reading) -> Iterator[tuple[int, Example]]:
    parser = _Parser(forbid_dtd=True)
    handler = _Sentences(parser, reading)
    parser.setContentHandler(handler)
    unfinished = yielded = 0  # characters since a sentence last ended; examples so far
    try:
        for number, piece in stream:
            for start in range(0, len(piece), _FEED):
                part, before = piece[start : start + _FEED], handler.sentences
                if not unfinished:  # nothing may stand before an XML declaration
                    handler.lines_before, part = number - 1, part.lstrip()
                parser.feed(part)
                unfinished = 1 if handler.sentences > before else unfinished + len(part)
                if unfinished > LONGEST_RECORD:
                    raise too_long(handler.line)
                yielded += sum(bool(example.aspect) for _, example in handler.ready)
                yield from handler.ready
                handler.ready.clear()
        parser.close()
    except SAXParseException as error:
        line = (error.getLineNumber() or 1) + handler.lines_before
        raise LineError(line, f"broken XML: {error.getMessage()}") from None
    except DefusedXmlException:
        raise LineError(number, "XML with a DTD, which can declare entities, is refused") from None
    yield from handler.ready
    if not handler.sentences:
        raise InputError("is XML, but has no <sentence> as SemEval's files do")
    if not (yielded or handler.ready or reading.options.takes_texts) and handler.has_aspects:
        other = "category" if _kind(reading) == "term" else "term"
        raise InputError(f"has no aspect {_kind(reading)}; try --task {other}")


def _kind(reading: Reading) -> str:
    return "category" if reading.options.task == "category" else "term"
