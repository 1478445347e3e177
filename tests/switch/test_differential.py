"""With the switch on, or with our classes, a program gets what it gets from torch alone."""

import dataclasses
import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import simulated_card
from ..helpers.problems import TOLERANCE, assert_same, strided
from ..helpers.targets import set_precision
from .conftest import DEVICES, run_in

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
MISTAKES = {
    "a wider input": lambda x, h, c: (torch.cat([x, x], -1), h, c),
    "an input of integers": lambda x, h, c: (x.long(), h, c),
    "an input of another dtype": lambda x, h, c: (x.to(FLOATS[x.dtype == FLOATS[0]]), h, c),
    "a state of another dtype": lambda x, h, c: (x, h, c.to(FLOATS[c.dtype == FLOATS[0]])),
    "a narrower state": lambda x, h, c: (x, h[..., 1:], c),
    "a state of a higher rank": lambda x, h, c: (x, h[None], c[None]),
    "a state on another device": lambda x, h, c: (x, h, c.to("meta")),
    "no steps or sequences": lambda x, h, c: (x[:0], h, c),
}


@dataclasses.dataclass
class Program:
    is_gru: bool
    is_cell: bool
    options: dict
    steps: int
    batch: int
    form: str
    has_state: bool
    is_strided: bool
    dtype: torch.dtype
    input_dtype: torch.dtype
    autocast: torch.dtype | None
    mode: str
    edit: str | None
    mistake: str | None

    def module(self, device):
        torch.manual_seed(0)
        kind = [[nn.LSTM, nn.LSTMCell], [nn.GRU, nn.GRUCell]][self.is_gru][self.is_cell]
        return kind(5, 16, **self.options).to(device, self.dtype).train(self.mode == "training")

    def arguments(self, module, device):
        batch = () if self.form == "unbatched" else (self.batch,)
        tokens, state, h_size = batch, batch, self.options.get("proj_size") or 16
        if not self.is_cell:
            tokens = (*batch, self.steps) if module.batch_first else (self.steps, *batch)
            state = (module.num_layers * (1 + module.bidirectional), *batch)
        generator = torch.Generator().manual_seed(1)
        x, h, c = (
            torch.randn(*shape, generator=generator).to(device, dtype)
            for shape, dtype in zip(
                [(*tokens, 5), (*state, h_size), (*state, 16)],
                [self.input_dtype, self.dtype, self.dtype],
                strict=True,
            )
        )
        tensors = MISTAKES[self.mistake](x, h, c) if self.mistake else (x, h, c)
        if (
            self.is_gru and self.mistake and "state" in self.mistake
        ):  # its one state is the wrong one
            tensors = x, tensors[1 if tensors[2] is c else 2]
        count = 1 + self.has_state * (1 if self.is_gru else 2)
        return [t.requires_grad_(t.is_floating_point()) for t in tensors[:count]]

    def run(self, module):
        """The outputs, and then the gradients; or the type of the error."""
        device = next(module.parameters()).device.type
        leaves, autocast = self.arguments(module, device), self.autocast
        if autocast and device == "cuda" and simulated_card.is_in_use and not self.is_cell:
            # As cuDNN would, which that card lacks. test_switch.py tests that we choose the same.
            autocast = torch.float16
        context = {"no_grad": torch.no_grad, "inference": torch.inference_mode}
        try:
            with context.get(self.mode, torch.enable_grad)():
                x, *hx = ((strided if self.is_strided else torch.clone)(t) for t in leaves)
                given = x
                if "packed" in self.form:
                    lengths = [1 + (3 * b + 2) % self.steps for b in range(self.batch)]
                    is_sorted = self.form == "packed in order"
                    lengths = sorted(lengths, reverse=True) if is_sorted else lengths
                    given = pack_padded_sequence(x, lengths, module.batch_first, is_sorted)
                torch.manual_seed(2)
                with torch.autocast(device, autocast, enabled=autocast is not None):
                    results = tree_leaves(
                        module(given, *hx) if self.is_gru else module(given, tuple(hx) or None)
                    )
                results = [t.data if isinstance(t, PackedSequence) else t for t in results]
                outputs = [t for t in results if t is not None and t.is_floating_point()]
                for tensor in {"results": outputs, "input": [x], "state": hx}.get(self.edit, []):
                    tensor.mul_(2)
            if self.mode in context:
                return outputs
            loss = sum((output.double() + 1).square().sum() for output in outputs)
            return [*outputs, *torch.autograd.grad(loss, [*leaves, *module.parameters()])]
        except Exception as error:
            return error


