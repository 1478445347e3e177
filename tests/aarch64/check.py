"""The CPU kernel, cross-compiled for aarch64 and run under qemu: `make test-aarch64`."""

import dataclasses
import re
import subprocess
import sysconfig

import pytest
import torch
from hypothesis import given

from aalstm_cuda._call import NO_EXTRAS
from aalstm_cuda.backends import KERNELS, contract
from aalstm_cuda.backends.cpu import CpuKernel

from ..cpu.test_kernel import FEW_TOKENS, LONG, LONG_WITH_EXTRAS
from ..helpers import native
from ..helpers.problems import Problem, assert_same, dtype_id, on_target, problems
from ..helpers.targets import Target

pytestmark = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=dtype_id)

TOOLS = "aarch64-linux-gnu-"
TARGET = Target("qemu", "cpu")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """From the very objects that the project's own CMake files make for that processor."""
    folder = tmp_path_factory.mktemp("aarch64")
    system = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"]
    options = [
        f"-DCMAKE_CXX_COMPILER={TOOLS}g++",
        "-DCMAKE_BUILD_TYPE=Release",
        "-DAALSTM_WERROR=ON",
    ]
    options.append(f"-DPython_INCLUDE_DIR={sysconfig.get_path('include')}")  # found, but not used
    native.cmake_build(native.ROOT, folder, "kernel_portable", *system, *options)
    sources = ["tests/aarch64/one_pass.cpp", "csrc/cpu/dispatch.cpp", "csrc/cpu/schedule.cpp"]
    flags = ["-std=c++17", "-O1", "-Wall", "-Wextra", "-Werror", "-fopenmp", "-static"]
    (kernel,) = folder.glob("**/kernel.cpp.o")
    native.run([f"{TOOLS}g++", *flags, *sources, kernel, "-o", folder / "one_pass"])
    return folder / "one_pass"


class UnderQemu(CpuKernel):
    needs_padding = True

    def __init__(self, program):
        self.program = program

    def forward(self, call, reserves):
        y, h_n, c_n = contract.empty_outputs(call)
        reserve = self.empty_reserve(call) if reserves else None
        y_alone, cells = halves(y, call.extras)
        self.run(call, [0], [y_alone, h_n, c_n, cells, reserve])
        return contract.Results(y, h_n, c_n, reserve)

    def backward(self, call, reserve, grads, wanted):
        dy, d_cells = halves(grads[0], call.extras)
        given = [1, reserve, dy, *grads[1:], d_cells]
        gradients = contract.empty_gradients(call, wanted)
        self.run(call, given, with_projections(call.with_tensors(gradients)))
        return gradients

    def run(self, call, given, results):
        """See one_pass.cpp."""
        x, extras = call.x, call.extras or NO_EXTRAS
        directions, steps, batch, hidden = contract.sizes(call)
        items = [x.itemsize, steps, batch, hidden, directions, int(call.aspect is not None)]
        items += [x.shape[2], call.weights[0].weight_hh.shape[1], torch.get_num_threads()]
        items += [*with_projections(call), torch.tensor(extras.zoneout, dtype=float)]
        items += [x.shape[1], *extras[:3], contract.lengths_of(call)]
        for *_, sequences, columns in (x.shape, contract.output_shape(call)):
            items += [sequences * columns, columns]
        items += [*given, *results]
        numbers, arrays = [], bytearray()
        for item in items:
            if isinstance(item, torch.Tensor) and item.numel():
                numbers.append(len(items) + len(arrays) // 8)
                arrays += item.detach().numpy().tobytes()
                arrays += bytes(-len(arrays) % 8)
            else:
                numbers.append(item if isinstance(item, int) else -1)
        block = torch.tensor(numbers).numpy().tobytes() + arrays
        block = bytearray(subprocess.check_output(["qemu-aarch64", self.program], input=block))
        for result, at in zip(results, numbers[-len(results) :], strict=True):
            if at >= 0:
                flat = torch.frombuffer(block, dtype=x.dtype, count=result.numel(), offset=8 * at)
                result.copy_(flat.view(result.shape))


def halves(y, extras):
    return (y[0], y[1]) if y is not None and extras and extras.return_cells else (y, None)


def with_projections(call):
    return call.inputs() if call.weight_hr else [*call.inputs(), *[None] * len(call.weights)]


@pytest.fixture
def under_qemu(program, monkeypatch):
    monkeypatch.setitem(KERNELS, "cpu", UnderQemu(program))


def test_random_problems_agree_with_the_reference(under_qemu, dtype):
    given(problems(largest=70))(lambda problem: problem.check(TARGET, dtype))()


@pytest.mark.parametrize(
    "problem",
    [
        LONG,
        dataclasses.replace(LONG_WITH_EXTRAS, projection=19),
        Problem(2, 9, 701, 163),
        *FEW_TOKENS,
    ],
)
def test_chunks_bands_and_few_tokens_on_any_number_of_threads(under_qemu, dtype, problem):
    problem.check(TARGET, dtype)
    problem.check_threads(TARGET, dtype, 3)


def test_saturated_gates_stay_finite(under_qemu, dtype):
    layer, tensors = Problem().make(dtype)
    tensors["x"] *= 1e30
    found = Problem().solve(on_target(layer, TARGET, dtype), tensors)
    assert all(value.isfinite().all() for value in found.values())
    assert_same(found["y"], Problem().solve(layer, tensors)["y"], TARGET.tolerance(dtype))


def test_the_tiles_loops_are_neon_multiply_adds_with_no_spills(program, dtype):
    listing = native.run([f"{TOOLS}objdump", "-dC", "--no-show-raw-insn", program]).stdout
    name, lanes = ("float", "4s") if dtype == torch.float32 else ("double", "2d")
    tiles = re.findall(
        rf"multiply_tile<[^\n]*, (\d), (\d), {name}>[^\n]*>:\n(.*?)\n\n", listing, re.S
    )
    assert len(tiles) >= 2 * 6  # two layouts of up to six rows
    for rows, blocks, code in tiles:
        lines = {int(at, 16): text for at, text in re.findall(r"(\w+):\t(.*)", code)}
        jumps = [
            (re.search(r"^(?:b\.|[ct]bn?z).*?(\w+) <", text), at) for at, text in lines.items()
        ]
        loops = [
            "\n".join(lines[each] for each in range(int(jump[1], 16), at, 4))
            for jump, at in jumps
            if jump and int(jump[1], 16) < at
        ]
        # The main loop takes four terms or more, for each row and each of a line's four vectors.
        count = 4 * int(rows) * int(blocks) * 4
        main = [loop for loop in loops if len(re.findall(rf"fmla\tv\d+\.{lanes}", loop)) >= count]
        assert main, (rows, blocks)
        assert not re.search(r"\b[qds]\d+, \[sp", min(main, key=len)), (rows, blocks)
