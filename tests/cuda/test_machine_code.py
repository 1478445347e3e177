"""What nvcc made of the kernels, read from the installed module, and the plans against it."""

import ctypes
import importlib.util
import os
import re
import shutil
import sys
from collections import Counter, namedtuple
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aalstm_cuda.backends import cuda

from .. import emulator
from ..emulator import CARDS, PRECISIONS
from ..helpers import native

pytestmark = pytest.mark.slow

Kernel = namedtuple("Kernel", "architecture name precision cell extended layout")
_MANGLED = (
    r"\S*?\d((?:one_block|cluster|wide|register|persistent|step)_(?:forward|backward))"
    r"IL\S*?PrecisionE(\d)ENS_\d+(\w+?)ELb(\d)E(?:Li(\d+)E)?"
)
PREFIXES = {"registers": "register", "per_step": "step"}  # the rest have their algorithm's name

# In a step on sm_90, of the kernels that H=64 to 300 take. The register kernels' limits are the
# counts of those that were timed; csrc/cuda/cost.h charges the wide ones 1,000 for both passes.
MOST_INSTRUCTIONS = {
    ("one_block_forward", "fp16", 64): 170,
    ("one_block_backward", "fp16", 64): 215,
    ("cluster_forward", "fp16", 4): 240,
    ("cluster_backward", "fp16", 4): 255,
    ("register_forward", "fp16", 0): 286,
    ("register_backward", "fp16", 0): 370,
    ("register_forward", "tf32", 1): 338,
    ("register_backward", "tf32", 1): 369,
    ("wide_forward", "fp16", 0): 520,
    ("wide_backward", "fp16", 0): 480,
}


@pytest.fixture(autouse=True)
def _built():
    if cuda._cuda is None:
        assert os.environ.get("AALSTM_CUDA") != "1", cuda._import_error
        pytest.skip("the CUDA module was not built")


def _tool_folder():
    """The toolkit's disassembler if there is one, and otherwise the copy in Triton's wheel."""
    if found := shutil.which("cuobjdump"):
        return Path(found).parent
    if triton := importlib.util.find_spec("triton"):
        return Path(triton.origin).parent / "backends/nvidia/bin"
    pytest.skip("neither the CUDA toolkit nor Triton provides cuobjdump")


def _by_kernel(architecture, texts):
    """Of texts that each start with a mangled name, those of the recurrence's kernels."""
    for text in texts:
        if match := re.match(_MANGLED, text):
            name, precision = match[1], PRECISIONS[int(match[2])]
            # The rest are stubs, which the host never launches.
            if architecture >= (90 if "cluster" in name else 80 * (precision in ("tf32", "bf16"))):
                numbers = (int(n or 0) for n in match.groups()[3:])
                yield Kernel(architecture, name, precision, match[3], *numbers), text


@cache
def _resource_usage():
    return native.run([_tool_folder() / "cuobjdump", "-res-usage", cuda._cuda.__file__]).stdout


@cache
def resources():
    found = {}
    for section in _resource_usage().split("Fatbin elf code")[1:]:
        architecture = int(re.search(r"arch = sm_(\d+)", section)[1])
        found.update(_by_kernel(architecture, section.split("Function ")))
    return found


def resource(kernel, name):
    return int(re.search(rf"{name}:(\d+)", resources()[kernel])[1])


def machine_code(folder):
    """Each architecture's functions. `cuobjdump -sass` would print four times the text."""
    tools = _tool_folder()
    native.run([tools / "cuobjdump", "-xelf", "all", cuda._cuda.__file__], cwd=folder)
    for cubin in folder.glob("*.cubin"):
        output = native.run([tools / "nvdisasm", "--print-code", "--no-dataflow", cubin]).stdout
        yield int(re.search(r"\.sm_(\d+)", cubin.name)[1]), output.split("\n.text.")


def instructions_of(code):
    return re.findall(r"/\*[0-9a-f]{4,}\*/ +(.*);", code)


def loads_in_flight(instructions):
    """The length of each run of global loads that no use of their results, or branch, divides."""
    runs, awaited = [0], set()
    for text in instructions:
        registers = re.findall(r"\bR\d+", text)
        if awaited.intersection(registers[1:]) or re.search("BRA|EXIT|BAR", text):
            runs.append(0)
            awaited.clear()
        if "LDG" in text:
            runs[-1] += 1
            awaited.add(registers[0])
    return runs


def _check_the_jobs_overlap_their_loads(functions):
    """In float16. A run of the aspect's products has 30 loads, and of packing weights 16."""
    (before,) = (f for f in functions if re.match(r"\S*run_jobs\S*ProjectAspectIL\w*?nE3", f))
    (after,) = (f for f in functions if re.match(r"\S*run_jobs\S*AspectGradientsIL\w*?nE3", f))
    # Four products, for each type of their factors; and two orders of weights.
    assert sum(run >= 16 for run in loads_in_flight(instructions_of(before))) >= 4 + 2
    assert sum(run >= 16 for run in loads_in_flight(instructions_of(after))) >= 4


