"""The report's row for each measurement, with its norm."""

from functools import cache

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.peer_groups import FastDevices, peer_groups, share_of_norm
from workbench.analysis.results import MetricResult
from workbench.catalog.reference import ReferenceFigure


def metric_rows(analysis: BenchmarkAnalysis, fast: FastDevices) -> list[MetricResult]:
    """Rates are listed with their benchmark."""
    labels_of = cache(dict[str, str])  # shared, since a large fleet has many rows with the same labels
    return [
        MetricResult(
            node=each.node,
            gpu=each.gpu,
            bench=each.bench,
            metric=each.metric,
            labels=labels_of(each.labels),
            value=each.value,
            unit=each.unit,
            higher_is_better=each.higher_is_better,
            reference=reference.value if reference else None,
            std=each.std,
            observations=each.observations,
            others=each.nodes[1:],
            source=each.kind,
            norm=expected.value if expected else None,
            norm_source=expected.source if expected else None,
            share=share_of_norm(each, expected),
            reference_source=_source(reference) if reference else None,
        )
        for group in analysis.derived(peer_groups, fast)
        if group.example.kind != "rate"
        for each, reference, expected in group.rows()
        if each.headline
    ]


@cache
def _source(reference: ReferenceFigure) -> str:
    return reference.source if reference.confirmed else f"{reference.source}, not confirmed by workbench's own test"
