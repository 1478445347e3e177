"""What each family of model is. No torch here."""

from importlib import import_module
from typing import Any, Literal, NamedTuple


class Family(NamedTuple):
    # Its class, on word vectors and on an encoder: in networks/, or a public one.
    on_words: str | None
    on_encoder: str | None
    kind: Literal["classifier", "tagger", "term-finder", "category-finder"] = "classifier"
    needs_span: bool = False  # the aspect's position, which a category does not have
    parse: Literal["heads", "relations"] | None = None  # what it reads of a dependency tree
    weighs_by_distance: bool = False  # from the aspect
    encodes_aspect: bool = False  # in a pass of its own


_GRAPH = "asgcn.TransformerASGCN"
FAMILIES = {
    "lstm": Family("nn.LastState", None),
    "atae": Family("nn.ATAE", None),
    "ian": Family("nn.IAN", None),
    "ram": Family("nn.RAM", None, needs_span=True),
    "memnet": Family("memnet.MemNet", None, needs_span=True),
    "aoa": Family("aoa.AOA", None, needs_span=True),
    "asgcn": Family("asgcn.ASGCN", _GRAPH, needs_span=True, parse="heads", weighs_by_distance=True),
    "ascnn": Family("asgcn.ASCNN", _GRAPH, needs_span=True, weighs_by_distance=True),
    "transformer": Family(None, "AspectClassifier"),
    "rgat": Family(None, "rgat.RGAT", needs_span=True, parse="relations"),
    "aen": Family(None, "aen.AEN", encodes_aspect=True),
    "lcf": Family(None, "lcf.LCF", needs_span=True, weighs_by_distance=True),
    "iog": Family("iog.IOG", None, "tagger", needs_span=True),
    "tagger": Family(
        "taggers.RecurrentTagger", "taggers.TransformerTagger", "tagger", needs_span=True
    ),
    "term-finder": Family(
        "finders.RecurrentTermFinder", "taggers.TransformerTagger", "term-finder"
    ),
    "category-finder": Family(
        "finders.RecurrentCategoryFinder", "finders.TransformerCategoryFinder", "category-finder"
    ),
}


def network_class(name: str | None) -> Any:
    module, _, own = str(name).partition(".")
    return getattr(
        import_module("...nn" if module == "nn" else f".networks.{module}", __package__), own
    )
