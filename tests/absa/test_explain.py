from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch

from aalstm_absa import load
from aalstm_absa.app.explain.explanation import explain
from aalstm_absa.app.explain.page import page as explanation_page
from aalstm_absa.app.explain.tracing import aspect_gates
from aalstm_absa.app.models.predictor import logits_of
from aalstm_cuda import AALSTM

from . import reviews

FORMAT_1 = Path(__file__).with_name("format_1")
TEXT = "soup great and then tea awful"


@pytest.mark.parametrize("aspect_size", [4, 3])
def test_the_gates_are_those_that_the_layer_used(aspect_size):
    """Put into the cell's equations, they must give the layer's own states."""
    layer = AALSTM(5, 4, bidirectional=True, aspect_size=aspect_size, dtype=torch.float64)
    words, aspect = torch.randn(6, 5).double(), torch.randn(aspect_size).double()
    states, _ = layer(words, aspect=aspect)
    gates = aspect_gates(layer, aspect, states)
    projected = aspect if layer.weight_ap is None else layer.weight_ap @ aspect
    for direction, suffix in enumerate(["_l0", "_l0_reverse"]):
        p = {n.removesuffix(suffix): p for n, p in layer.named_parameters() if n.endswith(suffix)}
        h = c = torch.zeros(4).double()
        for t in reversed(range(6)) if direction else range(6):
            z = p["weight_ih"] @ words[t] + p["bias_ih"] + p["weight_hh"] @ h + p["bias_hh"]
            (i, f, g, o), (a_i, a_f, a_o) = z.chunk(4), gates[t, direction] * projected
            c = (f + a_f).sigmoid() * c + (i + a_i).sigmoid() * g.tanh()
            h = (o + a_o).sigmoid() * c.tanh()
            torch.testing.assert_close(h, states[t].chunk(2)[direction])


@pytest.mark.parametrize("name", ["lstm", "meanpool-marker"])
@pytest.mark.slow
def test_saliency_is_the_gradient_by_finite_differences(aalstm, files, request, name):
    source = ["--vectors", "vectors.txt", "--hidden-size", 8]
    if name != "lstm":
        source = ["--encoder", request.getfixturevalue("encoder")]
    aalstm("train", "--model", name, "--train", "test.csv", "--epochs", 1, "--out", "m", *source)
    model = load("m")
    network = model.network.double()
    (example,) = model.examples(TEXT, "tea")
    features = model.features(example)
    table = (network.words if name == "lstm" else network.encoder.get_input_embeddings()).weight
    found = [word["saliency"] for word in explain(model, example)["words"]]

    @torch.no_grad()
    def slope(id, direction):
        scores = []
        for step in (1e-6, -2e-6, 1e-6):
            table[id] += step * direction
            scores.append(logits_of(network(**model.collate([features]))).max())
        return float(scores[0] - scores[1]) / 2e-6

    basis, ids = torch.eye(table.shape[1]), features["input_ids"]  # a token for each word
    first, second = (torch.tensor([slope(ids[i], d) for d in basis]).norm() for i in (1, 2))
    assert found[1] / found[2] == pytest.approx(float(first / second), rel=1e-4)
    assert sum(found) == pytest.approx(1)


@pytest.mark.parametrize("name", ["aalstm", "atae-aa", "ian", "ram-aa", "meanpool", "rgat-bert1"])
def test_any_model_is_explained(name, parse):
    model = load(FORMAT_1 / name)
    example = parse((FORMAT_1 / "examples.json").read_text()).examples[0]
    found = explain(model, example)
    (shares,) = model.probabilities([model.features(example)])
    assert list(found["probabilities"].values()) == pytest.approx(shares.tolist(), abs=1e-6)
    words = [word for word in found["words"] if word["start"] is not None]
    assert [word["word"] for word in words] == example.text.split()
    assert all(word["saliency"] > 0 for word in words)
    assert ("gates" in words[0], "reverse_gates" in words[0]) == ("aa" in name, name == "ram-aa")
    assert all(parameter.grad is None for parameter in model.network.parameters())