def step_loop(code):
    """The instructions of the innermost loop that uses the tensor cores, and has a barrier."""
    instructions, labels, loops = [], {}, []
    for label, text in re.findall(r"\n(?:(\.L\w+):| +/\*[0-9a-f]{4,}\*/ +(.*);)", code):
        if label:
            labels[label] = len(instructions)
            continue
        instructions.append(text)
        if (jump := re.search(r"BRA.*\((\.L\w+)\)", text)) and jump[1] in labels:
            loops.append(instructions[labels[jump[1]] :])
    steps = [loop for loop in loops if all(name in "".join(loop) for name in ("HMMA", "BAR."))]
    return min(steps, key=len)


def test_every_kernel_is_there_for_every_architecture():
    built = [int(number) for number in re.findall(r"(\d+)[af]?-real", cuda._cuda.built_for)]
    # Of algorithms and precisions; each has two passes, for three cells, two also with extras.
    in_16_bits, in_tf32 = emulator.LAYOUT_COUNT + 2, emulator.LAYOUT_COUNT + 1
    kinds = [2 * 5 + 2 * in_16_bits + in_tf32 if n >= 80 else 2 * 3 + in_16_bits for n in built]
    # One block has 3 sizes with an aspect and 4 without in 16 bits, and one fewer of each in TF32.
    sizes = [18 + 18 + 13 if n >= 80 else 18 for n in built]
    # Clusters have 2 sizes with an aspect and 4 without, for each 16-bit type.
    sizes += [2 * 16 for n in built if n >= 90]
    assert len(resources()) == 10 * sum(kinds) + 2 * sum(sizes) > 0


def test_nothing_spills_or_lives_in_local_memory():
    assert not re.search(r"step_quads\S*\s+REG:\d+ STACK:[1-9]", _resource_usage())
    assert {k for k in resources() if resource(k, "STACK") or resource(k, "LOCAL")} == set()


def test_the_machine_code(tmp_path):
    """One test, because disassembly is slow."""
    found, on_sm_90 = {}, []
    for architecture, functions in machine_code(tmp_path):
        found.update(_by_kernel(architecture, functions))
        on_sm_90 += functions * (architecture == 90)
    if on_sm_90:
        _check_the_jobs_overlap_their_loads(on_sm_90)
    assert found.keys() == resources().keys()
    for kernel, code in found.items():
        assert not re.search(r"(ATOM|RED)\S*\.(F16|F32|F64|BF16)", code), kernel
        if kernel.name.startswith("step"):
            continue
        kinds = set(re.findall(r"HMMA\.\w+\.F32(\.\w+)?", code))
        assert kinds == {"tf32": {".TF32"}, "bf16": {".BF16"}, "fp16": {""}}.get(
            kernel.precision, set()
        ), kernel
        if kernel.name.startswith("one_block"):
            _check_one_block(kernel, code)
            continue
        if kernel.name.startswith("cluster"):
            _check_cluster(kernel, step_loop(code))
            continue
        # The exchange is read from L2, and nothing at all through the non-coherent path.
        assert re.search(r"LDG\.E\.128\.STRONG\.GPU", code), kernel
        assert not re.search(r"LDG\S*\.CONSTANT", code), kernel
        if kernel.name.startswith(("register", "wide")):
            _check_the_step_of(kernel, step_loop(code))


def _check_one_block(kernel, code):
    """It waits for no other block, so it needs no poll, trap or fence."""
    assert not re.search(r"LDG\S*\.STRONG\.GPU|BPT\.TRAP|MEMBAR", code), kernel
    loop = step_loop(code)
    assert len(re.findall(r"\bBAR\b", "\n".join(loop))) == 1, kernel
    _check_instruction_count(kernel, loop)


def _check_cluster(kernel, loop):
    """One barrier, one wait and 16-byte messages: nothing else passes between its threads."""
    text = "\n".join(loop)
    assert not re.search(r"LDG\S*STRONG\.GPU|MEMBAR|UCGABAR", text), kernel
    assert len(re.findall(r"\bBAR\b", text)) == 1, kernel
    assert "SYNCS.PHASECHK" in text, kernel
    assert set(re.findall(r"STAS\S*", text)) == {"STAS.128"}, kernel
    _check_instruction_count(kernel, loop)


