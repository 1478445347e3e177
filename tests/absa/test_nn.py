"""The public LSTM modules, as a user's own script meets them."""

import sys

import pytest
import torch
from torch.export import Dim

from aalstm_absa import load
from aalstm_absa.nn import ATAE, IAN, RAM, LastState
from examples import plain_loop

from ..helpers import native
from .reviews import FORMAT_1

WORDS, CATEGORIES = 20, 4
KINDS = [LastState, ATAE, IAN, RAM]
FORMS = [
    pytest.param(kind, options, id=f"{kind.__name__}-{'aware' if aware else 'plain'}-{count}")
    for kind in KINDS
    for aware in (True, False)
    for count in (0, CATEGORIES)[: 1 + (kind is not RAM)]
    if (options := {"aspect_aware": aware, "num_categories": count})
]


def padded_batch(batch, steps, term, num_categories=0):
    """`input_ids`, `aspect_ids` and `aspect_span`. Only the first row is full."""

    def padded(width):
        lengths = (width - torch.arange(batch)).clamp(min=1).unsqueeze(1)
        return torch.randint(1, WORDS, (batch, width)) * (torch.arange(width) < lengths), lengths

    (input_ids, lengths), (aspect_ids, _) = padded(steps), padded(term)
    if num_categories:
        aspect_ids = torch.randint(num_categories, (batch, 1))
    return input_ids, aspect_ids, torch.cat([lengths // 2, lengths // 2 + 1], 1)


def built(kind, **options):
    model = kind(torch.randn(WORDS, 6), 3, 5, **options).eval()
    for parameter in model.parameters():  # so that every part weighs in the result
        torch.nn.init.normal_(parameter, std=0.5)
    return model


def dynamic_shapes(categories):
    batch = Dim("batch")
    return (
        {0: batch, 1: Dim("words")},
        {0: batch} | ({} if categories else {1: Dim("term")}),
        {0: batch},
    )


@pytest.mark.parametrize(("kind", "options"), FORMS)
def test_every_weight_is_used_and_no_size_depends_on_a_value(kind, options):
    model, inputs = built(kind, **options), padded_batch(3, 5, 2, options["num_categories"])
    model(*inputs).square().sum().backward()
    unused = [name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()]
    assert unused == ["words.weight"]
    # The meta device has no values, so whatever would make a GPU's host wait for one fails on it.
    model.train().to("meta")(*(each.to("meta") for each in inputs)).sum().backward()


@pytest.mark.parametrize("aware", [True, False])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("part", ["dropout", "words", "encoder.layer"])
def test_equal_rows_share_work_only_if_nothing_sets_them_apart(kind, aware, part):
    model = built(kind, aspect_aware=aware)
    inputs = [each.repeat_interleave(2, 0) for each in padded_batch(2, 5, 2)]

    def noisy(values):
        return values + torch.randn(values.shape)

    if part == "dropout":  # Monte Carlo dropout
        model.dropout.train()
    elif part == "words":
        model.words.register_forward_hook(lambda _, __, words: noisy(words))
    else:
        model.encoder.layer.register_forward_pre_hook(lambda _, given: noisy(given[0]))
    torch.manual_seed(0)
    expected = model(*inputs)
    torch.manual_seed(0)
    with torch.no_grad():
        torch.testing.assert_close(model(*inputs), expected)


@torch.no_grad()
def test_equal_rows_keep_their_own_tangents():
    encoder, mask = built(LastState).encoder, torch.ones(2, 3, dtype=torch.bool)
    size = encoder.layer.input_size
    words, tangent = torch.randn(1, 3, size).repeat(2, 1, 1), torch.zeros(2, 3, size)
    tangent[1] = 1
    _, found = torch.func.jvp(lambda x: encoder(x, mask, words[:, 0])[1], (words,), (tangent,))
    assert found.any(1).tolist() == [False, True]


@pytest.mark.parametrize(("kind", "options"), FORMS)
def test_an_exported_model_agrees_at_other_sizes(kind, options):
    model, count = built(kind, **options), options["num_categories"]
    with torch.no_grad():  # where an eager model shares the work on a repeated sentence
        example, shapes = padded_batch(3, 5, 2, count), dynamic_shapes(count)
        exported = torch.export.export(model, example, dynamic_shapes=shapes, strict=False).module()
        for sizes in [(7, 11, 4), (1, 1, 1)]:
            inputs = [torch.cat([each[:1], each]) for each in padded_batch(*sizes, count)]
            torch.testing.assert_close(exported(*inputs), model(*inputs), rtol=0, atol=1e-5)


@pytest.mark.skipif(torch.__version__ < "2.8", reason="ONNX needs torch 2.8")
@pytest.mark.parametrize(
    ("kind", "aware"), [(LastState, False), (ATAE, True), (IAN, True), (RAM, True)]
)
@pytest.mark.slow
def test_onnx_agrees_at_other_sizes(kind, aware):
    model = built(kind, aspect_aware=aware)
    program = torch.onnx.export(
        model, padded_batch(3, 5, 2), dynamic_shapes=dynamic_shapes(0), dynamo=True, verbose=False
    )
    for sizes in [(7, 11, 4), (1, 1, 1)]:
        inputs = padded_batch(*sizes)
        torch.testing.assert_close(program(*inputs)[0], model(*inputs), rtol=0, atol=1e-5)


def test_given_vectors_are_copied_and_kept():
    vectors = torch.randn(WORDS, 6, dtype=torch.float64)
    frozen, tuned = RAM(vectors.numpy(), 3, 5), RAM(vectors := vectors.float(), 3, 5, freeze=False)
    frozen.reset_parameters()
    assert torch.equal(frozen.words.weight, vectors)
    assert tuned.words.weight.data_ptr() != vectors.data_ptr()
    learned = RAM((WORDS, 6), 3, 5)
    assert [each.words.weight.requires_grad for each in (frozen, tuned, learned)] == [
        False,
        True,
        True,
    ]


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("kind", KINDS)
def test_another_dtype(kind, dtype):
    assert built(kind).to(dtype)(*padded_batch(3, 5, 2)).dtype == dtype


@pytest.mark.parametrize(
    ("ids", "aspect", "span", "message"),
    [
        ([4, 5], [[4]], [[0, 1]], r"input_ids has shape \(2,\)"),
        ([[0, 4]], [[4]], [[0, 1]], "each row of input_ids"),
        ([[4, 0, 5]], [[4]], [[0, 1]], "each row of input_ids"),
        ([[4, 5]], [[0]], [[0, 1]], "each row of aspect_ids"),
        ([[4, 5]], [[4]], [0, 1], r"aspect_span has shape \(2,\)"),
        ([[4, 5, 0]], [[5]], [[1, 3]], "counted in words"),
    ],
)
def test_a_batch_that_would_be_misread_is_refused(ids, aspect, span, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        built(RAM)(*map(torch.tensor, (ids, aspect, span)))


def test_the_command_trains_these_very_classes():
    names = "aalstm", "atae-aa", "ian", "ram-aa"
    assert [type(load(FORMAT_1 / name).network) for name in names] == KINDS


@pytest.mark.slow
def test_they_need_nothing_of_the_absa_extra():
    script = """
import sys, aalstm_cuda
before = set(sys.modules)
import aalstm_absa.nn
print(aalstm_absa.__version__ == aalstm_cuda.__version__)
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert native.run([sys.executable, "-c", script]).stdout.split() == ["True", "aalstm_absa"]


def test_the_plain_loop_example():
    assert plain_loop.main() > 90
