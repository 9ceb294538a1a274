"""What holds a benchmark back on a healthy machine."""

import math
import statistics
from collections.abc import Iterator, Sequence

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.base import Fault
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.jobs import JobResult
from workbench.analysis.results import Code
from workbench.analysis.rows import TicksRow, row_of
from workbench.analysis.sweeps import TicksSweep, ticks_sweeps

_BUSY_PCT = 65
_SAMPLES = 5
# How much of a rise in B became bytes/s, as an exponent: 1 is all of it, and 0 none.
_SCALING = 0.75
_STILL_GAINING = 0.15


def input_bound(context: CheckContext) -> Iterator[Fault]:
    remedy = "The CPU or the data loader sets this pace, not the GPU. Try more loader workers or a larger batch."
    return (context.remark("input_bound", message, remedy, jobs) for message, jobs in context.from_each(_input_bound))


def _input_bound(analysis: BenchmarkAnalysis) -> list[tuple[str, list[JobResult]]]:
    waiting = [
        (busy, job)
        for job in analysis.jobs
        if job.leader.rate
        and (shares := [usage.util_pct for usage in job.leader.usage.values() if usage.util_samples >= _SAMPLES])
        # The busiest GPU, since a job may rightly leave the others idle.
        and (busy := max(shares)) < _BUSY_PCT
    ]
    if not waiting:
        return []
    busy, jobs = statistics.median(busy for busy, _ in waiting), [job for _, job in waiting]
    share = f" in {len(jobs)} of {len(analysis.jobs)} jobs" if len(jobs) < len(analysis.jobs) else ""
    message = f"{analysis.bench} kept the GPU busy only {busy:.0f}% of the time{share}: it waits for the host."
    return [(message, jobs)]


def ticks_bound(context: CheckContext) -> Iterator[Fault]:
    # A simulated sweep's bound would be a fact about the simulator.
    return (context.remark(*found) for found in ([] if context.state.simulated else context.from_each(_ticks_bounds)))


def _ticks_bounds(analysis: BenchmarkAnalysis) -> list[tuple[Code, str, str, list[JobResult]]]:
    swept, found = [job for job in analysis.jobs if job.leader.ticks], []
    for sweep in ticks_sweeps(row_of(point, TicksRow) for job in swept for point in job.leader.ticks):
        if verdict := _bound(sweep, swept):
            code, why, remedy = verdict
            best = f"{sweep.mode} ticks are best at B = {sweep.best.batch}, with {sweep.best.bytes_per_s:,.0f} bytes/s"
            found.append((code, f"In {analysis.bench}, {best}. {why}", remedy, swept))
    return found


def _bound(sweep: TicksSweep, jobs: Sequence[JobResult]) -> tuple[Code, str, str] | None:
    if len(sweep.points) < 2 or not all(point.bytes_per_s for point in sweep.points):
        return None
    first, before, last = sweep.points[0], *sweep.points[-2:]
    scaling = 1 + math.log(last.ticks_per_s / before.ticks_per_s) / math.log(last.batch / before.batch)
    if scaling > _STILL_GAINING and any(sweep.mode in note for job in jobs for note in job.leader.exhausted):
        held = f", where it held {last.peak_mb:,.0f} MiB" if last.peak_mb else ""
        why = f"Bytes/s was still growing when memory ended the sweep after B = {last.batch}{held}."
        return "memory_bound", why, "Shorten the window (--window), or use a device with more memory."
    if scaling < _SCALING:
        why = (
            f"From B = {before.batch} to {last.batch}, ticks/s falls from {before.ticks_per_s:.4g} to "
            f"{last.ticks_per_s:.4g}: the device is busy computing."
        )
        gain = (last.bytes_per_s or 0) / (before.bytes_per_s or 1)
        larger = (
            f"That step still gave {gain:.1f}× the bytes/s." if scaling > _STILL_GAINING else "A larger B buys little."
        )
        return "compute_bound", why, f"{larger} Fused kernels or a faster device would help."
    points = [point for job in jobs for point in job.leader.ticks if point.mode == sweep.mode]
    shares = [sum(p.cpu_seconds_all) / sum(p.seconds_all) for p in points if p.cpu_seconds_all and p.seconds_all]
    host = f", and CPU time is {statistics.median(shares):.0%} of wall time" if shares else ""
    why = (
        f"Ticks/s goes only from {first.ticks_per_s:.4g} to {last.ticks_per_s:.4g} while B goes from {first.batch} to "
        f"{last.batch}{host}: the device waits for the host to launch kernels."
    )
    return "launch_bound", why, "Raise B (--grow), or use the compiled mode. A faster GPU would not help."