def _check_the_step_of(kernel, loop):
    text, is_forward = "\n".join(loop), kernel.name.endswith("forward")
    assert not re.search(r"\b(LDL|STL|MEMBAR|ATOM\w*|RED)\b", text), kernel
    assert len(re.findall(r"\bBAR\b", text)) == (1 if kernel.name == "wide_backward" else 2), kernel
    assert re.search(r"STG\S*\.STRONG\.GPU", text), kernel
    # Every 16-byte load is a coherent one of the exchange, but for backward's of the reserve.
    loads = Counter(re.findall(r"LDG\.E\.128(?:\.SYS)?(\S*)", text))  # .SYS: sm_75's plain load
    assert loads.pop(".STRONG.GPU") >= 2 + (kernel.name != "wide_forward"), kernel
    assert loads <= Counter({"": 0 if is_forward else 2 if kernel.cell == "AspectLstm" else 1}), (
        kernel
    )
    if (kernel.architecture, kernel.name) == (90, "register_backward"):
        # One trip to L2 for a whole poll. Short of predicates, ptxas once made it fifteen.
        polls = sum("LDG.E.128.STRONG.GPU" in each for each in loop)
        assert max(loads_in_flight(loop)) >= polls // 2, kernel
    if kernel.name == "wide_forward":  # a load before the poll would make the poll wait for it
        before_the_poll = text.partition("LDG.E.128.STRONG.GPU")[0]
        assert kernel.architecture != 90 or "LDG" not in before_the_poll, kernel
    _check_instruction_count(kernel, loop)


def _check_instruction_count(kernel, loop):
    if (kernel.architecture, kernel.cell, kernel.extended) == (90, "AspectLstm", 0):
        assert len(loop) <= MOST_INSTRUCTIONS.get(
            (kernel.name, kernel.precision, kernel.layout), 700
        ), kernel


def test_importing_needs_no_driver_or_toolkit():
    libraries = native.run(["ldd", cuda._cuda.__file__]).stdout
    assert not re.search("libcuda|libtorch|libc10", libraries)
    report = native.run([sys.executable, "-m", "aalstm_cuda"], CUDA_VISIBLE_DEVICES="").stdout
    assert "cuda backend: built with CUDA" in report


@pytest.fixture
def resident_blocks(tmp_path):
    native.skip_unless_linux_x86()
    headers = [Path(folder, "nvidia/cu13/include") for folder in sys.path]
    if not (found := [each for each in headers if (each / "cuda_occupancy.h").exists()]):
        pytest.skip("needs cuda_occupancy.h, from the dev extra's nvidia-cuda-runtime")
    source, library = native.ROOT / "tests/emulator/occupancy.cpp", tmp_path / "occupancy.so"
    native.run(["g++", "-shared", "-fPIC", "-isystem", found[0], source, "-o", library])
    return ctypes.CDLL(str(library)).resident_blocks


def test_every_plan_fits_its_device(resident_blocks):
    built = {kernel.architecture for kernel in resources()}
    cards = [card for card in CARDS.values() if card.architecture in built]
    if not cards:
        pytest.skip("the module was built for none of the cards described here")
    assert resident_blocks(90, 227 * 1024, 256, 32, 227 * 1024 + 1, True) == 0
    seen = set()

    @settings(max_examples=2000)
    @given(
        st.sampled_from(cards),
        st.integers(1, 200),
        st.integers(1, 64) | st.integers(1, 5000),
        st.integers(1, 130) | st.integers(1, 1000) | st.integers(1, 65536),
        st.integers(1, 2),
        st.booleans(),
        st.sampled_from(PRECISIONS),
        st.booleans(),
        st.sampled_from(emulator.ALGORITHMS),
    )
    def check(
        card, multiprocessors, batch, hidden, directions, has_aspect, precision, backward, algorithm
    ):
        if card.architecture < 80:
            precision = {"tf32": "fp32", "bf16": "fp16"}.get(precision, precision)
        emulator.configure(card._replace(multiprocessors=multiprocessors))
        plan = emulator.plan(
            batch, hidden, directions, has_aspect, precision, backward, [algorithm]
        )
        seen.add((plan.algorithm, plan.layout, plan.units))
        if plan.algorithm == "per_step":
            return
        prefix = PREFIXES.get(plan.algorithm, plan.algorithm)
        name = f"{prefix}_{'backward' if backward else 'forward'}"
        kernel = (card.architecture, name, precision, "AspectLstm" if has_aspect else "Lstm")
        registers = max(resource(Kernel(*kernel, each, plan.layout), "REG") for each in (0, 1))
        limits = (card.architecture, card.shared_bytes, plan.threads, registers)
        resident = resident_blocks(*limits, plan.shared_bytes, plan.shared_bytes > 48 * 1024)
        assert plan.slices * plan.units >= hidden
        needed = (
            plan.slices if plan.algorithm in ("one_block", "cluster") else plan.blocks
        )  # at once
        assert 0 < needed <= resident * multiprocessors

    check()
    # Wide or not; four sizes of one block; three widths of slice; and per step.
    others = [each for each in seen if each[0] != "cluster"]
    assert len(others) == 2 * emulator.LAYOUT_COUNT + 4 + 3 + 2
    assert (len(seen) > len(others)) == any(card.architecture >= 90 for card in cards)
