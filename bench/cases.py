"""What is measured: shapes, precisions and sentence lengths, grouped into named suites."""

import itertools
import random
from dataclasses import dataclass, replace
from typing import Any

import torch

# Words in a sentence: how many of SemEval-2014's 3,608 restaurant training examples have that many.
# fmt: off
RESTAURANT_LENGTHS = {
    3: 14, 4: 18, 5: 55, 6: 83, 7: 73, 8: 75, 9: 119, 10: 143, 11: 157, 12: 129, 13: 158, 14: 156,
    15: 157, 16: 172, 17: 184, 18: 130, 19: 180, 20: 147, 21: 118, 22: 107, 23: 128, 24: 91,
    25: 117, 26: 105, 27: 84, 28: 71, 29: 74, 30: 68, 31: 67, 32: 52, 33: 40, 34: 44, 35: 16,
    36: 35, 37: 24, 38: 16, 39: 18, 40: 25, 41: 26, 42: 19, 43: 16, 44: 10, 45: 5, 47: 10, 48: 18,
    49: 15, 50: 4, 52: 5, 54: 1, 56: 1, 57: 5, 61: 1, 66: 7, 69: 6, 79: 9,
}
# fmt: on

DTYPES = {
    "fp64": torch.float64,
    "fp32": torch.float32,
    "tf32": torch.float32,
    "default": torch.float32,  # torch's own: TF32 for RNNs, and IEEE for other products
    "autocast": torch.float32,  # under autocast to float16
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}

RAGGED_BATCHES = 12


@dataclass(frozen=True)
class Case:
    name: str
    contenders: tuple[str, ...]  # ours first
    steps: int | None = None  # None: the lengths of shuffled restaurant batches
    batch: int = 16
    hidden: int = 300
    bidirectional: bool = False
    projection: int = 0  # proj_size
    state: bool = False  # with an hx
    has_aspect: bool = True
    aspects: int = 1  # of each of the `batch` sentences
    regularised: bool = False  # with all three regularisers at 0.1
    backward: bool = True
    last_step_loss: bool = False  # so that the gradient decays, into denormals if T is long
    precision: str = "fp32"
    # How ours gets a batch: "padded", with a ragged one's lengths on the device; with them as a
    # "list"; as that and "batch_first"; or "packed".
    form: str = "padded"
    graph: bool = False  # replay a captured CUDA graph
    memory: bool = False  # also measure peak memory
    inputs: int = 0  # the input size, if it is not `hidden`
    features: int = 0  # the aspect's size, if it is not `hidden`
    layers: int = 1
    lengths: tuple[int, ...] = ()  # of the one batch, in place of `steps` and `batch`

    @property
    def input_size(self) -> int:
        return self.inputs or self.hidden

    @property
    def aspect_size(self) -> int:
        return self.features or self.hidden

    def batch_lengths(self) -> list[list[int]]:
        """The lengths in each batch of one timed run."""
        if self.lengths:
            return [list(self.lengths)]
        if self.steps is not None:
            return [[self.steps] * self.batch]
        pool = [length for length, count in RESTAURANT_LENGTHS.items() for _ in range(count)]
        generator = random.Random(0)
        batches = [generator.sample(pool, self.batch) for _ in range(20 * RAGGED_BATCHES)]
        # Packing an unsorted batch copies indices, which a graph cannot hold.
        if self.graph and "lstm-packed" in self.contenders:
            batches = [sorted(batch, reverse=True) for batch in batches]
        # Every twentieth by longest sentence, so that a few batches have an epoch's padding.
        return sorted(batches, key=max)[10::20]

    def flops(self) -> float:
        """The arithmetic that the layer needs for a mean batch: real tokens only."""
        batches = self.batch_lengths()
        tokens = sum(map(sum, batches)) / len(batches)
        gates = 3 if "gru" in self.contenders[0] else 4
        recurrent = (7 if self.has_aspect else gates) * (self.projection or self.hidden)
        read = self.input_size + (self.layers - 1) * (1 + self.bidirectional) * self.hidden
        of_h = self.layers * self.aspects * (recurrent + self.projection)
        per_token = (gates * read + of_h) * self.hidden
        return 2 * per_token * tokens * (3 if self.backward else 1) * (1 + self.bidirectional)


_PAIR = ("aalstm", "lstm")
_TRIO = (*_PAIR, "lstm-concat")  # the last is how an nn.LSTM would be told the aspect
_GPU_TRIO = ("cuda", *_TRIO[1:])
_STEPS = ("cell", "lstm-cell")
_PYTORCH = ("loop", "compiled")
_PAPER = Case("paper", (*_GPU_TRIO, "lstm-packed", "persistent"), memory=True)


def _on_gpu(case: Case, *precisions: str, graph: bool = True) -> list[Case]:
    """The case in each precision, eager and perhaps graph-captured."""
    return [
        replace(
            case,
            name=f"{case.name}, {precision}{', graph' if captured else ''}",
            precision=precision,
            graph=captured,
            memory=case.memory and not captured,
        )
        for precision in precisions
        for captured in ((False, True) if graph else (False,))
    ]


