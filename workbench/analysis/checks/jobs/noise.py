"""Benchmarks whose rates scatter so much that their mean is uncertain."""

import statistics
from collections.abc import Iterator

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.base import Fault
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.jobs import JobResult
from workbench.analysis.measurements import measurements_of
from workbench.analysis.stats.drops import drop_in

_OBSERVATIONS = 5
_WIDE = 0.2


def noisy(context: CheckContext) -> Iterator[Fault]:
    remedy = "Its mean is uncertain. Look for other load on the host, and take more samples with --repeat."
    return (context.remark("noisy", message, remedy, jobs) for message, jobs in context.from_each(_noise))


def _noise(analysis: BenchmarkAnalysis) -> list[tuple[str, list[JobResult]]]:
    spreads = [(spread, job) for job in analysis.jobs if job.counts and (spread := _spread(job)) is not None]
    wide = [(spread, job) for spread, job in spreads if spread >= _WIDE]
    if wide:  # A device's own drop is a finding about that device.
        dropped = {job.job for each in analysis.derived(measurements_of) if drop_in(each) for job in each.jobs}
        wide = [(spread, job) for spread, job in wide if job.job not in dropped]
    if not wide:
        return []
    spread, jobs = statistics.median(spread for spread, _ in wide), [job for _, job in wide]
    where = "in the table" if jobs[0].leader.summary else f"within a job ({len(wide)} of {len(spreads)})"
    return [(f"The rates of {analysis.bench} scatter by {spread:.0%} {where}.", jobs)]


def _spread(job: JobResult) -> float | None:
    if table := job.leader.summary:
        return table.std
    own = job.leader.rates.summary()
    return own.std / own.mean if own and own.mean and job.leader.rates.count >= _OBSERVATIONS else None
