import math
from dataclasses import replace

import psutil
import pytest
import torch

from workbench.catalog import TicksOptions
from workbench.protocol.events import Note, Ticks
from workbench_agent.worker.context import Skip
from workbench_agent.worker.device import TorchDevice
from workbench_agent.worker.memory.budget import MemoryBudget
from workbench_agent.worker.memory.peak import PeakRss, release_freed
from workbench_agent.workloads.ticks import sweep as ticks
from workbench_agent.workloads.ticks.compiled_field import CompiledWindow
from workbench_agent.workloads.ticks.field_model import FieldModel, byte_streams, eager_window

SMALL = {"batch_sizes": (2,), "ticks": 4, "window": 2, "d_model": 8, "threads": 1}


def sweep(inline, **options):
    return inline(lambda job: ticks.run(job, TicksOptions(threads=1, **options))).of(Ticks)


def test_every_field_follows_the_reference_formulas(inline):
    first, point = sweep(inline, batch_sizes=(3, 1), ticks=8, window=4, d_model=8)
    assert (first.B, first.progress, point.B, point.progress) == (1, 0.5, 3, 1)
    assert (point.K, point.ticks, point.d_model, point.repeat, point.threads) == (4, 8, 8, 3, 1)
    assert (point.mode, point.device, point.cuda_peak_mb) == ("eager", "cpu", None)
    best, middle, _ = sorted(point.seconds_all)
    assert (point.ticks_per_s, point.bytes_per_s, point.bytes_per_s_median) == (8 / best, 24 / best, 24 / middle)
    assert point.bytes_per_cpu_s == (24 / min(point.cpu_seconds_all) if min(point.cpu_seconds_all) else None)


def test_the_model_learns(inline):
    (point,) = sweep(inline, batch_sizes=(32,), ticks=400, window=4, d_model=16, repeat=1)
    assert point.loss < math.log(256) - 1


def test_a_peak_does_not_carry_over_to_later_work():
    first = PeakRss()
    if first.mib() is None:
        pytest.skip("this kernel cannot reset a process's peak memory")
    block = b"x" * 200 * 2**20
    del block
    assert first.mib() > PeakRss().mib() + 150


def test_compiled_has_the_loss_gradients_and_training_of_eager_and_compiles_once(inline, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    options = TicksOptions(modes="compiled,eager", batch_sizes=(3, 8), ticks=8, window=4, d_model=8, threads=1)
    points = inline(lambda job: ticks.run(job, options)).of(Ticks)
    assert [(point.mode, point.B, point.progress) for point in points] == [
        ("eager", 3, 0.25),
        ("eager", 8, 0.5),
        ("compiled", 3, 0.75),
        ("compiled", 8, 1),
    ]
    assert [point.compile_s is None for point in points] == [True, True, False, False]
    assert [point.loss for point in points[2:]] == pytest.approx([point.loss for point in points[:2]], rel=1e-4)

    model, field, rows = FieldModel(8), torch.randn(21, 8, 8), byte_streams(21, 7, seed=1)
    for term in (model.coupling, model.decay):
        torch.nn.init.normal_(term)

    def outcome(window):
        after, loss = window(model, field, rows)
        return after, loss, torch.autograd.grad(loss, list(model.parameters()))

    made = []
    inline(lambda job: made.append(CompiledWindow(TorchDevice(job))))
    with torch.compiler.set_stance("fail_on_recompile"):
        torch.testing.assert_close(outcome(made[0]), outcome(eager_window), rtol=1e-4, atol=2e-6)


def test_without_a_compiler_that_mode_is_left_out_or_the_job_skipped(inline, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    outcome = inline(lambda job: ticks.run(job, TicksOptions(modes="eager,compiled", **SMALL)))
    assert [(point.mode, point.progress) for point in outcome.of(Ticks)] == [("eager", 1)]
    assert ["no no-such-compiler" in note.message for note in outcome.of(Note)] == [True]
    with pytest.raises(Skip, match=r"C\+\+ compiler"):
        inline(lambda job: ticks.run(job, TicksOptions(modes="compiled", **SMALL)))


def grown(inline, measure):
    options, points = TicksOptions(batch_sizes=(1, 3), grow=True), []
    outcome = inline(lambda job: points.extend(ticks.sweep(job, options, "compiled", measure)))
    (note,) = outcome.of(Note)
    return points, note


def test_growing_ends_at_the_first_doubling_that_gains_under_five_percent(inline):
    bytes_per_s = {1: 100, 3: 100, 6: 200, 12: 212, 24: 220}
    points, note = grown(inline, lambda size: Ticks(B=size, mode="compiled", ticks_per_s=bytes_per_s[size] / size))
    assert [point.B for point in points] == [1, 3, 6, 12, 24]
    assert [point.progress for point in points] == [1 / 3, 2 / 3, 3 / 4, 4 / 5, 1]
    assert (note.code, "+3.8%" in note.message) == ("sweep_levelled_off", True)


def test_running_out_of_memory_ends_a_sweep_and_its_points_stand(inline):
    def measure(size):
        torch.empty(2**58 if size == 12 else 1)
        return Ticks(B=size, mode="compiled", ticks_per_s=1)

    points, note = grown(inline, measure)
    assert [point.B for point in points] == [1, 3, 6]
    assert note.code == "sweep_out_of_memory"
    assert note.message == "Out of memory at B = 12 in compiled mode, so its sweep ends at B = 6."


def test_a_cpu_sweep_stops_by_an_estimate_that_covers_what_it_uses(inline):
    def within(job, sizes):
        ticks.run(
            replace(job, budget=budget), TicksOptions(batch_sizes=sizes, ticks=32, window=32, repeat=1, threads=1)
        )

    sweep(inline, batch_sizes=(2,), ticks=2, window=2)
    release_freed()
    before = psutil.Process().memory_info().rss
    budget = MemoryBudget(available_bytes=before + 2**29, workers=1)
    outcome = inline(lambda job: within(job, (64, 256)))
    (point,), (note,) = outcome.of(Ticks), outcome.of(Note)
    assert (point.B, note.code, "B = 256" in note.message) == (64, "sweep_out_of_memory", True)
    estimate = ticks.estimated_bytes(64, TicksOptions(ticks=32, window=32, repeat=1), "eager")
    assert (point.peak_rss_mb or 0) * 2**20 - before < estimate
    with pytest.raises(MemoryError):
        inline(lambda job: within(job, (256,)))