def _gpu_shapes() -> list[Case]:
    """The most telling first, since a run may be cut short."""
    pair = ("cuda", "lstm")
    long = Case("T=1024 H=768", pair, 1024, 16, 768, memory=True)
    cases = _on_gpu(long, "fp16", "default", graph=False)
    for case in (
        Case("paper, two directions", pair, bidirectional=True),
        Case("paper, B=64", _GPU_TRIO, batch=64),
        Case("paper, B=256", _GPU_TRIO, batch=256, memory=True),
        Case("T=35 B=20 H=650", pair, 35, 20, 650),
        Case("T=35 B=20 H=1500", pair, 35, 20, 1500),
        Case("T=40 B=256 H=1024", pair, 40, 256, 1024, memory=True),
        *(Case(f"T=40 H={size}", pair, 40, hidden=size) for size in (128, 256, 512)),
    ):
        cases += _on_gpu(case, "default", "fp16")
    for case in (
        Case("paper, five aspects", ("cuda", "expanded", "lstm"), aspects=5),
        Case("paper, regularised", ("cuda", "plain"), regularised=True),
    ):
        cases += _on_gpu(case, "default")
    cases += _on_gpu(Case("paper", pair), "autocast", "bf16", "fp32")
    return cases + _on_gpu(Case("paper, inference", pair, backward=False), "default")


def _gpu_batches() -> list[Case]:
    """Dense at T=40, ragged with the lengths on the host, and one long sequence."""
    pair, cases = ("cuda", "lstm"), []
    hidden_sizes = (300, 64, 32, 96, 128, 512, 768, 1024)  # the most telling first
    for hidden, batch in itertools.product(hidden_sizes, (256, 64, 1024, 16)):
        name = f"B={batch} H={hidden}"
        cases += _on_gpu(Case(f"{name}, dense", pair, 40, batch, hidden), "fp16", "default")
        ragged = Case(f"{name}, ragged", pair, None, batch, hidden, form="list")
        cases += _on_gpu(ragged, "fp16", "default")
        if batch == 16:
            cases += _on_gpu(Case(f"{name}, T=1000", pair, 1000, batch, hidden), "fp16", "default")
    return cases


def _model(name: str, steps: int, batch: int, inputs: int, hidden: int, **options: Any) -> Case:
    trio = ("lstm-cuda", "lstm", "drop-in")  # the last is left to cuDNN where the rule says so
    return Case(name, trio, steps, batch, hidden, inputs=inputs, has_aspect=False, **options)


# Roughly the sizes of well-known models.
_TAGGED = tuple(sorted(random.Random(0).choices(range(1, 51), k=32), reverse=True))
MODELS = [
    _model("ptb-medium", 35, 20, 650, 650, layers=2),
    _model("hydrology", 365, 256, 32, 256),
    _model("forecast-small", 168, 64, 8, 64, layers=2),
    _model("tagger-packed", 50, 32, 200, 256, layers=2, bidirectional=True, lengths=_TAGGED),
    _model("speech-1024", 300, 32, 1024, 1024, bidirectional=True),
    _model("dual-path", 100, 1024, 64, 128, bidirectional=True),
    _model("awd-lstm", 70, 80, 400, 1150),
    _model("speaker", 160, 640, 40, 256, layers=3),
    _model("codec", 75, 16, 512, 512, layers=2),
    _model("policy", 128, 8, 512, 128),
    _model("ocr", 64, 192, 512, 256, bidirectional=True),
    _model("ptb-large", 35, 20, 1500, 1500, layers=2),
    _model("projected", 100, 32, 512, 2048, projection=512),
    _model("diarisation", 293, 32, 60, 128, layers=4, bidirectional=True),
    _model("stream-step", 1, 1, 128, 128),
    _model("basecaller", 400, 512, 384, 384),
]


def _gpu_models() -> list[Case]:
    return [
        case
        for name, trains in (("training", True), ("inference", False))
        for model in MODELS
        for case in _on_gpu(
            replace(model, name=f"{model.name}, {name}", backward=trains), "default", "autocast"
        )
    ]


def _long_tails() -> list[Case]:
    """A plain LSTM on a PackedSequence whose longest sequence is far longer than most."""
    draw = random.Random(0)
    usual = tuple(min(1000, max(1, int(draw.lognormvariate(3, 1)))) for _ in range(256))
    stack = Case("", _PAIR, hidden=128, bidirectional=True, inputs=64, layers=2)
    cases = [
        replace(stack, name="log-normal", lengths=usual),
        replace(stack, name="1,000 among 511 of 5", lengths=(1000, *[5] * 511)),
        Case("5,000 among 511 of 20", _PAIR, hidden=64, inputs=300, lengths=(5000, *[20] * 511)),
    ]
    options: Any = {"has_aspect": False, "form": "packed", "memory": True}
    return [
        replace(case, name=f"{case.name}, {name}", backward=trains, **options)
        for name, trains in (("inference", False), ("training", True))
        for case in cases
    ]


