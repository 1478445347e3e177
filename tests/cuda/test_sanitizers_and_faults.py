"""The kernels are clean under the sanitizers, and the emulator catches faults planted in them."""
# ruff: noqa: E501

import re

import pytest

from ..emulator import ALGORITHMS, LAYOUT_COUNT, PRECISIONS
from ..emulator.faults import FLAGS, plant
from ..helpers import native

pytestmark = pytest.mark.native_build

EMULATOR = native.ROOT / "tests/emulator"
WRONG = "deadlocked|a result is not finite|the results depend on the order"
TOO_SOON = f"{WRONG}|two arrivals in one phase|while a message was on its way"


def barrier(file, before, new="if (!PLANTED) __syncthreads();"):
    """Removes the first barrier after the code `before`."""
    return [(file, re.compile(rf"(?s)({re.escape(before)}.*?)__syncthreads\(\);"), rf"\1{new}")]


# By name: the algorithm, what must be reported, and edits (file, old text, new text). One build
# holds them all, and PLANTED is true only in those of the fault that the environment names.
FAULTS = {
    "no barrier in one block": ("one_block", WRONG, [("one_block/block.cuh", "__syncthreads();", "if (!PLANTED) __syncthreads();")]),
    "a single buffer in one block": ("one_block", WRONG, [
        ("one_block/block.cuh", "buffer_ ^= kBufferPairs", "buffer_ ^= kBufferPairs * !PLANTED"),
        ("one_block/block.cuh", "(buffer_ ^ kBufferPairs)", "(buffer_ ^ kBufferPairs * !PLANTED)"),
    ]),
    "a unit past H that publishes nothing": ("one_block", WRONG, [("one_block/block.cuh", "own_[buffer_", "if (place.real || !PLANTED) own_[buffer_")]),
    "a dz that overruns": ("one_block", "shared memory was overrun", [
        ("one_block/block.cuh", "+ vector * kThreads]", "+ vector * (kThreads + PLANTED)]"),
    ]),
    "a warp that leaves early": ("one_block", "did not all reach the same barrier", [
        ("one_block/forward.cuh", "step < block.steps;", "step < block.steps - (PLANTED && threadIdx.x >= 32);"),
    ]),
    "no barrier after a job's partial sums": ("one_block", WRONG, [("products/block_sums.cuh", "__syncthreads();", "if (!PLANTED) __syncthreads();")]),
    "no barrier before a cluster begins": ("cluster", "a block that has not begun|never initialised", [
        ("cluster/block.cuh", "begin() const { ptx", "begin() const { if (PLANTED) __syncthreads(); else ptx"),
    ]),
    "no barrier before a cluster ends": ("cluster", "while a message was on its way", [
        ("cluster/block.cuh", "end() const { ptx", "end() const { if (!PLANTED) ptx"),
    ]),
    "no wait for h": ("cluster", TOO_SOON, [("cluster/forward.cuh", "if (step > 0) block", "if (step > 0 && !PLANTED) block")]),
    "no wait for the terms of dh": ("cluster", TOO_SOON, [("cluster/backward.cuh", "block.receive(", "if (!PLANTED) block.receive(")]),
    "a parity that never flips": ("cluster", TOO_SOON, [("cluster/block.cuh", "round >> 1 & 1", "round >> 1 & !PLANTED")]),
    "an mbarrier that expects too little": ("cluster", TOO_SOON, [("cluster/block.cuh", "? slices * kMessagePacks", "? (slices - PLANTED) * kMessagePacks")]),
    "a single inbox": ("cluster", WRONG, [("cluster/block.cuh", "(round & 1) *", "(round & (!PLANTED || std::is_same_v<T, ptx::Mbarrier>)) *")]),
    "no barrier after a slice's h": ("cluster", WRONG, barrier("cluster/forward.cuh", "own_h) =")),
    "no barrier after a slice's dz": ("cluster", WRONG, barrier("cluster/backward.cuh", "lstm_dz) =")),
    "a message to a slice that is not there": ("cluster", "outside the cluster", [("cluster/block.cuh", "to < slices", "to < slices + PLANTED")]),
    "a gate that h does not enter, left unwritten": ("per_step", WRONG, [("per_step/recurrence.cuh", "count + zeros", "count + zeros * !PLANTED")]),
    "a single buffer": ("registers", WRONG, [
        ("registers/exchange.cuh", "outbox_ + 4 * to_other_", "outbox_ + 4 * to_other_ * !PLANTED"),
        ("registers/exchange.cuh", "inbox_ + to_other_", "inbox_ + to_other_ * !PLANTED"),
        ("registers/exchange.cuh", "if (to_other_ < 0)", "if (to_other_ < 0 || PLANTED)"),
    ]),
    "a tag that never flips": ("registers", WRONG, [
        ("registers/exchange.cuh", "tag_ ^= TagBit", "tag_ ^= TagBit * !PLANTED"),
    ]),
    "a tag checked on one word": ("registers", WRONG, [
        ("registers/exchange.cuh", "stale |= packs[i].x", "stale |= PLANTED ? packs[i].x : packs[i].x"),
    ]),
    "an exchange not reset": ("registers", WRONG, [
        ("products/staging.cuh", "before.add({ceil", "if (!PLANTED) before.add({ceil"),
    ]),
    "no barrier after the products": ("registers", WRONG, barrier("registers/forward.cuh", "const bool is_last")),
    "no barrier after the cells": ("registers", WRONG, barrier("registers/forward.cuh", "if (!is_last) send(")),
    "no barrier after dz": ("registers", WRONG, barrier("registers/backward.cuh", "own_dz_[g * kUnits] =")),
    "no barrier after dh's terms": ("registers", WRONG, barrier("registers/backward.cuh", "cell.prefetch(step - kPrefetchSteps);")),
    "lanes that leave a poll apart": ("registers", "did not all reach the same instruction", [
        ("registers/exchange.cuh", "__syncwarp();", "if (!PLANTED || threadIdx.x % 2) __syncwarp();"),
    ]),
    # Rows that are read too soon give a wild address, so only ThreadSanitizer lives to report it.
    "no barrier after the sequences' rows": ("wide", None, barrier("wide/pipeline.cuh", "steps_ = longest;")),
    "no barrier after a group's h": ("wide", WRONG, barrier("wide/forward.cuh", "cell.prefetch(item.step + kPrefetchSteps);")),
    "no barrier after a group's products": ("wide", WRONG, barrier("wide/forward.cuh", "  multiply();")),
    "no barrier after a group's dz": ("wide", WRONG, barrier("wide/backward.cuh", "request(rounds.of(item.slot, round - 1)")),
    "a single buffer of dz": ("wide", WRONG, [
        ("wide/backward.cuh", "dz_buffer ^= kDzPairs", "dz_buffer ^= kDzPairs * !PLANTED"),
    ]),
    "a single buffer for a group": ("wide", WRONG, [
        ("registers/exchange.cuh", "(round & 1)", "(round & !PLANTED)"),
        ("registers/exchange.cuh", "round & 2 ?", "round & (PLANTED ? 1 : 2) ?"),
    ]),
    "buffers that groups share": ("wide", WRONG, [("registers/exchange.cuh", "group * 2 + (", "group * 2 * !PLANTED + (")]),
    "a group's tag that never flips": ("wide", WRONG, [("registers/exchange.cuh", "? 0 : TagBit", "? PLANTED * TagBit : TagBit")]),
    "an early load that is trusted": ("wide", WRONG, [
        ("registers/exchange.cuh", "if (!(ptx::kept(stale)", "if ((HasRequested && PLANTED) || !(ptx::kept(stale)"),
    ]),
    "carried state that overruns": ("wide", "shared memory was overrun", [
        ("wide/pipeline.cuh", "(regions.carried) + threadIdx.x", "(regions.carried) + threadIdx.x + PLANTED"),
    ]),
    "rows that overrun": ("wide", "shared memory was overrun", [
        ("wide/pipeline.cuh", "(regions.sequences) + member", "(regions.sequences) + member + PLANTED"),
    ]),
    "no barrier after h": ("persistent", WRONG, barrier("persistent/kernels.cuh", "gather_h(h, h_of(step), plan);")),
    "no barrier in backward": ("persistent", WRONG, barrier("persistent/kernels.cuh", "dh.gather(terms);")),
    "no grid barrier": ("persistent", WRONG, [
        ("persistent/kernels.cuh", "auto arrival = grid.barrier_arrive();", "auto arrival = PLANTED ? decltype(grid.barrier_arrive()){} : grid.barrier_arrive();"),
        ("persistent/kernels.cuh", "grid.barrier_wait(", "if (PLANTED) __syncthreads(); else grid.barrier_wait("),
    ]),
    "a single buffer behind the barrier": ("persistent", WRONG, [
        ("persistent/kernels.cuh", "(step & 1)", "(step & !PLANTED)"),
    ]),
    "a shared overrun": ("persistent", "shared memory was overrun", [
        ("persistent/plan.h", "next(kTile * plan.op", "next((kTile - PLANTED) * plan.op"),
    ]),
    "an uninitialised read": ("persistent", WRONG, [
        ("persistent/kernels.cuh", "if (Cell::kGates * plan.units +", "if (!PLANTED && Cell::kGates * plan.units +"),
    ]),
    "a divergent barrier": ("persistent", "did not all reach the same barrier",
        barrier("persistent/kernels.cuh", "multiply_tile<Right::kColumnMajor>(share);", "if (!PLANTED || block.place.real) __syncthreads();"),
    ),
    "a misaligned tile": ("persistent", "misaligned wmma stride", [
        ("persistent/plan.h", "element_bytes == 2 ? 32", "element_bytes == 2 && !PLANTED ? 32"),
        ("persistent/plan.h", "constexpr int padded_pitch", "inline int padded_pitch"),
    ]),
}  # fmt: skip


