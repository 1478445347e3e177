"""The benchmark compares like with like, and writes what it says. Nothing here asserts a time."""

import dataclasses
import json
import re
import statistics

import pytest
import torch

from aalstm_cuda import AALSTM
from aalstm_cuda.backends.cpu import CpuKernel
from bench import __main__ as cli
from bench import epoch, h100, manual
from bench.batches import make_batches
from bench.cases import MODELS, RESTAURANT_LENGTHS, SUITES, Case
from bench.contenders import make_run
from bench.loop import loop_forward
from bench.machine import describe
from bench.measure import measure

from .. import emulator, gpu_check
from ..helpers.problems import assert_same
from ..helpers.targets import INTERPRETED


def test_the_loop_computes_the_layer():
    layer = AALSTM(4, 6, bidirectional=True).double()
    x, aspect, lengths = (
        torch.randn(5, 3, 4).double(),
        torch.randn(3, 6).double(),
        torch.tensor([2, 5, 1]),
    )
    assert_same(
        loop_forward(layer, x, aspect, lengths), layer(x, aspect=aspect, lengths=lengths)[0]
    )


@pytest.mark.parametrize("form", ["padded", "batch_first"])
def test_the_concatenating_peer_computes_what_the_layer_can_and_all_its_gradients(form):
    """With constant aspect gates, the layer is an LSTM over [x, A] with diagonal extra weights."""
    case, cpu = Case("tiny", (), 3, 3, 4, precision="fp64", form=form), torch.device("cpu")
    batches = make_batches(case, cpu)
    ours, theirs = (make_run(name, case, batches, cpu) for name in ("aalstm", "lstm-concat"))
    weights = ours.module.state_dict()
    for name in ("weight_aa_l0", "weight_ha_l0", "bias_a_l0"):
        weights[name].zero_()
    halves = torch.cat([share * torch.eye(4) for share in (0.5, 0.5, 0, 0.5)])  # i, f, g, o
    wider = torch.cat([weights["weight_ih_l0"], halves], 1)
    theirs.module.load_state_dict({**weights, "weight_ih_l0": wider}, strict=False)
    for index in (0, 1, -1):  # the output, and the gradients of x and the aspect
        assert_same(theirs()[index], ours()[index])


def test_the_ragged_batches_have_the_lengths_and_padding_of_a_shuffled_epoch():
    def mean_and_padding(batches):
        tokens, sentences = sum(map(sum, batches)), sum(map(len, batches))
        return tokens / sentences, 1 - tokens / sum(len(batch) * max(batch) for batch in batches)

    pool = torch.tensor([n for n, count in RESTAURANT_LENGTHS.items() for _ in range(count)])
    epoch = [batch.tolist() for batch in pool[torch.randperm(len(pool))].split(16)]
    found = mean_and_padding(Case("ragged", ()).batch_lengths())
    assert found == pytest.approx(mean_and_padding(epoch), rel=0.025)


def test_the_manual_has_a_place_for_every_cpu_suite(tmp_path, monkeypatch):
    samples = {"aalstm": [0.01234] * 2, "lstm": [0.02] * 2, "bare": [0.005] * 2}
    monkeypatch.setattr("bench.timing.interleave", lambda *_: samples)
    monkeypatch.setattr("bench.machine.peak_flops", lambda *_: 1e9)
    case, cpu = Case("tiny", tuple(samples), 1, 1, 4), torch.device("cpu")
    results = {"records": [measure(case, cpu, n, 0) for n in (1, 2)], "machine": describe(cpu)}
    page = tmp_path / "benchmarks.md"
    page.write_text((manual.DOCS / page.name).read_text())
    manual.publish("dense", results, tmp_path)
    assert "| tiny | 12 / 12 | 1.6x / 1.6x | 2.5 / 2.5 |\n<!-- end -->" in page.read_text()
    for suite in manual.RUNS:
        assert "new figures" in manual.with_section(page.read_text(), suite, "new figures")
    on_cpu = {name for name in SUITES if not name.startswith(("gpu", "triton", "quick"))}
    assert on_cpu == set(manual.RUNS)