def _plain(contenders: tuple[str, ...], steps: int) -> list[Case]:
    """The drop-in classes against torch's, with a small input and with one as large as H."""
    options: Any = {"has_aspect": False, "state": steps == 1, "precision": "default"}
    return [
        Case(
            f"H={hidden} B={batch}, {kind}, {name}",
            contenders,
            steps,
            batch,
            hidden,
            inputs=inputs,
            backward=trains,
            **options,
        )
        for name, trains in (("inference", False), ("training", True))
        for kind, inputs in (("8 inputs", 8), ("H inputs", 0))
        for hidden in (32, 128, 300, 1024)
        for batch in (1, 16, 256)
    ]


SUITES = {
    "plain": _plain(("drop-in", "lstm"), 40),
    "plain-cell": _plain(("drop-in-cell", "lstm-cell"), 1),
    "gru": _plain(("switched-gru", "gru"), 40),
    "gru-cell": _plain(("switched-gru-cell", "gru-cell"), 1),
    "gru-packed": [
        replace(case, contenders=("switched-gru", "gru"), memory=False)
        for case in _long_tails()
        if case.name.startswith("log-normal")
    ],
    "packed": _long_tails(),
    "gpu": [
        *_on_gpu(_PAPER, "default", "fp16"),
        *_on_gpu(Case("paper", _GPU_TRIO, form="batch_first"), "autocast", graph=False),
    ],
    "gpu-shapes": _gpu_shapes(),
    "gpu-batches": _gpu_batches(),
    "gpu-models": _gpu_models(),
    "triton": _on_gpu(Case("paper", ("triton", "lstm", "loop")), "default", "fp16"),
    "host": [
        Case(f"{backend}, {name}", (ours, "bare"), 1, 16, 8, precision=precision, form=form)
        for ours, backend in (("aalstm", "CPU"), ("stubbed", "CUDA"))
        for name, precision, form in (
            ("lengths", "default", "list"),
            ("batch_first", "default", "batch_first"),
            ("batch_first under autocast", "autocast", "batch_first"),
            ("packed", "default", "packed"),
        )
    ],
    "quick": [
        Case("ragged", (*_TRIO, "lstm-packed"), precision="default"),
        Case("dense T=40", _TRIO, steps=40, precision="default"),
    ],
    "extras": [
        Case("ragged, five aspects", ("aalstm", "expanded", "lstm"), aspects=5),
        Case("ragged, regularised", ("aalstm", "plain"), regularised=True),
    ],
    "ragged": [Case("ragged", (*_TRIO, "lstm-packed", *_PYTORCH))],
    "dense": [
        Case("training", (*_PAIR, *_PYTORCH), steps=40, memory=True),
        Case("inference", _PAIR, steps=40, backward=False),
        Case("inference, B=1, T=20", _PAIR, steps=20, batch=1, backward=False),
        Case("training, B=1, T=1, H=8", _PAIR, steps=1, batch=1, hidden=8),
    ],
    "concatenation": [
        Case(
            f"{size} inputs, {size} features, H={hidden}, {name}",
            ("aalstm", "lstm-concat"),
            40,
            hidden=hidden,
            inputs=size,
            features=size,
            backward=trains,
        )
        for name, trains in (("training", True), ("inference", False))
        for size, hidden in ((300, 300), (8, 64), (8, 512))
    ],
    "sizes": [
        Case(f"H={hidden} B={batch}, training", _PAIR, 20, batch, hidden)
        for hidden in (32, 100, 300, 1024)
        for batch in (1, 4, 16, 64, 256)
    ],
    "projection": [
        Case(f"H={hidden} P={size}, {name}", _PAIR, steps, hidden=hidden, projection=size)
        for hidden, size in ((320, 128), (1024, 256))
        for name, steps in (("dense T=40", 40), ("ragged", None))
    ],
    "step": [
        Case(f"H={hidden} B={batch}, {name}", _STEPS, 1, batch, hidden, state=True, backward=trains)
        for name, trains in (("inference", False), ("training", True))
        for hidden in (300, 1024)
        for batch in (1, 8)
    ],
    "threads": [
        Case("dense T=40", ("aalstm", "one-thread"), steps=40),
        Case("ragged", ("aalstm", "one-thread")),
    ],
    "bf16": [Case("dense T=40, bf16", ("aalstm", "float32"), steps=40, precision="bf16")],
    "onnx": [Case("T=100 B=1, inference", ("onnx", "lstm-onnx"), 100, 1, backward=False)],
    "length": [
        *(Case(f"T={steps}", _PAIR, steps=steps, memory=True) for steps in (100, 1000)),
        Case("T=250, with denormal gradients", _PAIR, steps=250, last_step_loss=True),
    ],
}
