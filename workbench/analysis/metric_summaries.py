"""Each metric over the whole fleet, for a default table and chart."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from workbench.analysis.results import MetricResult
from workbench.protocol.labels import metric_key


@dataclass(frozen=True)
class MetricSummary:
    bench: str
    key: str  # the metric with its labels
    rows: tuple[MetricResult, ...]  # the worst first
    median: float
    reference: float | None  # the median of the rows' own
    norm: float | None  # likewise

    @property
    def worst(self) -> MetricResult:
        return self.rows[0]


def metric_summaries(rows: Iterable[MetricResult]) -> list[MetricSummary]:
    grouped: dict[tuple[object, ...], list[MetricResult]] = defaultdict(list)
    for row in rows:
        grouped[row.bench, row.metric, row.unit, row.higher_is_better, *row.labels.items()].append(row)
    return [
        MetricSummary(
            same[0].bench,
            metric_key(same[0].metric, same[0].labels),
            tuple(sorted(same, key=lambda row: row.value, reverse=not same[0].higher_is_better)),
            statistics.median(row.value for row in same),
            statistics.median(known) if (known := [row.reference for row in same if row.reference]) else None,
            statistics.median(known) if (known := [row.norm for row in same if row.norm]) else None,
        )
        for same in grouped.values()
    ]
