"""Every device's result as a dot on one scale, with the outliers named."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.analysis.metric_summaries import metric_summaries
from workbench.analysis.results import Report
from workbench.analysis.verdicts.causes import SYMPTOMS
from workbench.reports import units

LOWEST, HIGHEST = 0.2, 1.2  # the scale, in shares of the norm
_MOST_DOTS = 120
_MOST_NAMED = 6
_MOST_STRIPS = 60
_OUTLYING = 0.9


class Dot(NamedTuple):
    share: float
    place: str
    value: float
    outlying: bool

    @property
    def percent_across(self) -> float:
        return percent_across(self.share)


class Strip(NamedTuple):
    title: str
    norm: str  # what 100% is
    has_reference: bool
    dots: list[Dot]  # the worst last, so that they are drawn on top
    outliers: str


def percent_across(share: float) -> float:
    return round(100 * (min(HIGHEST, max(LOWEST, share)) - LOWEST) / (HIGHEST - LOWEST), 1)


def strips(report: Report) -> list[Strip]:
    return list(_strips(report))[:_MOST_STRIPS]


def _strips(report: Report) -> Iterator[Strip]:
    named = {(each.bench, each.node, each.gpu) for each in report.findings if each.code in SYMPTOMS}

    def dot(bench: str, node: str, gpu: int | None, value: float, share: float) -> Dot:
        found = share < 0.98 and not named.isdisjoint({(bench, node, gpu), (bench, node, None)})
        return Dot(share, node if gpu is None else f"{node}:{gpu}", value, found or share < _OUTLYING)

    for summary in metric_summaries(report.metrics):
        dots = [
            dot(row.bench, "+".join((row.node, *row.others[:1])), row.gpu, row.value, row.share)
            for row in summary.rows
            if row.share is not None
        ]
        if summary.norm and dots:
            labels = [value for name, value in summary.worst.labels.items() if name not in ("backend", "bytes")]
            title = " ".join((f"{summary.bench}:", summary.worst.metric, *labels))
            by_reference = summary.worst.norm_source in ("site", "catalogue")
            yield _strip(title, summary.norm, summary.worst.unit, dots, by_reference=by_reference)
    for name, result in report.benchmarks.items():
        judged = [each for each in result.devices if each.norm]
        if dots := [dot(name, each.node, each.gpu, each.perf, each.share or 0.0) for each in judged]:
            yield _strip(name, judged[0].norm, result.unit, dots, by_reference=False)


def _strip(title: str, norm: float | None, unit: str | None, dots: Sequence[Dot], *, by_reference: bool) -> Strip:
    ranked = sorted(dots)
    outliers = [f"{dot.place} {dot.share:.0%}" for dot in ranked if dot.outlying]
    more = f" and {len(outliers) - _MOST_NAMED:,} more" if len(outliers) > _MOST_NAMED else ""
    # Of many, the worst and an even sample of the rest.
    step = max(1, len(ranked) // _MOST_DOTS)
    shown = ranked[:_MOST_DOTS] + ranked[_MOST_DOTS::step]
    words = f"{'reference' if by_reference else 'peers'} {units.number(norm)} {unit or ''}".strip()
    return Strip(title, words, by_reference, shown[::-1], ", ".join(outliers[:_MOST_NAMED]) + more)