def test_a_tagger_shows_what_its_format_adds(aalstm, encoder, tmp_path):
    (tmp_path / "a.tsv").write_text(reviews.as_towe(reviews.with_opinions(reviews.two_sided(4))))
    options = "--task", "opinion", "--encoder", encoder, "--epochs", 1, "--out", "m"
    aalstm("train", "--model", "mlp-marker", "--train", "a.tsv", *options)
    (found,) = aalstm("explain", "m", "--text", "Tasty tea", "--aspect", "tea", "--json").records
    words = [word["word"] for word in found["words"]]
    assert words == ["[CLS]", "Tasty", "<asp>", "tea", "</asp>", "[SEP]"]
    assert "opinions" in found


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_the_text_stays_text(aalstm, tmp_path):
    aspect = "<video src=x onerror=alert(1)> [red]&amp;"
    command = (
        "explain",
        FORMAT_1 / "ram-aa",
        "--text",
        f"\x1b[2J {aspect} \u202e",
        "--aspect",
        aspect,
    )
    shown = aalstm(*command, "--html", "page.html").out
    assert shown.startswith(aspect)
    assert "reverse" in shown
    assert not {"\x1b", "\u202e"} & set(shown)
    page = Page((tmp_path / "page.html").read_text())
    assert aspect in page.text
    assert "reverse forget gate" in page.text
    assert not {"video", "script", "link"} & page.tags
    assert not {"src", "href", "onerror"} & page.attributes
    assert "already exists" in aalstm(*command, "--html", "page.html", fails=True).err


def test_the_page_leads_with_the_deciding_words_and_folds_the_gates_away(aalstm, tmp_path):
    command = (
        "explain",
        FORMAT_1 / "ram-aa",
        "--text",
        "tea great and view awful",
        "--aspect",
        "tea",
    )
    (found,) = aalstm(*command, "--json", "--html", "page.html").records
    shown, _, folded = (tmp_path / "page.html").read_text().partition("<details>")
    first = max(found["words"], key=lambda word: word["saliency"])
    text = " ".join(Page(shown.partition("</style>")[2]).text.split())
    assert f"the most influence: {first['word']} ({first['saliency']:.0%})" in text
    assert "does not say which way" in text
    assert f"a probability of {found['probabilities'][found['label']]:.0%}" in text
    assert "gate" not in text
    assert "forget gate" in folded


@pytest.mark.parametrize(
    ("fields", "added", "expected"),
    [
        ({"start": 5, "end": 8}, [], {"underlined"}),
        ({}, ["[SEP]"], {"Grey"}),
        ({"opinions": [], "opinion_words": []}, [], set()),
        ({"opinions": [[0, 4]], "opinion_words": ["Good"]}, [], {"italics"}),
    ],
)
def test_the_footer_explains_only_what_is_on_the_page(fields, added, expected):
    words = [("Good", 0, 4), ("tea", 5, 8), *((word, None, None) for word in added)]
    found = {"aspect": "tea", "start": None, "label": "good", "probabilities": {"good": 0.9999}}
    found["words"] = [{"word": w, "start": a, "end": b, "saliency": 0.3} for w, a, b in words]
    text = Page(explanation_page("m", [found | fields]).partition("</style>")[2]).text
    assert {word for word in ("underlined", "italics", "Grey") if word in text} == expected
    assert ("a probability of over 99%" in text) == ("opinions" not in fields)


def test_forced_colours_do_not_reach_the_paper(aalstm, tmp_path):
    aalstm(
        "explain",
        reviews.FORMAT_1 / "ian",
        "--text",
        "tea great",
        "--aspect",
        "tea",
        "--html",
        "a.html",
    )
    html = (tmp_path / "a.html").read_text()
    assert html.count("(forced-colors:") == html.count("screen and (forced-colors:") > 0
