"""What a run is doing now, and what it did when."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.results import FAILURES, Report
from workbench.protocol.events import Metric
from workbench.state.fold import State
from workbench.state.jobs import JobState


@dataclass(frozen=True)
class RunningBenchmark:
    """The benchmark that is running. `rate` is the sum of its jobs' latest observations.

    `metric` is the latest that its slowest job has reported.
    """

    bench: str
    started: float
    progress: float
    ends: float | None
    phase: str | None
    rate: float | None
    unit: str | None
    loss: float | None
    metric: Metric | None


class Span(msgspec.Struct, frozen=True):
    bench: str
    start: float
    end: float | None
    failed: bool


@dataclass(frozen=True)
class DeviceJob:
    """The job on a device. `rate` is None unless the job has that device alone."""

    bench: str
    rate: float | None


def open_jobs(state: State) -> list[JobState]:
    active = (each for each in state.bench_jobs.values() if each.running)
    return [
        node_job
        for each in active
        for node_jobs in each.jobs.values()
        for node_job in node_jobs.values()
        if node_job.running
    ]


def activity(node_jobs: Sequence[JobState]) -> RunningBenchmark | None:
    starts = [(node_job, node_job.start) for node_job in node_jobs if node_job.start]
    # Only a job's first node measures, and a viewer may have none of those.
    leaders = [
        (node_job, start) for node_job, start in starts if node_job.node == (start.nodes or (node_job.node,))[0]
    ] or starts
    if not leaders:
        return None
    bench = max(leaders, key=lambda each: each[1].time)[0].bench
    running = [node_job for node_job, _ in leaders if node_job.bench == bench]
    slowest = min(running, key=lambda job: (job.progress, job.node))
    rates = [job.rate for job in running if job.rate]
    losses = [rate.loss for rate in rates if rate.loss is not None]
    ends = None
    if slowest.first_progress and slowest.progress_time and slowest.progress > slowest.first_progress[1]:
        first_time, first = slowest.first_progress
        pace = (slowest.progress_time - first_time) / (slowest.progress - first)
        ends = slowest.progress_time + pace * (1 - slowest.progress)
    return RunningBenchmark(
        bench=bench,
        started=min(start.time for node_job, start in leaders if node_job.bench == bench),
        progress=min(1.0, max(0.0, slowest.progress)),
        ends=ends,
        phase=slowest.phase,
        rate=sum(rate.rate for rate in rates) if rates else None,
        unit=rates[0].unit if rates else None,
        loss=statistics.median(losses) if losses else None,
        metric=max((each.latest for each in slowest.metrics.values()), key=lambda each: each.time, default=None),
    )


def spans(analyses: Iterable[BenchmarkAnalysis], report: Report) -> tuple[Span, ...]:
    """In time order. Jobs of one benchmark that follow each other make one span."""
    pieces = sorted((span for analysis in analyses for span in analysis.derived(_own_spans)), key=_in_time)
    # A failure that is charged to a broken node is not the benchmark's.
    failed = {name for name, result in report.benchmarks.items() if result.status in FAILURES}
    return tuple(
        replace(span, failed=span.failed and span.bench in failed) for span in _joined(pieces, across_gaps=True)
    )


def _own_spans(analysis: BenchmarkAnalysis) -> list[Span]:
    pieces = (
        Span(analysis.bench, node_job.start.time, node_job.end.time if node_job.end else None, job.status in FAILURES)
        for job in analysis.jobs
        if (node_job := job.leader).start
    )
    return _joined(sorted(pieces, key=_in_time), across_gaps=False)


def _in_time(span: Span) -> tuple[float, str]:
    return span.start, span.bench


def _joined(pieces: Iterable[Span], *, across_gaps: bool) -> list[Span]:
    joined: list[Span] = []
    for piece in pieces:
        last = joined[-1] if joined else None
        if last and last.bench == piece.bench and (across_gaps or last.end is None or piece.start <= last.end):
            end = None if last.end is None or piece.end is None else max(last.end, piece.end)
            joined[-1] = Span(last.bench, last.start, end, last.failed or piece.failed)
        else:
            joined.append(piece)
    return joined


def occupants(node_jobs: Sequence[JobState]) -> dict[tuple[str, int], DeviceJob]:
    return {
        (node_job.node, gpu): DeviceJob(
            node_job.bench, node_job.rate.rate if node_job.rate and node_job.start.ngpu == 1 else None
        )
        for node_job in node_jobs
        if node_job.start
        for gpu in node_job.start.gpus
    }
