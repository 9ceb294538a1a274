"""Each benchmark's jobs, with a cache of the results derived from them.

A large fleet's run has a hundred thousand jobs, and nearly all belong to benchmarks that are over. Those are worked
through once, and not for every frame.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from workbench.analysis.jobs import JobResult, job_results_of
from workbench.state.fold import State
from workbench.state.jobs import BenchmarkJobs

Derived = TypeVar("Derived")


class BenchmarkAnalysis:
    def __init__(self, bench: str, jobs: Sequence[JobResult], definition: str | None = None) -> None:
        self.bench = bench
        self.definition = definition  # None for a command or an import
        self.jobs = jobs
        self._derived: dict[object, Any] = {}

    def derived(self, work: Callable[..., Derived], *context: object) -> Derived:
        """Caches `work(self, *context)`, which may depend only on these jobs and on the hardware's inventory."""
        if work not in self._derived:
            self._derived[work] = work(self, *context)
        result: Derived = self._derived[work]
        return result


class AnalysisCache:
    """Keeps each finished benchmark's analysis for as long as its jobs get no new event."""

    def __init__(self, neighbour: "AnalysisCache | None" = None) -> None:
        """The `neighbour` may have been shown some of the same benchmarks."""
        self._neighbour = neighbour
        self._finished: dict[str, tuple[BenchmarkJobs, object, BenchmarkAnalysis]] = {}

    def analyses(self, state: State, *, live: bool) -> dict[str, BenchmarkAnalysis]:
        """Only benchmarks with a job appear."""
        every = (self._analysis(bench, state, live=live) for bench in sorted(state.bench_jobs))
        return {analysis.bench: analysis for analysis in every if analysis.jobs}

    def _analysis(self, bench: str, state: State, *, live: bool) -> BenchmarkAnalysis:
        bench_jobs = state.bench_jobs[bench]
        version = bench_jobs.events, state.hardware_events
        for cache in filter(None, (self, self._neighbour)):
            if (finished := cache._finished.get(bench)) and finished[0] is bench_jobs and finished[1] == version:
                return finished[2]
        entry = state.benchmarks.get(bench)
        analysis = BenchmarkAnalysis(bench, job_results_of(bench_jobs, live=live), entry.definition if entry else None)
        if all(node_job.end for job in analysis.jobs for node_job in job.node_jobs):
            self._finished[bench] = bench_jobs, version, analysis
        return analysis
