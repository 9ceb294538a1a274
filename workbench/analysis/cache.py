"""Each benchmark's jobs, with a cache of the results derived from them.

A large fleet's run has a hundred thousand jobs, and nearly all belong to benchmarks that are over. Those are worked
through once, and not for every frame.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from workbench.analysis.hardware import Hardware
from workbench.analysis.jobs import JobResult, job_results_of
from workbench.state.fold import State
from workbench.state.jobs import BenchmarkJobs

Derived = TypeVar("Derived")


@dataclass(eq=False)
class BenchmarkAnalysis:
    bench: str
    definition: str | None = None  # None for a command or an import
    jobs: Sequence[JobResult] = ()  # the last attempt at each, which its speed is taken from
    superseded: Sequence[JobResult] = ()  # the earlier attempts, whose faults still count
    hardware: Hardware = field(default_factory=Hardware)
    _derived: dict[object, Any] = field(default_factory=dict)

    def derived(self, work: Callable[..., Derived], *arguments: Hashable) -> Derived:
        """Caches `work(self, *arguments)`."""
        key = work, *arguments
        if key not in self._derived:
            self._derived[key] = work(self, *arguments)
        result: Derived = self._derived[key]
        return result


class AnalysisCache:
    """Keeps each finished benchmark's analysis until its jobs get a new event, or the hardware changes."""

    def __init__(self, shared_cache: "AnalysisCache | None" = None) -> None:
        """Reuse finished analyses from `shared_cache`."""
        self._caches = (self, shared_cache) if shared_cache else (self,)
        self._hardware = Hardware()
        self._finished: dict[str, tuple[BenchmarkJobs, int, BenchmarkAnalysis]] = {}

    def analyses(self, state: State, *, live: bool) -> dict[str, BenchmarkAnalysis]:
        """Only benchmarks with a job appear."""
        if not state.bench_jobs:
            return {}
        hardware = Hardware.of(state)
        self._hardware = next((cache._hardware for cache in self._caches if cache._hardware == hardware), hardware)
        every = (self._analysis(bench, state, live=live) for bench in sorted(state.bench_jobs))
        return {analysis.bench: analysis for analysis in every if analysis.jobs}

    def _analysis(self, bench: str, state: State, *, live: bool) -> BenchmarkAnalysis:
        bench_jobs = state.bench_jobs[bench]
        for cache in self._caches:
            if bench in cache._finished:
                jobs, events, analysis = cache._finished[bench]
                if jobs is bench_jobs and events == bench_jobs.events and analysis.hardware is self._hardware:
                    return analysis
        entry = state.benchmarks.get(bench)
        last, superseded = job_results_of(bench_jobs, live=live)
        analysis = BenchmarkAnalysis(bench, entry.definition if entry else None, last, superseded, self._hardware)
        if all(node_job.end for job in last for node_job in job.node_jobs):
            self._finished[bench] = bench_jobs, bench_jobs.events, analysis
        return analysis