@pytest.mark.slow
def test_a_run_writes_json_a_table_and_a_plot(tmp_path, monkeypatch):
    contenders = ("aalstm", "lstm", "lstm-packed", "loop", "cuda")
    monkeypatch.setitem(SUITES, "tiny", [Case("tiny", contenders, batch=2, hidden=8, memory=True)])
    monkeypatch.setattr("sys.argv", ["bench", "tiny", "--seconds=0", f"--out={tmp_path}"])
    cli.main()
    results = json.loads((tmp_path / "tiny.json").read_text())
    (record,) = results["records"]
    assert results["machine"]["versions"]["torch"] == torch.__version__
    assert tuple(record["results"]) == contenders[:-1]
    assert "peak_bytes" in record["results"]["lstm"]
    assert "failed: backend='cuda' cannot run" in (tmp_path / "tiny.md").read_text()
    assert (tmp_path / "tiny.png").read_bytes().startswith(b"\x89PNG")


def test_our_speed_is_their_time_over_ours_within_each_round(monkeypatch):
    samples = {"aalstm": [1.0, 2.0, 10.0], "lstm": [4.0, 6.0, 20.0]}
    monkeypatch.setattr("bench.timing.interleave", lambda *_: samples)
    monkeypatch.setattr("bench.machine.peak_flops", lambda *_: 1e9)
    record = measure(Case("tiny", tuple(samples), 1, 1, 4), torch.device("cpu"), 1, 0)
    assert record["results"]["lstm"]["our_speed"] == {"q1": 2, "median": 3, "q3": 4}
    assert record["results"]["lstm"]["ms"]["median"] == 6000


@pytest.mark.slow
def test_the_gpu_contenders_run_on_their_simulators(monkeypatch):
    kernel = emulator.install(monkeypatch)
    INTERPRETED[0].prepare(monkeypatch)
    monkeypatch.setattr("bench.cases.RESTAURANT_LENGTHS", {1: 5, 2: 5, 3: 5})
    case, device = dataclasses.replace(SUITES["gpu"][3], batch=3, hidden=4), torch.device("cpu")
    threads = {}
    for name in (*case.contenders, "triton", "bare"):
        emulator.configure(emulator.CARDS["H100"])
        make_run(name, case, make_batches(case, device)[:2], device)()
        threads[name] = emulator.log().cooperative_threads
        if name == "cuda":
            assert kernel.algorithms_run() == {"one_block"}
    assert {name: count for name, count in threads.items() if count} == {"persistent": 256}


@pytest.mark.parametrize("form", ["padded", "list", "batch_first", "packed"])
@pytest.mark.parametrize("regularised", [False, True])
def test_a_wrong_gradient_is_reported_and_never_timed(monkeypatch, form, regularised):
    monkeypatch.setattr("bench.machine.peak_flops", lambda *_: 1e9)
    monkeypatch.setattr("bench.timing.interleave", lambda runs, *_: {n: [1, 2] for n in runs})
    monkeypatch.setattr("bench.cases.RESTAURANT_LENGTHS", {1: 5, 2: 5, 3: 5})
    case = Case("tiny", ("aalstm",), batch=3, hidden=4, form=form, regularised=regularised)
    arguments = case, torch.device("cpu"), 1, 0
    assert 0 < measure(*arguments)["results"]["aalstm"]["relative_error"] < 1e-5

    def backward(*given, right=CpuKernel.backward):
        *others, bias_a = right(*given)
        return [*others, 1.001 * bias_a]

    monkeypatch.setattr(CpuKernel, "backward", backward)
    record = measure(*arguments)
    assert (record["results"], record["failures"]["aalstm"][:20]) == ({}, "it is off by 1.0e-03")