@st.composite
def programs(draw, device, is_gru):
    def often(usual, *others):
        return draw(st.sampled_from([usual] * len(others) * 2 + list(others)))

    is_cell, options = often(False, True), {"bias": often(True, False)}
    forms = ["batched", "unbatched"]
    if not is_cell:
        layers = draw(st.integers(1, 3))
        options |= {"num_layers": layers} | ({} if is_gru else {"proj_size": often(0, 7)})
        options |= {name: draw(st.booleans()) for name in ("batch_first", "bidirectional")}
        # cuDNN has a generator of its own.
        options["dropout"] = often(0, 0.4, 1) if layers > 1 and device == "cpu" else 0
        forms += ["packed", "packed in order"]
    dtype, autocast = often(*FLOATS), often(None, torch.bfloat16, torch.float16)
    form, mistake = (
        draw(st.sampled_from(forms)),
        draw(st.sampled_from([None] * 40 + list(MISTAKES))),
    )
    # torch checks little of a packed call, and one that oneDNN takes may then crash the process.
    fewest = [1] * (mistake is None or "packed" not in form)
    return Program(
        is_gru,
        is_cell,
        options,
        steps=draw(st.sampled_from([7 if device == "cpu" else 4, *fewest])),
        batch=draw(st.sampled_from([12 if device == "cpu" else 3, *fewest])),
        form=form,
        has_state=draw(st.booleans()),
        is_strided=often(False, True),
        dtype=dtype,
        input_dtype=often(dtype, autocast or dtype),
        autocast=autocast,
        mode=often("training", "eval", "no_grad", "inference"),
        edit=draw(st.sampled_from([None, None, "results", "input", "state"])),
        mistake=mistake,
    )


def compare(program, found, expected, device):
    if isinstance(expected, Exception) and not isinstance(found, Exception):
        # We may do what torch only happens to be unable to. Then the answer must be right.
        reasons = (
            "inplace",
            "could not create a primitive",
            "only be called in train",
            "Unexpected floating ScalarType",  # when it joins float16 pieces under bfloat16
        )
        assert any(reason in str(expected) for reason in reasons), expected
        return
    if isinstance(expected, Exception):
        assert type(found) is type(expected), (found, expected)
        return
    assert not isinstance(found, Exception), found
    for one, other in zip(found, expected, strict=True):
        facts = [(t.shape, t.dtype, t.device, t.requires_grad) for t in (one, other)]
        assert facts[0] == facts[1]
    # Both sides round, and torch's own 16-bit code rounds its sums too.
    dtypes = [program.dtype, program.input_dtype, program.autocast or program.dtype]
    dtypes += [torch.float16] * (device == "cuda" and program.dtype != torch.float64)
    limit = 2 * max(TOLERANCE[dtype] for dtype in dtypes)
    for one, other in zip(found, expected, strict=True):
        if other.any():
            assert_same(one, other, limit)
        else:
            assert not one.any()


@DEVICES
@pytest.mark.filterwarnings("ignore:.*dropout option adds")
@pytest.mark.parametrize("is_gru", [False, True], ids=["LSTM", "GRU"])
def test_random_programs(device, is_gru, passes):
    set_precision("tf32")  # torch's default
    served = []

    @settings(max_examples=400 if device == "cpu" else 200)
    @given(programs(device, is_gru))
    def check(program):
        module = program.module(device)
        expected = run_in("torch", program.run, module)
        for way in ("switch", "class")[: 2 - is_gru]:
            passes.clear()
            compare(program, run_in(way, program.run, module), expected, device)
            served.append(bool(passes))

    check()
    assert 80 / (1 + is_gru) < sum(served) < len(served)  # so that it is not torch against itself


@DEVICES
@pytest.mark.parametrize(
    ("kind", "way"),
    [
        *itertools.product([nn.LSTM, nn.LSTMCell], ["switch", "class", "named"]),
        (nn.GRU, "switch"),
        (nn.GRUCell, "switch"),
    ],
)
@pytest.mark.parametrize("training", [True, False])
def test_torchs_own_samples(kind, way, device, training, passes, monkeypatch):
    monkeypatch.setattr(torch.backends, "disable_global_flags", lambda: None)  # the import's doing
    modules = pytest.importorskip("torch.testing._internal.common_modules")
    info = next(each for each in modules.module_db if each.module_cls is kind)
    samples = info.module_inputs_func(info, "cpu", torch.float64, False, training=training)
    assert samples
    for sample in samples:
        built, called = sample.constructor_input, sample.forward_input

        def results(module, called=called):
            def as_leaf(tensor):
                if not tensor.is_floating_point():
                    return tensor
                return tensor.detach().to(next(module.parameters()).device).requires_grad_()

            given, named = tree_map_only(torch.Tensor, as_leaf, (called.args, called.kwargs))
            leaves = [t for t in tree_leaves((given, named)) if getattr(t, "requires_grad", False)]
            outputs = [t for t in tree_leaves(module(*given, **named)) if t is not None]
            loss = sum(output.sin().sum() for output in outputs if output.is_floating_point())
            return outputs, torch.autograd.grad(loss, [*leaves, *module.parameters()])

        module = kind(*built.args, **built.kwargs).double().train(training)
        expected = results(module)
        passes.clear()
        is_left = device == "cuda" and (issubclass(kind, nn.RNNCellBase) or module.proj_size > 0)
        is_left &= way != "named"
        module.to(device).train(training or is_left)  # cuDNN has no backward pass in eval()
        assert_same(run_in(device if way == "named" else way, results, module), expected)
        assert bool(passes) != is_left
