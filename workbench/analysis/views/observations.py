"""Rates and metrics over time, for charts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.measurements import measurements_of
from workbench.analysis.metric_rows import metric_rows
from workbench.analysis.metric_summaries import MetricSummary, metric_summaries
from workbench.analysis.peer_groups import FastDevices
from workbench.state.history import Series

Item = TypeVar("Item")
_CHARTED = 16
_WORST = 4


class PlaceSeries(NamedTuple):
    node: str
    gpu: int | None
    series: Series


@dataclass(frozen=True)
class ChartedMetric:
    summary: MetricSummary
    series: tuple[PlaceSeries, ...]


def rate_series(analysis: BenchmarkAnalysis) -> tuple[PlaceSeries, ...]:
    jobs = sorted((job for job in analysis.jobs if job.leader.rate), key=lambda job: job.leader.rates.inner_mean)
    return tuple(PlaceSeries(job.nodes[0], job.gpu, job.leader.trace.series()) for job in _sampled(jobs))


def charted_metrics(analysis: BenchmarkAnalysis, fast: FastDevices) -> list[ChartedMetric]:
    """Those of `metric` events. Sweeps have charts of their own."""
    measured = [each for each in analysis.derived(measurements_of) if each.kind == "metric"]
    if not measured:
        return []
    traces = {(each.node, each.gpu, each.metric, each.labels, each.unit): each.traces for each in measured}
    rows = (row for row in analysis.derived(metric_rows, fast) if row.source == "metric")
    return [
        ChartedMetric(
            summary,
            tuple(
                PlaceSeries(row.node, row.gpu, trace.series())
                for row in _sampled(summary.rows)
                for trace in traces.get((row.node, row.gpu, row.metric, tuple(row.labels.items()), row.unit), ())
            ),
        )
        for summary in metric_summaries(rows)
    ]


def _sampled(worst_first: Sequence[Item]) -> list[Item]:
    """Of many, the worst few and an even sample of the rest."""
    if len(worst_first) <= _CHARTED:
        return list(worst_first)
    rest, count = worst_first[_WORST:], _CHARTED - _WORST
    return [*worst_first[:_WORST], *(rest[(index + 1) * (len(rest) - 1) // count] for index in range(count))]