# The scheduler is not what is being examined, and only tells a sanitizer of its fibers.
SCHEDULER = {
    "address": ["-fsanitize=address", *(f"--param=asan-instrument-{n}=0" for n in ("reads", "writes"))],
    "thread": ["-DEMULATOR_TSAN"],
    "undefined": [],
}  # fmt: skip


def build(folder, precisions, sanitizer):
    """Returns a function that runs the driver; see driver.cpp for its sizes."""
    native.skip_unless_linux_x86()
    sources = plant(folder, {fault: edits for fault, (_, _, edits) in FAULTS.items()})
    flags = [*FLAGS, "-g1", f"-I{sources}"]
    checks = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
    checks += ["-fno-sanitize-address-use-after-scope"]  # which is slow to compile
    native.run(
        ["g++", *flags, "-O2", *SCHEDULER[sanitizer], "-c", EMULATOR / "runtime.cpp"], folder
    )
    native.run(["g++", *flags, "-O3", "-c", EMULATOR / "tensor_core.cpp"], folder)
    products = [EMULATOR / "cublas.cpp", sources / "products/blas.cpp"]
    native.run(["g++", *flags, "-O1", *checks * (sanitizer != "thread"), "-c", *products], folder)
    numbers = ",".join(str(PRECISIONS.index(name)) for name in precisions)
    driver = [f"-DPRECISIONS={numbers}", EMULATOR / "driver.cpp", *folder.glob("*.o")]
    native.run(
        ["g++", *flags, "-Og", *checks, *driver, "-rdynamic", "-ldl", "-o", "driver"], cwd=folder
    )
    # Older ThreadSanitizers cannot start under the address randomisation of newer kernels.
    prefix = ["setarch", "-R"] if sanitizer == "thread" else []

    def run(algorithm, *sizes, fault=""):
        command = [*prefix, folder / "driver", algorithm, *sizes]
        return native.run(command, check=False, TSAN_OPTIONS="halt_on_error=1", FAULT=fault)

    return run


