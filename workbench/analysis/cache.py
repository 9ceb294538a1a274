"""Each benchmark's jobs, with what has been worked out from them.

A large fleet's run has a hundred thousand jobs, and nearly all belong to benchmarks that are over. Those are worked
through once, and not for every frame.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from workbench.analysis.jobs import JobResult, outcomes_of
from workbench.state.fold import State
from workbench.state.jobs import BenchmarkJobs

Derived = TypeVar("Derived")


class BenchmarkAnalysis:
    def __init__(self, bench: str, jobs: Sequence[JobResult]) -> None:
        self.bench = bench
        self.jobs = jobs
        self._derived: dict[object, Any] = {}

    def derived(self, work: Callable[..., Derived], *context: object) -> Derived:
        """`work(self, *context)`, done once. It may depend on these jobs and on the hardware, and on nothing else."""
        if work not in self._derived:
            self._derived[work] = work(self, *context)
        result: Derived = self._derived[work]
        return result


class AnalysisCache:
    """Keeps each finished benchmark's account for as long as its ledger is the same."""

    def __init__(self, neighbour: "AnalysisCache | None" = None) -> None:
        """The `neighbour` may have been shown some of the same ledgers."""
        self._neighbour = neighbour
        self._closed: dict[str, tuple[BenchmarkJobs, object, BenchmarkAnalysis]] = {}

    def accounts(self, state: State, *, live: bool) -> dict[str, BenchmarkAnalysis]:
        """Only benchmarks with a job appear."""
        every = (self._account(bench, state, live=live) for bench in sorted(state.ledgers))
        return {account.bench: account for account in every if account.jobs}

    def _account(self, bench: str, state: State, *, live: bool) -> BenchmarkAnalysis:
        ledger = state.ledgers[bench]
        edition = ledger.events, state.hardware_events
        for books in filter(None, (self, self._neighbour)):
            if (closed := books._closed.get(bench)) and closed[0] is ledger and closed[1] == edition:
                return closed[2]
        account = BenchmarkAnalysis(bench, outcomes_of(ledger, live=live))
        if all(part.end for job in account.jobs for part in job.parts):
            self._closed[bench] = ledger, edition, account
        return account
