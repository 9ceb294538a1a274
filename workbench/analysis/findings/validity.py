"""Reasons to doubt the figures themselves."""

import statistics
from collections.abc import Iterator

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.findings.context import FindingContext, place_of
from workbench.analysis.inventory_diff import SOFTWARE, differences
from workbench.analysis.node_names import join_truncated
from workbench.analysis.results import Finding

_OBSERVATIONS = 5
_WIDE = 0.2


def foreign_load(context: FindingContext) -> Iterator[Finding]:
    for case in context.cases():
        if visitor := case.symptoms.intruder:
            message = (
                f"{visitor.name or 'Another process'}, which is not ours, was on {case.name} during {visitor.shared}."
            )
            remedy = "Stop it and run again: that GPU's figures may be too low."
            yield Finding(
                "foreign_load",
                "warning",
                message,
                remedy,
                visitor.first,
                visitor.last,
                case.node,
                case.gpu,
                visitor.shared,
            )


def noise(context: FindingContext) -> list[Finding]:
    return context.from_each(_noise)


def _noise(analysis: BenchmarkAnalysis, context: FindingContext) -> list[Finding]:
    spreads = [
        (own.std / own.mean, job)
        for job in analysis.jobs
        if job.counts and job.leader.rates.count >= _OBSERVATIONS and (own := job.leader.rates.summary()) and own.mean
    ]
    wide = [(spread, job) for spread, job in spreads if spread >= _WIDE]
    if not wide:
        return []
    spread, jobs = statistics.median(spread for spread, _ in wide), [job for _, job in wide]
    message = f"The rates of {analysis.bench} scatter by {spread:.0%} within a job ({len(wide)} of {len(spreads)})."
    remedy = "Its mean is uncertain. Look for other load on the host, and take more samples with --repeat."
    return [Finding("noisy", "warning", message, remedy, *context.span(jobs), *place_of(jobs), analysis.bench)]


def mismatches(context: FindingContext) -> Iterator[Finding]:
    state = context.state
    for field, holders in differences(context.inventories).items():
        if field in SOFTWARE:
            (usual, most), *others = holders.items()
            for value, nodes in others:
                message = f"{join_truncated(nodes)}: {field} is {value}, against {usual} on {join_truncated(most)}."
                remedy = "Install the same on every node: software alone can change a rate by tens of percent."
                yield Finding(
                    "mismatch", "warning", message, remedy, state.start, state.time, nodes[0], others=tuple(nodes[1:])
                )
