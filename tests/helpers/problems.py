"""A random call of the layer, and its comparison with the float64 reference."""

import copy
from dataclasses import dataclass

import torch
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from aalstm_cuda import AALSTM
from aalstm_cuda.backends.selfcheck import _largest_error, relative_error

# Relative error in the 2-norm of each tensor. The 16-bit bounds are four roundings.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}

FORMS = ("steps_first", "batch_first", "packed")
REGULARISERS = ("recurrent_dropout", "weight_dropout", "zoneout")
# The index repeats, is unsorted, and leaves out the second of four sequences.
EXTRAS = {"index": (3, 0, 3, 2, 0, 3), "cells": True, **dict.fromkeys(REGULARISERS, 0.3)}


def dtype_id(dtype):
    return str(dtype).removeprefix("torch.")


def strided(tensor):
    """The same values, in a view with no unit stride and an odd offset."""
    wide = tensor.new_full([2 * size + 1 for size in tensor.shape], torch.nan)
    view = wide[(slice(1, None, 2),) * tensor.dim()]
    return view.copy_(tensor)


class _Transposed(torch.autograd.Function):
    """Contiguous, and so is its gradient."""

    @staticmethod
    def forward(_, tensor):
        return tensor.transpose(0, 1).clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(_, gradient):
        return gradient.transpose(0, 1).contiguous()


@dataclass(frozen=True)
class Problem:
    steps: int = 5
    batch: int = 3
    width: int = 4
    hidden: int = 6
    lengths: tuple[int, ...] | None = None
    layers: int = 1
    bidirectional: bool = False
    bias: bool = True
    aspect: bool = True
    state: bool = True
    strided: bool = False
    seed: int = 0
    index: tuple[int, ...] | None = None  # `batch` and `lengths` are then the input's
    cells: bool = False
    recurrent_dropout: float = 0
    weight_dropout: float = 0
    zoneout: float = 0
    training: bool = True
    form: str = FORMS[0]  # in which the layer gets x; `solve` itself always has steps first
    projection: int = 0
    autocast: bool = False  # a layer in 16 bits has its parameters and inputs in float32

    def make(self, dtype):
        """A reference layer and its tensors, in float64 but with values that `dtype` can hold."""
        torch.manual_seed(self.seed)
        options = {
            "bias": self.bias,
            "bidirectional": self.bidirectional,
            "proj_size": self.projection,
        }
        options |= {name: getattr(self, name) for name in REGULARISERS}
        rows = self.batch if self.index is None else len(self.index)
        layer = AALSTM(self.width, self.hidden, self.layers, **options, backend="reference")
        directions = 1 + self.bidirectional
        h, c = (
            (self.layers * directions, rows, n)
            for n in (self.projection or self.hidden, self.hidden)
        )
        shapes = {"x": (self.steps, self.batch, self.width)}
        shapes |= {"aspect": (rows, self.hidden)} if self.aspect else {}
        shapes |= {"h0": h, "c0": c} if self.state else {}
        shapes |= {"dy": (self.steps, rows, directions * h[2]), "dh_n": h, "dc_n": c}
        shapes |= {"dcells": (self.steps, rows, directions * self.hidden)} if self.cells else {}
        tensors = {name: torch.randn(shape).to(dtype).double() for name, shape in shapes.items()}
        return layer.to(dtype).double().train(self.training), tensors

    def call(self, layer, x, hx, aspect):
        """y, h_n, c_n and perhaps the cells."""
        options = {"lengths": self.lengths, "input_index": self.index, "return_cells": self.cells}
        layer.batch_first = self.form == "batch_first"
        if self.form == "packed":
            x = pack_padded_sequence(x, options.pop("lengths"), enforce_sorted=False)
        elif self.form == "batch_first":
            x = x.transpose(0, 1) if self.strided else _Transposed.apply(x)
        y, state, *cells = layer(x, hx, aspect, **options)
        tokens = [y, *cells]
        if self.form == "packed":
            tokens = [pad_packed_sequence(each, total_length=self.steps)[0] for each in tokens]
        elif self.form == "batch_first":
            tokens = [_Transposed.apply(each) for each in tokens]
        return tokens[0], *state, *tokens[1:]

    def solve(self, layer, tensors):
        """Outputs and gradients by name."""
        like = layer.weight_ih_l0
        tensors = {name: tensor.to(like, copy=True) for name, tensor in tensors.items()}
        upstream = [
            tensors.pop(name) for name in ("dy", "dh_n", "dc_n", "dcells") if name in tensors
        ]
        autocasts = self.autocast and like.itemsize == 2
        if autocasts:
            layer = copy.deepcopy(layer).float()
            tensors = {name: tensor.float() for name, tensor in tensors.items()}
        if self.strided:
            tensors = {name: strided(tensor) for name, tensor in tensors.items()}
            upstream = list(map(strided, upstream))
        leaves = {name: tensor.requires_grad_() for name, tensor in tensors.items()}
        hx = (leaves["h0"], leaves["c0"]) if self.state else None
        torch.manual_seed(self.seed)  # for the masks
        with torch.autocast(like.device.type, like.dtype if autocasts else None, autocasts):
            y, h_n, c_n, *cells = self.call(layer, leaves["x"], hx, leaves.get("aspect"))
        leaves |= {name: p for name, p in layer.named_parameters() if p.requires_grad}
        gradients = torch.autograd.grad(
            (y, h_n, c_n, *cells), list(leaves.values()), upstream, materialize_grads=True
        )
        named = {f"grad {name}": value for name, value in zip(leaves, gradients, strict=True)}
        return {
            "y": y,
            "h_n": h_n,
            "c_n": c_n,
            **dict(zip(["cells"], cells, strict=False)),
            **named,
        }

    def errors(self, target, dtype):
        return {name: relative_error(*pair) for name, pair in self._results(target, dtype).items()}

    def _results(self, target, dtype):
        """What was found and what was expected, by name."""
        layer, tensors = self.make(dtype)
        found = self.solve(on_target(layer, target, dtype), tensors)
        for name, value in found.items():
            is_float32 = self.autocast and dtype.itemsize == 2 and name.startswith(("grad", "c_n"))
            assert value.dtype == (torch.float32 if is_float32 else dtype), name
        draws = self.training and any(getattr(self, name) for name in REGULARISERS)
        expected = self.solve(layer.to(target.device) if draws else layer, tensors)
        return {name: (found[name], expected[name]) for name in expected}

    def check(self, target, dtype, tolerance=None):
        limit = tolerance or target.tolerance(dtype)
        wrong = {name: e for name, e in self.errors(target, dtype).items() if e > limit}
        assert not wrong, f"{self}: relative errors above {limit}: {wrong}"

    def check_tiny_tensors_together(self, target, dtype):
        """A gradient of one element may cancel, and its relative error is then a matter of luck."""
        pairs = self._results(target, dtype).values()
        error = _largest_error([tuple(t.detach().cpu().double() for t in pair) for pair in pairs])
        assert error <= target.tolerance(dtype), self

    def check_threads(self, target, dtype, threads):
        """That many threads give the bits that one thread gives."""
        layer, tensors = self.make(dtype)
        layer = on_target(layer, target, dtype)
        torch.set_num_threads(1)
        alone = self.solve(layer, tensors)
        torch.set_num_threads(threads)
        assert_same(self.solve(layer, tensors), alone, tolerance=0)


