"""Microseconds a step on a GPU, for each CUDA algorithm and plan; and where a pass's time goes."""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import torch
from torch.profiler import ProfilerActivity, profile

from aalstm_cuda import AALSTM
from aalstm_cuda._call import Call, Weights
from aalstm_cuda.backends import cuda
from aalstm_cuda.backends.cuda import CudaKernel

from .batches import make_batches
from .cases import DTYPES, Case
from .contenders import make_run

# Batch size, hidden size and directions.
_SHAPES = [
    (16, 300, 1),
    (256, 300, 1),
    (64, 300, 1),
    (16, 768, 1),
    (16, 128, 1),
    (16, 512, 1),
    (16, 300, 2),
    (20, 650, 1),
    (128, 300, 1),
    (256, 512, 1),
    (16, 32, 1),
    (16, 64, 1),
    (16, 96, 1),
    (1024, 64, 1),
]
_STEPS = (20, 120)


def _microseconds(run: Callable[[], object]) -> float:
    """The device's time alone: the median of five replays of a graph."""
    run()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    run()
    graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(6)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return float(sorted(1e3 * a.elapsed_time(b) for a, b in pairwise(events))[2])


class _Recurrence:
    """A layer with 8 inputs and no gradient but h0's, so that hardly anything else grows with T."""

    def __init__(
        self, steps: int, batch: int, hidden: int, directions: int, dtype: torch.dtype
    ) -> None:
        draw = partial(torch.randn, device="cuda", dtype=dtype)
        layer = AALSTM(8, hidden, bidirectional=directions == 2, device="cuda", dtype=dtype)
        weights = tuple(Weights(*(w.detach() for w in each)) for each in layer.all_weights)
        x, aspect, h0 = draw(steps, batch, 8), draw(batch, hidden), draw(directions, batch, hidden)
        self.call = Call(x, aspect, h0, None, weights, (), dtype, dtype)
        self.wanted = [each is h0 for each in self.call.inputs()]
        self.upstream = (draw(steps, batch, directions * hidden), None, None)

    def times(self, kernel: CudaKernel) -> tuple[float, float]:
        """The first call checks the plan against the reference, and raises if it is off."""
        reserve = kernel.forward(self.call, True).reserve
        assert reserve is not None
        backward = partial(kernel.backward, self.call, reserve, self.upstream, self.wanted)
        return _microseconds(partial(kernel.forward, self.call, True)), _microseconds(backward)


def _plans(copies: list[int]) -> Iterator[tuple[str, CudaKernel]]:
    yield "the default", CudaKernel()
    for algorithm in cuda._cuda.algorithms:
        yield algorithm, CudaKernel(algorithm)
    yield "per_step, a cell to a thread", CudaKernel("per_step", layout=0)
    for index, layout in enumerate(cuda._cuda.wide_layouts):
        yield f"wide layout {layout}", CudaKernel("wide", layout=index)
    for index, layout in enumerate(cuda._cuda.layouts):
        for count in copies:
            yield (
                f"layout {layout}, {count} copies",
                CudaKernel("registers", layout=index, copies=count),
            )


def print_steps(
    precision: str, batch: int, hidden: int, directions: int, copies: list[int]
) -> None:
    short, long = (
        _Recurrence(steps, batch, hidden, directions, DTYPES[precision]) for steps in _STEPS
    )
    for name, kernel in _plans(copies):
        try:
            pairs = list(zip(short.times(kernel), long.times(kernel), strict=True))
        except RuntimeError as error:
            if "pinned algorithm cannot run" in str(error):
                continue
            raise
        slopes = [(later - first) / (_STEPS[1] - _STEPS[0]) for first, later in pairs]
        fixed = [first - slope * _STEPS[0] for (first, _), slope in zip(pairs, slopes, strict=True)]
        print(
            f"| {precision} | B={batch} H={hidden} D={directions} | {name} "
            f"| {slopes[0]:.2f} | {slopes[1]:.2f} | {fixed[0]:.0f} | {fixed[1]:.0f} |"
        )


def print_kernels(precision: str) -> None:
    """Each kernel of a training step at the paper's shape, and the step's time on the host."""
    case, device = Case("paper", (), precision=precision), torch.device("cuda")
    batches = make_batches(case, device)
    run = make_run("cuda", case, batches, device)
    run()
    host = []
    for _ in range(9):
        torch.cuda.synchronize()
        start = time.perf_counter()
        run()  # too few launches to fill the queue, so it never waits
        host.append(1e6 * (time.perf_counter() - start) / len(batches))
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        run()
        torch.cuda.synchronize()
    kernels = [event for event in profiler.key_averages() if event.device_time_total]
    rows = [(e.device_time_total / len(batches), e.count / len(batches), e.key) for e in kernels]
    busy, launches = sum(row[0] for row in rows), sum(row[1] for row in rows)
    print(f"\n{precision}: host {sorted(host)[4]:.0f} us; device {busy:.0f} us")
    print(f"{launches:.1f} launches:")
    for microseconds, count, name in sorted(rows, reverse=True):
        print(f"{microseconds:7.1f} us  x{count:.1f}  {name[:110]}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.steps", description=__doc__)
    parser.add_argument(
        "--copies",
        type=int,
        nargs="*",
        default=[1, 2, 4, 8],
        help="of the exchange, to try with each layout",
    )
    copies = parser.parse_args().copies
    if not torch.cuda.is_available():
        parser.error("torch sees no GPU")
    print(
        "| precision | shape | plan | forward, us a step | backward | forward, fixed | backward |"
    )
    print("|---|---|---|---|---|---|---|")
    with torch.cuda.stream(torch.cuda.Stream()):  # the default stream cannot be captured
        for shape in _SHAPES:
            for precision in ("fp16", "default"):
                print_steps(precision, *shape, copies)
    for precision in ("fp16", "default"):
        print_kernels(precision)


if __name__ == "__main__":
    main()
