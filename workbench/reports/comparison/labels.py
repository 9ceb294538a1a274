"""What a comparison's rows are called: in words where the workload has them, and by name otherwise."""

from workbench.analysis.compare.comparison import Comparison
from workbench.analysis.compare.measurement_ratios import MetricRatio


def benchmark_label(comparison: Comparison, bench: str) -> str:
    title = comparison.titles.get(bench)
    return f"{title.work} ({title.detail})" if title else bench


def rate_label(comparison: Comparison, bench: str) -> str:
    title = comparison.titles.get(bench)
    return benchmark_label(comparison, bench) + (f", {title.unit}" if title and title.unit else "")


def metric_label(comparison: Comparison, row: MetricRatio) -> str:
    """Such as "Generation, batch 1: time to first token (llama-3.1-8b), ms"."""
    title = comparison.titles.get(row.bench)
    if title is None or row.metric not in title.metrics:
        return row.quantity
    # Runs that did other work have a row each, which the labels that differ tell apart.
    rows = (each for pair in comparison.pairs for each in pair.metrics)
    variants = [each.labels for each in rows if (each.bench, each.metric) == (row.bench, row.metric)]
    own = [value for label, value in row.labels.items() if any(each.get(label) != value for each in variants)]
    detail = ", ".join([row.bench, *own]) if len({str(each) for each in variants}) > 1 else title.detail
    return f"{title.work}: {title.metrics[row.metric]} ({detail}), {row.unit}"