@st.composite
def problems(draw, largest, fuses_projection=True):
    steps, batch = draw(st.integers(1, largest // 5)), draw(st.integers(1, largest))
    form = draw(st.sampled_from(FORMS))
    is_packed = form == "packed"  # which needs lengths, and has no empty sequence or batch
    lengths = st.tuples(*[st.integers(is_packed, steps)] * batch)
    extras = {}
    if draw(st.booleans()):
        extras = {name: draw(st.sampled_from([0, 0.3])) for name in REGULARISERS}
        extras["index"] = draw(
            st.none()
            | st.lists(st.integers(0, batch - 1), min_size=is_packed, max_size=largest).map(tuple)
        )
        extras |= {"cells": draw(st.booleans()), "training": not draw(st.booleans())}
    hidden = draw(st.integers(1, largest))
    draws_masks = extras.get("training") and (extras["recurrent_dropout"] or extras["zoneout"])
    if hidden > 1 and (fuses_projection or not draws_masks) and draw(st.booleans()):
        extras["projection"] = draw(st.integers(1, hidden - 1))
    return Problem(
        steps,
        batch,
        width=draw(st.integers(1, largest)),
        hidden=hidden,
        lengths=draw(lengths if is_packed else st.none() | lengths),
        form=form,
        layers=draw(st.integers(1, 2)),
        aspect=not draw(st.booleans()),
        seed=draw(st.integers(0, 1000)),
        **{
            flag: draw(st.booleans())
            for flag in ("bidirectional", "bias", "state", "strided", "autocast")
        },
        **extras,
    )


def on_target(layer, target, dtype=None):
    moved = copy.deepcopy(layer).to(target.device, dtype or target.dtype)
    moved.backend = target.backend
    return moved


def assert_same(found, expected, tolerance=1e-10):
    """Nested tuples, lists or dicts of tensors. A tolerance of 0 asks for the same bits."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[name] for name in expected], list(expected.values())
    if isinstance(expected, torch.Tensor):
        assert found.shape == expected.shape
        assert relative_error(found, expected) <= tolerance
    elif expected is None:
        assert found is None
    else:
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other, tolerance)