@pytest.mark.smoke
@pytest.mark.slow
def test_the_grid_of_batches_runs_in_miniature_on_the_emulator(tmp_path, monkeypatch):
    cases = SUITES["gpu-batches"]
    assert len({case.name for case in cases}) == len(cases)

    kernel = emulator.install(monkeypatch, checked=False)
    emulator.configure(emulator.CARDS["H100"]._replace(multiprocessors=2))
    monkeypatch.setattr("bench.cases.RESTAURANT_LENGTHS", {1: 20, 2: 20})
    monkeypatch.setattr("bench.cases.RAGGED_BATCHES", 1)
    monkeypatch.setattr("bench.timing.captured", lambda run, _: run)
    monkeypatch.setattr("bench.timing._SHORTEST_SAMPLE", 0)
    monkeypatch.setattr("bench.machine.peak_flops", lambda *_: 1e9)
    small = [
        dataclasses.replace(case, batch=case.batch // 8, hidden=32, steps=case.steps and 2)
        for case in cases
        if case.hidden == 64 and case.batch in (16, 256)
    ]
    monkeypatch.setitem(SUITES, "gpu-batches", small)
    monkeypatch.setattr("sys.argv", ["bench", "gpu-batches", "--seconds=0", f"--out={tmp_path}"])
    cli.main()
    records = json.loads((tmp_path / "gpu-batches.json").read_text())["records"]
    assert [list(record["results"]) for record in records] == [["cuda", "lstm"]] * len(small)
    assert "one_block" in kernel.algorithms_run()
    assert (tmp_path / "gpu-batches.png").read_bytes().startswith(b"\x89PNG")


def test_the_models_have_the_shapes_that_the_h100_ran():
    def shape(case):
        sizes = case.steps, case.batch, case.input_size, case.hidden, case.layers, case.projection
        return case.name, *sizes, case.bidirectional, bool(case.lengths)

    assert {shape(model) for model in MODELS} == {shape(run.case) for run in h100.models()}
    assert len(SUITES["gpu-models"]) == 16 * 8
    assert (
        round(statistics.geometric_mean(run.speeds["training"] for run in h100.models()), 1) == 2.7
    )


@pytest.mark.gpu
def test_the_models_run_in_miniature(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("bench.timing.interleave", lambda runs, *_: {n: [1, 1] for n in runs})
    monkeypatch.setattr("bench.machine.peak_flops", lambda *_: 1e9)
    small = {"steps": 2, "batch": 2, "hidden": 8, "inputs": 8, "layers": 1}
    cases = [
        dataclasses.replace(
            case, **small, lengths=case.lengths and (2, 1), projection=case.projection and 4
        )
        for case in SUITES["gpu-models"]
        if case.name.startswith(("tagger", "projected", "policy")) and not case.graph
    ]
    monkeypatch.setitem(SUITES, "gpu-models", cases)
    monkeypatch.setattr("sys.argv", ["bench", "gpu-models", "--device=cuda", f"--out={tmp_path}"])
    cli.main()
    assert "Training: The geometric mean of the 6 cases is 1.0x" in capsys.readouterr().out

    slower = {"lstm-cuda": [1, 1], "lstm": [0.94, 0.94], "drop-in": [1, 1]}
    monkeypatch.setattr("bench.timing.interleave", lambda *_: slower)
    with pytest.raises(SystemExit, match=r"The rule kept these.*tagger.*policy") as stopped:
        cli.main()
    assert "projected" not in str(stopped.value)


def test_the_epoch_can_leave_out_the_loop(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["epoch", "--sentences=2", "--no-loop"])
    monkeypatch.setattr("bench.timing._SHORTEST_SAMPLE", 0)
    epoch.main()
    assert re.findall(r"(.*): .* s an epoch", capsys.readouterr().out) == ["AALSTM", "nn.LSTM"]


def test_racecheck_is_given_every_algorithm_but_not_in_16_bits(tmp_path, monkeypatch):
    check = gpu_check.Check(tmp_path, rehearse=False)
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(check, "run_together", lambda commands, **_: commands)
    without = {name for name, command in check.sanitizer().items() if "bits=16" in command[-1]}
    assert without == {
        f"racecheck {algorithm}" for algorithm in gpu_check.ALGORITHMS if algorithm != "cluster"
    }
