"""The first-use check amid what a process may have done with its GPU, and in graph captures."""

import contextlib
import sys

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence

from aalstm_cuda import AALSTM, backends
from aalstm_cuda.backends import gpu

from ..helpers import native
from ..helpers.problems import TOLERANCE, assert_same

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["cuda", "triton"])
def backend(request, monkeypatch):
    """The name of one that has checked nothing yet."""
    monkeypatch.setitem(backends.KERNELS, request.param, type(backends.KERNELS[request.param])())
    monkeypatch.setattr(gpu, "_warned", set())
    return request.param


class Model(torch.nn.Module):
    def __init__(self, backend, form="list"):
        super().__init__()
        self.form, self.lengths = form, [4, 3, 1]
        if form in ("cpu", "cuda"):
            self.lengths = torch.tensor(self.lengths, device=form)
        self.layer = AALSTM(5, 8, backend=backend, device="cuda", dtype=torch.float32)
        self.x, self.aspect = torch.randn(4, 3, 5).cuda(), torch.randn(3, 8).cuda()

    def forward(self, x):
        if self.form == "packed":
            return self.layer(pack_padded_sequence(x, self.lengths), aspect=self.aspect)[0].data
        return self.layer(x, aspect=self.aspect, lengths=self.lengths)[0]

    def step(self, call=None):
        y = (call or self)(self.x)
        return y.detach().clone(), torch.autograd.grad(y.square().sum(), list(self.parameters()))

    def assert_right(self, found):
        self.layer.backend = "reference"
        assert_same(found, self.step(), TOLERANCE[torch.float32])


@contextlib.contextmanager
def setting(change, value, usual):
    change(value)
    try:
        yield
    finally:
        change(usual)


@pytest.mark.filterwarnings("ignore:.*(prototype feature|is deprecated)", "error:called a sync")
@pytest.mark.parametrize(
    "change",
    [
        (torch.set_default_tensor_type, "torch.cuda.FloatTensor", "torch.FloatTensor"),
        (torch.set_default_dtype, torch.float16, torch.float32),
        (torch.cuda.set_sync_debug_mode, "error", "default"),
        (torch.cuda.set_sync_debug_mode, "warn", "default"),
    ],
    ids=lambda change: f"{change[0].__name__}-{change[1]}",
)
def test_a_global_setting_does_not_cost_the_kernels(backend, change):
    model = Model(backend)
    with setting(*change):
        before = torch.cuda.get_sync_debug_mode()
        found = model.step()
        assert torch.cuda.get_sync_debug_mode() == before
    model.assert_right(found)


def test_an_earlier_assertion_is_not_blamed_on_the_kernels():
    """In a process of its own, because a device assertion ends the CUDA context."""
    script = """
import torch, aalstm_cuda, warnings
warnings.filterwarnings("error", "AALSTM")
x = torch.zeros(2, 3, 4, device="cuda")
make = lambda *sizes, **options: aalstm_cuda.AALSTM(*sizes, **options, device="cuda")
make(4, 6)(x, aspect=None)
new_plan, triton = (make(4, 7), x), (make(4, 7, backend="triton"), x)
new_dtype = make(4, 6, dtype=torch.float64), x.double()
torch._assert_async(x.any(), "the caller's own")
for layer, x in (new_plan, triton, new_dtype):
    try:
        layer(x, aspect=None)
    except Exception as error:
        print("raised:", str(error).splitlines()[0])
"""
    output = native.run([sys.executable, "-c", script], check=False).stdout
    errors = [line for line in output.splitlines() if line.startswith("raised:")]
    assert len(errors) == 3, output
    for error in errors:
        assert "device-side assert triggered" in error
        assert "cannot run" not in error


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize("form", ["list", "cpu", "cuda", "packed"])
def test_a_capture_refuses_an_unchecked_plan_and_takes_a_checked_one(backend, form):
    model, stream = Model(backend, form), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        model.x[0] @ model.x[0].T  # cuBLAS, too, has to start outside a capture
    capture = torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream)
    with pytest.raises(RuntimeError, match="before capturing"), capture:
        model.step()
    with torch.cuda.stream(stream):
        model.step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        captured = model.step()
    graph.replay()
    model.assert_right(captured)


@pytest.mark.filterwarnings("error:AALSTM")
def test_make_graphed_callables_checks_the_plans_as_it_warms_up(backend):
    model = Model(backend)
    forward = model.forward
    graphed = torch.cuda.make_graphed_callables(model, (model.x,), num_warmup_iters=1)
    y = graphed(model.x).clone()
    model.layer.backend = "reference"
    assert_same(y, forward(model.x), TOLERANCE[torch.float32])


@pytest.mark.filterwarnings("error:AALSTM")
def test_torch_compile_checks_the_plans_before_it_captures(backend):
    torch.compiler.reset()
    model = Model(backend, "cuda")
    layer, lengths = model.layer, model.lengths
    call = torch.compile(
        lambda x, aspect, lengths: layer(x, aspect=aspect, lengths=lengths)[0],
        backend="cudagraphs",
        fullgraph=True,
    )
    for _ in range(2):  # it warms up, and then captures
        torch.compiler.cudagraph_mark_step_begin()
        found = model.step(lambda x: call(x, model.aspect, lengths))
    manager = torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False)
    assert any(manager.roots.values())
    model.assert_right(found)
    torch.compiler.reset()