def assert_clean(result):
    assert result.returncode == 0, result.stdout[:4000]
    assert re.fullmatch(r"clean: [1-9]\d* products\n", result.stdout)


def test_address_sanitizer_is_clean_and_sees_inside_the_emulator(tmp_path):
    # One for each size of element, with tensor cores and without: the others address memory alike.
    run = build(tmp_path, ["fp64", "tf32", "fp16"], "address")
    for algorithm in ALGORITHMS:
        for sizes in [(1, 1, 1, 132), (2, 17, 17, 4), (2, 5, 35, 12), (2, 5, 21, 32)]:
            assert_clean(run(algorithm, *sizes))
    assert_clean(run("one_block", 2, 5, 63, 1))
    assert_clean(run("cluster", 3, 9, 130, 132))
    assert_clean(run("per_step", 3, 5, 20, 132, 1, 0))
    for layout in range(LAYOUT_COUNT):
        assert_clean(run("registers", 6, 9, 19, 3, layout, 1 + 3 * layout))
    for layout in range(LAYOUT_COUNT):
        assert_clean(run("wide", 3, 35, 19, 2, layout, 2))
    assert "use-after-poison" in run("persistent", 3, 16, 17, 4, fault="a shared overrun").stdout


def test_thread_sanitizer_is_clean_and_sees_inside_the_emulator(tmp_path):
    run = build(tmp_path, ["fp32", "tf32", "fp16"], "thread")
    assert_clean(run("persistent", 3, 5, 17, 4))
    assert_clean(run("one_block", 3, 3, 17, 1))
    assert_clean(run("registers", 5, 9, 17, 2))
    assert_clean(run("cluster", 4, 3, 35, 4))
    assert_clean(run("wide", 3, 17, 9, 1, -1, 2))
    for fault in (
        "no barrier in one block",
        "no barrier after h",
        "no barrier after a slice's dz",
        "no barrier after the cells",
        "no barrier after dz",
        "no barrier after the sequences' rows",
    ):
        assert "data race" in run(FAULTS[fault][0], 3, 16, 17, 4, fault=fault).stdout, fault


def test_ubsan_is_clean_and_every_planted_fault_is_caught(tmp_path):
    run = build(tmp_path, ["fp16"], "undefined")
    assert_clean(run("per_step", 3, 5, 20, 32, 1, 0))
    # Every warp has a part of h; and slices of 8 units, which leave half a tile of gates over.
    sizes = {
        "one_block": (6, 9, 70, 1),
        "cluster": (6, 9, 70, 32),
        "per_step": (2, 5, 21, 32),
        "registers": (6, 18, 100, 32),
        "persistent": (4, 18, 35, 24),
        "wide": (6, 18, 70, 3, 0, 3),
    }
    for algorithm in sizes:
        assert_clean(run(algorithm, *sizes[algorithm]))
    missed = {
        fault: output
        for fault, (algorithm, report, _) in FAULTS.items()
        if report
        and not re.match(
            f"caught: .*({report})", output := run(algorithm, *sizes[algorithm], fault=fault).stdout
        )
    }
    assert missed == {}
