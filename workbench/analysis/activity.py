"""What a run is doing now, and what it did when."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.analysis.outcomes import Outcome
from workbench.analysis.results import FAILURES
from workbench.state.fold import State
from workbench.state.history import RATE_HISTORY, Series
from workbench.state.jobs import JobState

_CHARTED_JOBS = 16


@dataclass(frozen=True)
class Activity:
    """The benchmark that is running. `rate` is the sum of its jobs' latest observations."""

    bench: str
    started: float
    progress: float
    ends: float | None
    phase: str | None
    rate: float | None
    unit: str | None
    loss: float | None


@dataclass(frozen=True)
class Span:
    bench: str
    start: float
    end: float | None
    failed: bool


@dataclass(frozen=True)
class Occupant:
    """The job on a device. `rate` is None unless the job has that device alone."""

    bench: str
    rate: float | None


def open_jobs(state: State) -> list[JobState]:
    return [part for parts in state.jobs.values() for part in parts.values() if part.end is None and part.start]


def activity(parts: Sequence[JobState]) -> Activity | None:
    starts = [(part, part.start) for part in parts if part.start]
    # Only a job's first node measures, and a viewer may have none of those.
    leaders = [(part, start) for part, start in starts if part.node == (start.nodes or (part.node,))[0]] or starts
    if not leaders:
        return None
    bench = max(leaders, key=lambda each: each[1].time)[0].bench
    running = [part for part, _ in leaders if part.bench == bench]
    slowest = min(running, key=lambda job: (job.progress, job.node))
    rates = [job.rate for job in running if job.rate]
    losses = [rate.loss for rate in rates if rate.loss is not None]
    ends = None
    if slowest.first_progress and slowest.progress_time and slowest.progress > slowest.first_progress[1]:
        first_time, first = slowest.first_progress
        pace = (slowest.progress_time - first_time) / (slowest.progress - first)
        ends = slowest.progress_time + pace * (1 - slowest.progress)
    return Activity(
        bench=bench,
        started=min(start.time for part, start in leaders if part.bench == bench),
        progress=min(1.0, max(0.0, slowest.progress)),
        ends=ends,
        phase=slowest.phase,
        rate=sum(rate.rate for rate in rates) if rates else None,
        unit=rates[0].unit if rates else None,
        loss=statistics.median(losses) if losses else None,
    )


def spans(jobs: Mapping[str, Sequence[Outcome]]) -> tuple[Span, ...]:
    """In time order. Jobs of one benchmark that follow each other make one span."""
    pieces = sorted(
        (part.start.time, bench, part.end.time if part.end else float("inf"), job.status in FAILURES)
        for bench, outcomes in jobs.items()
        for job in outcomes
        if (part := job.leader).start
    )
    merged: list[tuple[float, str, float, bool]] = []
    for start, bench, end, failed in pieces:
        if merged and merged[-1][1] == bench:
            merged[-1] = merged[-1][0], bench, max(merged[-1][2], end), merged[-1][3] or failed
        else:
            merged.append((start, bench, end, failed))
    return tuple(
        Span(bench, start, None if end == float("inf") else end, failed) for start, bench, end, failed in merged
    )


def occupants(parts: Sequence[JobState]) -> dict[tuple[str, int], Occupant]:
    return {
        (part.node, gpu): Occupant(part.bench, part.rate.rate if part.rate and part.start.ngpu == 1 else None)
        for part in parts
        if part.start
        for gpu in part.start.gpus
    }


def rate_series(outcomes: Sequence[Outcome]) -> tuple[Series, ...]:
    """The observations of a benchmark's jobs. Of many, an even sample from the slowest to the fastest."""
    leaders = [job.leader for job in outcomes if job.leader.rate]
    if len(leaders) > _CHARTED_JOBS:
        leaders.sort(key=lambda job: job.rates.inner_mean)
        leaders = [leaders[index * (len(leaders) - 1) // (_CHARTED_JOBS - 1)] for index in range(_CHARTED_JOBS)]
    return tuple(RATE_HISTORY.series(job.history)["rate"] for job in leaders)
