"""R-GAT's aspect-oriented tree: a star around the aspect, with one relation for each word."""

from ....text.spans import Span
from ...data.example import Parse

NO_RELATION = "<none>"  # the aspect's own words, and its punctuation
UNCONNECTED = "<unconnected>"
FARTHEST = 4


def relations_to_aspect(parse: Parse, span: Span) -> list[str]:
    """A neighbour of the aspect keeps its label, and a farther word is named by its distance."""
    # Each word's neighbours, with the edge's label, which is that of its dependent.
    edges: list[list[tuple[int, str]]] = [[] for _ in parse.words]
    for word, (head, label) in enumerate(zip(parse.heads, parse.relations, strict=True)):
        if head >= 0:
            edges[word].append((head, label))
            edges[head].append((word, label))

    ring = [i for i, (start, end) in enumerate(parse.words) if start < span[1] and span[0] < end]
    relations = dict.fromkeys(ring, NO_RELATION)
    for distance in range(1, FARTHEST + 1):
        reached = [edge for word in ring for edge in edges[word]]
        ring = []
        for word, label in reached:
            if word not in relations:
                named = label if distance == 1 else f"<distance {distance}>"
                relations[word] = NO_RELATION if label == "punct" else named
                ring.append(word)
    return [relations.get(word, UNCONNECTED) for word in range(len(parse.words))]
