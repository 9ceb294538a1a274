import math

import pytest

from workbench.protocol.events import Ticks
from workbench.protocol.options import TicksOptions
from workbench_agent.workloads import ticks
from workbench_agent.workloads.memory import PeakRss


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
