"""Findings that make results unreliable: other load, noise, and software that differs between nodes."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.context import FindingContext, place_of
from workbench.analysis.inventory_diff import SOFTWARE, differences, nccl_differences
from workbench.analysis.jobs import JobResult
from workbench.analysis.measurements import Measurement, measurements_of
from workbench.analysis.node_names import join_truncated
from workbench.analysis.results import Finding
from workbench.analysis.stats.drops import drop_in

_OBSERVATIONS = 5
_WIDE = 0.2


def foreign_load(context: FindingContext) -> Iterator[Finding]:
    for record in context.gpus():
        if process := record.health.intruder:
            message = (
                f"{process.name or 'Another process'}, which is not ours, was on {record.name} during {process.shared}."
            )
            remedy = "Stop it and run again: that GPU's figures may be too low."
            yield Finding(
                "foreign_load",
                "warning",
                message,
                remedy,
                process.first,
                process.last,
                record.node,
                record.gpu,
                process.shared,
                action="retest",
            )


def noise(context: FindingContext) -> list[Finding]:
    return context.from_each(_noise)


def _noise(analysis: BenchmarkAnalysis, context: FindingContext) -> list[Finding]:
    spreads = [(spread, job) for job in analysis.jobs if job.counts and (spread := _spread(job)) is not None]
    wide = [(spread, job) for spread, job in spreads if spread >= _WIDE]
    if wide:  # A device's own drop is a finding about that device.
        dropped = {job.job for each in analysis.derived(measurements_of) if drop_in(each) for job in each.jobs}
        wide = [(spread, job) for spread, job in wide if job.job not in dropped]
    if not wide:
        return []
    spread, jobs = statistics.median(spread for spread, _ in wide), [job for _, job in wide]
    where = "in the table" if jobs[0].leader.summary else f"within a job ({len(wide)} of {len(spreads)})"
    message = f"The rates of {analysis.bench} scatter by {spread:.0%} {where}."
    remedy = "Its mean is uncertain. Look for other load on the host, and take more samples with --repeat."
    return [Finding("noisy", "info", message, remedy, *context.span(jobs), *place_of(jobs), analysis.bench)]


def _spread(job: JobResult) -> float | None:
    if table := job.leader.summary:
        return table.std
    own = job.leader.rates.summary()
    return own.std / own.mean if own and own.mean and job.leader.rates.count >= _OBSERVATIONS else None


def mismatches(context: FindingContext) -> Iterator[Finding]:
    span = context.state.start, context.state.time
    software = {field: holders for field, holders in differences(context.inventories).items() if field in SOFTWARE}
    for field, holders in (software | nccl_differences(context.inventories)).items():
        (usual, most), *others = holders.items()
        for value, nodes in others:
            message = f"{join_truncated(nodes)}: {field} is {value}, against {usual} on {join_truncated(most)}."
            remedy = "Make it the same on every node: software alone can change a rate by tens of percent."
            yield Finding(
                "mismatch", "warning", message, remedy, *span, nodes[0], others=tuple(nodes[1:]), action="fix"
            )
    yield from context.from_each(_other_units)


def _other_units(analysis: BenchmarkAnalysis, context: FindingContext) -> list[Finding]:
    """A node whose result is in another unit than its peers' was not compared with them."""
    odd: dict[str, tuple[str, JobResult]] = {}
    for job in analysis.jobs:
        if job.other_unit and job.leader.rate:
            usual = next(each.leader.rate.unit for each in analysis.jobs if each.leader.rate and not each.other_unit)
            odd[job.nodes[0]] = f"{analysis.bench} in {job.leader.rate.unit}, where its peers report {usual}", job
    by_metric: dict[str, list[Measurement]] = defaultdict(list)
    for each in analysis.derived(measurements_of):
        if each.kind == "metric":
            by_metric[each.metric].append(each)
    for same in by_metric.values():
        [(usual_kind, _)] = Counter((each.unit, each.higher_is_better) for each in same).most_common(1)
        for each in same:
            if (each.unit, each.higher_is_better) != usual_kind:
                odd[each.node] = f"{each.title} with another unit or direction than its peers", each.jobs[0]
    remedy = "That result is not compared with theirs. Run the same script with the same options on every node."
    return [
        Finding(
            "mismatch",
            "warning",
            f"{node} reported {what}.",
            remedy,
            *context.span([job]),
            node,
            bench=analysis.bench,
            action="fix",
        )
        for node, (what, job) in odd.items()
    ]
