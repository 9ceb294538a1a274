"""Reasons to doubt the figures themselves."""

import statistics
from collections.abc import Iterator

from workbench.analysis.differences import SOFTWARE, differences
from workbench.analysis.findings.evidence import Evidence
from workbench.analysis.names import some
from workbench.analysis.results import Finding

_OBSERVATIONS = 5
_WIDE = 0.2


def foreign_load(evidence: Evidence) -> Iterator[Finding]:
    for case in evidence.cases():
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


def noise(evidence: Evidence) -> Iterator[Finding]:
    for bench, jobs in evidence.jobs.items():
        spreads = [
            (own.std / own.mean, job)
            for job in jobs
            if job.counts
            and job.leader.rates.count >= _OBSERVATIONS
            and (own := job.leader.rates.summary())
            and own.mean
        ]
        if wide := [(spread, job) for spread, job in spreads if spread >= _WIDE]:
            nodes = list(dict.fromkeys(job.nodes[0] for _, job in wide))
            spread = statistics.median(spread for spread, _ in wide)
            message = f"The rates of {bench} scatter by {spread:.0%} within a job ({len(wide)} of {len(spreads)})."
            remedy = "Its mean is uncertain. Look for other load on the host, and take more samples with --repeat."
            place = nodes[0] if len(nodes) == 1 else None, wide[0][1].gpu if len(wide) == 1 else None
            yield Finding("noisy", "warning", message, remedy, *evidence.span(job for _, job in wide), *place, bench)


def mismatches(evidence: Evidence) -> Iterator[Finding]:
    state = evidence.state
    for field, holders in differences(evidence.inventories).items():
        if field in SOFTWARE:
            (usual, most), *others = holders.items()
            for value, nodes in others:
                message = f"{some(nodes)}: {field} is {value}, against {usual} on {some(most)}."
                remedy = "Install the same on every node: software alone can change a rate by tens of percent."
                yield Finding(
                    "mismatch", "warning", message, remedy, state.start, state.time, nodes[0], others=tuple(nodes[1:])
                )
