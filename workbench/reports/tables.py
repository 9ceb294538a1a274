"""A report's tables as plain cells, for any format to lay out."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.analysis.metric_summaries import MetricSummary, metric_summaries
from workbench.analysis.node_names import join_truncated
from workbench.analysis.pairs import PairMatrix, is_slow, pair_matrices
from workbench.analysis.results import BenchmarkResult, Report, ScalingResult
from workbench.analysis.sweeps import (
    CollectiveSweep,
    MimicPoint,
    MimicSweep,
    TicksPoint,
    TicksSweep,
    collective_sweeps,
    mimic_sweeps,
    ticks_sweeps,
)
from workbench.reports import outside_jobs, phrases, units

MIMIC_HEADINGS = (
    *("model", "dataset", "nodes", "link", "mimic", "framework", "overhead", "scaling"),
    *("size", "reduced", "missed", "scaled", "runs"),
)
BENCHMARK_HEADINGS = ("benchmark", "status", "n", "fail", "rate", "unit", "std", "score", "weight", "share")
TICKS_HEADINGS = ("benchmark", "mode", "B", "ticks/s", "slowest device", "bytes/s", "peak memory", "compiling", "")
COLLECTIVE_HEADINGS = ("benchmark", "operation", "backend", "ranks", "latency", "peak busbw", "at", "worst", "wrong")
METRIC_HEADINGS = ("benchmark", "metric", "unit", "better", "median", "worst", "on", "reference", "of it")
SCALING_HEADINGS = ("benchmark", "against", "devices", "efficiency")
_WORST_NODES = 16
_LISTED_JOBS = 20
_MATRIX_NODES = 12
_LATENCY_BYTES = 64 << 10


@dataclass(frozen=True)
class ReportTable:
    """The first `labels` columns are text, and the rest are numbers."""

    title: str
    headings: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    labels: int = 1

    def trimmed(self) -> "ReportTable":
        """The table without its empty columns."""
        kept = [
            index
            for index in range(len(self.headings))
            if index < self.labels or any(row[index] != units.UNKNOWN for row in self.rows)
        ]
        rows = tuple(tuple(row[index] for index in kept) for row in self.rows)
        return ReportTable(self.title, tuple(self.headings[index] for index in kept), rows, self.labels)


def report_tables(report: Report) -> list[ReportTable]:
    tables = (
        *(
            _benchmarks(report),
            _metrics(report),
            _scaling(report),
            _resources(report),
            _nodes(report),
            _ticks(report),
            _collectives(report),
        ),
        *map(_pairs, pair_matrices(report)),
        _mimic(report),
        _outside_jobs(report),
    )
    return [table.trimmed() for table in tables if table.rows]


def _benchmarks(report: Report) -> ReportTable:
    # Those that were skipped and have no weight are only listed with their reason.
    listed = {name: each for name, each in report.benchmarks.items() if each.status != "skipped" or each.weight}
    rows = tuple(benchmark_cells(name, result, scored=report.score is not None) for name, result in listed.items())
    return ReportTable("Benchmarks", BENCHMARK_HEADINGS, rows, labels=2)


def benchmark_cells(name: str, result: BenchmarkResult, *, scored: bool) -> tuple[str, ...]:
    return (
        name,
        phrases.status(result)[0],
        str(result.n),
        str(result.fail) if result.fail else units.UNKNOWN,
        units.number(result.perf),
        result.unit or units.UNKNOWN,
        units.fraction(result.std),
        units.number(result.score if scored else None),
        f"{result.weight:g}" if scored else units.UNKNOWN,
        units.fraction(result.share),
    )


def _metrics(report: Report) -> ReportTable:
    """Sweeps have tables of their own, and appear here only to be held against a reference."""
    summaries = [each for each in metric_summaries(report.metrics) if each.worst.source == "metric" or each.reference]
    return ReportTable("Metrics", METRIC_HEADINGS, tuple(map(metric_cells, summaries)), labels=4)


def metric_cells(summary: MetricSummary) -> tuple[str, ...]:
    worst, several = summary.worst, len(summary.rows) > 1
    labels = (
        f"{name}={value}" if value.isdigit() else value
        for name, value in worst.labels.items()
        if worst.source == "metric" or name == "op"
    )
    return (
        summary.bench,
        " ".join((worst.metric, *labels)),
        worst.unit or units.UNKNOWN,
        "higher" if worst.higher_is_better else "lower",
        units.number(summary.median),
        units.number(worst.value if several else None),
        worst.node + ("" if worst.gpu is None else f":{worst.gpu}") if several else units.UNKNOWN,
        units.number(summary.reference),
        units.fraction(summary.median / summary.reference if summary.reference else None),
    )


def _scaling(report: Report) -> ReportTable:
    return ReportTable("Scaling", SCALING_HEADINGS, tuple(map(scaling_cells, report.scaling)), labels=2)


def scaling_cells(row: ScalingResult) -> tuple[str, ...]:
    return row.bench, row.base, f"{row.base_ngpu:,} to {row.ngpu:,}", units.fraction(row.efficiency)


def _resources(report: Report) -> ReportTable:
    """Of work that has a rate. A hardware test uses what it is told to, and an acceptance run is not about cost."""
    measured = {
        name: result
        for name, result in report.benchmarks.items()
        if result.perf and report.purpose != "accept" and (result.peak_memory_mib or result.energy_j)
    }
    has_gaps = any(result.samples_missing_on for result in measured.values())
    headings = ["benchmark", "peak memory", "energy", "items/J"]
    rows = [
        [
            name,
            units.format_int(result.peak_memory_mib, " MiB"),
            units.energy(result.energy_j),
            units.number(result.items_per_j),
            *([join_truncated(result.samples_missing_on)] if has_gaps else []),
        ]
        for name, result in measured.items()
    ]
    if has_gaps:
        headings.append("uncertain, as samples are missing on")
    return ReportTable("GPU memory and energy", tuple(headings), tuple(map(tuple, rows)))


def _nodes(report: Report) -> ReportTable:
    scored = sorted((node.score, name, node.complete) for name, node in report.nodes.items() if node.score is not None)
    return ReportTable(
        f"Nodes, the worst {_WORST_NODES} of {len(scored)}" if len(scored) > _WORST_NODES else "Nodes, worst first",
        ("node", "Score", "of the median", "complete"),
        tuple(
            (name, units.number(score), units.fraction(score / report.score.value), "yes" if complete else "no")
            for score, name, complete in scored[:_WORST_NODES]
            if len(scored) > 1 and report.score and report.score.value
        ),
    )


def _ticks(report: Report) -> ReportTable:
    rows = tuple(ticks_cells(sweep, point) for sweep in ticks_sweeps(report.ticks) for point in sweep.points)
    return ReportTable("Ticks", TICKS_HEADINGS, rows, labels=2)


def ticks_cells(sweep: TicksSweep, point: TicksPoint) -> tuple[str, ...]:
    return (
        sweep.bench,
        sweep.mode,
        f"{point.batch:,}",
        units.number(point.ticks_per_s),
        units.number(point.slowest_ticks_per_s if point.devices > 1 else None),
        units.number(point.bytes_per_s),
        units.format_int(point.peak_mb, " MiB"),
        units.microseconds(point.compile_s and point.compile_s * 1e6),
        "◀ best" if point is sweep.best else "",
    )


def _collectives(report: Report) -> ReportTable:
    sweeps = collective_sweeps(report.collectives)
    return ReportTable("Collectives", COLLECTIVE_HEADINGS, tuple(collective_cells(each, sweeps) for each in sweeps), 3)


def collective_cells(sweep: CollectiveSweep, beside: Sequence[CollectiveSweep]) -> tuple[str, ...]:
    """Its type and its buffers are named only where they differ from those of a sweep `beside` it."""
    operation, peak, smallest = [sweep.op], sweep.peak, sweep.points[0]
    if any(other.dtype != sweep.dtype for other in beside):
        operation.append(str(sweep.dtype))
    if not sweep.in_place and any(other.in_place != sweep.in_place for other in beside):
        operation.append("out of place")
    return (
        sweep.bench,
        " ".join(operation),
        sweep.backend or units.UNKNOWN,
        units.format_int(sweep.ranks),
        units.microseconds(smallest.time_us if smallest.bytes <= _LATENCY_BYTES else None),
        f"{units.number(peak.busbw_gb_s)} GB/s",
        units.size(peak.bytes),
        units.number(peak.worst_busbw_gb_s if peak.worst_busbw_gb_s != peak.busbw_gb_s else None),
        f"✗ {sweep.wrong:,}" if sweep.wrong else units.format_int(sweep.wrong),
    )


def _pairs(matrix: PairMatrix) -> ReportTable:
    nodes = matrix.worst(_MATRIX_NODES)

    def cell(node: str, other: str) -> str:
        if matrix.has_failed(node, other):
            return "fail✗"
        pair = matrix.between(node, other)
        return "· " if pair is None else units.number(pair.value) + ("!" if is_slow(pair) else " ")

    part = f", the worst {len(nodes)} of {len(matrix.nodes)} nodes" if len(nodes) < len(matrix.nodes) else ""
    return ReportTable(
        f"{matrix.bench} {matrix.op}: busbw at the largest size in GB/s{part} (! is slow)",
        ("", *(f"{node} " for node in nodes)),
        tuple((node, *(cell(node, other) for other in nodes)) for node in nodes),
    )


def _mimic(report: Report) -> ReportTable:
    rows = tuple(mimic_cells(sweep, point) for sweep in mimic_sweeps(report.mimic) for point in sweep.points)
    return ReportTable("Mimic", MIMIC_HEADINGS, rows, labels=2)


def mimic_cells(sweep: MimicSweep, point: MimicPoint) -> tuple[str, ...]:
    return (
        sweep.model,
        sweep.dataset or units.UNKNOWN,
        units.format_int(sweep.node_count),
        units.gigabits(point.link_gbit) if point.link_gbit else "no limit",
        units.microseconds(point.mimic_us),
        units.microseconds(point.framework_us),
        units.fraction(point.overhead),
        units.number(point.scaling_factor),
        units.size(point.model_bytes),
        units.size(point.reduced_bytes),
        units.fraction(point.missed_fraction),
        units.microseconds(point.scaled_mimic_us),
        str(point.runs),
    )


def _outside_jobs(report: Report) -> ReportTable:
    """A report on one job describes it in words instead."""
    jobs = () if report.job_series else report.outside_jobs
    which = f"The first {_LISTED_JOBS} of {len(jobs):,} jobs" if len(jobs) > _LISTED_JOBS else "Jobs"
    rows = tuple(map(outside_jobs.job_cells, jobs[:_LISTED_JOBS]))
    title = f"{which}, by GPU-hours wasted (--job ID tells more)"
    return ReportTable(title, outside_jobs.HEADINGS, rows, outside_jobs.LABELS)


def inventory_table(report: Report) -> ReportTable:
    """Nodes that are alike share a row."""
    fields = ("gpu_count", "gpu_model", "cpu_model", "driver", "cuda", "nccl", "torch")
    alike: dict[tuple[str, ...], list[str]] = {}
    for name, node in report.nodes.items():
        if any(known := [getattr(node.inventory, field) for field in fields]):
            alike.setdefault(tuple(str(value or units.UNKNOWN) for value in known), []).append(name)
    headings = ("nodes", "GPUs", "model", "CPU", "driver", "CUDA", "NCCL", "torch")
    rows = tuple((join_truncated(names), *values) for values, names in alike.items())
    return ReportTable("Hardware and software", headings, rows, labels=len(headings))
