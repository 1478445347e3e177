"""Chooses what page.html shows of explanations."""

from collections.abc import Sequence

from ..io.pages import render
from .view import Explanation, measures, probability, roles, verdict

_DECIDING = 3  # words


def page(model: str, explanations: Sequence[Explanation]) -> str:
    return render(
        "explain/page.html",
        title="What the prediction rests on",
        model=model,
        sections=list(map(_section, explanations)),
        roles={role for explanation in explanations for role in roles(explanation)},
    )


def _section(explanation: Explanation) -> dict[str, object]:
    words = [
        word | {"role": role}
        for word, role in zip(explanation["words"], roles(explanation), strict=True)
    ]
    own = (
        word for word in words if word["role"] != "added" and any(map(str.isalnum, word["word"]))
    )
    saliency, *gates = measures(explanation)
    return {
        "aspect": explanation["aspect"],
        "verdict": verdict(explanation),
        "probability": probability(explanation),
        "words": words,
        "deciding": sorted(own, key=lambda word: -word["saliency"])[:_DECIDING],
        "saliency": saliency,
        "gates": gates,
    }
