"""A report's tables as plain cells, for any format to lay out."""

from dataclasses import dataclass

from workbench.analysis.results import Report
from workbench.analysis.sweeps import collective_sweeps, ticks_sweeps
from workbench.reports import units
from workbench.reports.phrases import MARKS

_WORST_NODES = 16


@dataclass(frozen=True)
class Table:
    """The first `labels` columns are text, and the rest are numbers."""

    title: str
    headings: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    labels: int = 1

    def trimmed(self) -> "Table":
        """Without the columns that say nothing."""
        kept = [
            index
            for index in range(len(self.headings))
            if index < self.labels or any(row[index] != units.UNKNOWN for row in self.rows)
        ]
        rows = tuple(tuple(row[index] for index in kept) for row in self.rows)
        return Table(self.title, tuple(self.headings[index] for index in kept), rows, self.labels)


def report_tables(report: Report) -> list[Table]:
    tables = (_benchmarks(report), _resources(report), _nodes(report), _ticks(report), _collectives(report))
    return [table.trimmed() for table in tables if table.rows]


def _benchmarks(report: Report) -> Table:
    return Table(
        "Benchmarks",
        ("benchmark", "status", "n", "fail", "rate", "unit", "std", "score", "weight", "share"),
        tuple(
            (
                name,
                f"{MARKS[result.status]} {result.status}",
                str(result.n),
                str(result.fail) if result.fail else units.UNKNOWN,
                units.number(result.perf),
                result.unit or units.UNKNOWN,
                units.fraction(result.std),
                units.number(result.score),
                f"{result.weight:g}",
                units.fraction(result.share),
            )
            for name, result in report.benchmarks.items()
        ),
        labels=2,
    )


def _resources(report: Report) -> Table:
    return Table(
        "GPU memory and energy",
        ("benchmark", "peak memory", "energy", "items/J"),
        tuple(
            (
                name,
                units.whole(result.peak_memory_mib, " MiB"),
                units.energy(result.energy_j),
                units.number(result.items_per_j),
            )
            for name, result in report.benchmarks.items()
            if result.peak_memory_mib is not None or result.energy_j is not None
        ),
    )


def _nodes(report: Report) -> Table:
    scored = sorted((node.score, name, node.complete) for name, node in report.nodes.items() if node.score is not None)
    return Table(
        f"Nodes, the worst {_WORST_NODES} of {len(scored)}" if len(scored) > _WORST_NODES else "Nodes, worst first",
        ("node", "Score", "of the median", "complete"),
        tuple(
            (name, units.number(score), units.fraction(score / report.score.value), "yes" if complete else "no")
            for score, name, complete in scored[:_WORST_NODES]
            if len(scored) > 1 and report.score and report.score.value
        ),
    )


def _ticks(report: Report) -> Table:
    return Table(
        "Ticks",
        ("benchmark", "mode", "B", "ticks/s", "slowest device", "bytes/s", "peak memory"),
        tuple(
            (
                sweep.bench,
                sweep.mode,
                f"{point.batch:,}",
                units.number(point.ticks_per_s),
                units.number(point.slowest_ticks_per_s if point.devices > 1 else None),
                units.number(point.bytes_per_s),
                units.whole(point.peak_mb, " MiB"),
            )
            for sweep in ticks_sweeps(report.ticks)
            for point in sweep.points
        ),
        labels=2,
    )


def _collectives(report: Report) -> Table:
    return Table(
        "Collectives",
        ("benchmark", "op", "backend", "ranks", "latency", "peak busbw", "at", "worst", "wrong"),
        tuple(
            (
                sweep.bench,
                sweep.op,
                sweep.backend or units.UNKNOWN,
                units.whole(sweep.ranks),
                units.microseconds(min(point.time_us for point in sweep.points)),
                f"{units.number(peak.busbw_gb_s)} GB/s",
                units.size(peak.bytes),
                units.number(peak.worst_busbw_gb_s if peak.worst_busbw_gb_s != peak.busbw_gb_s else None),
                units.whole(sweep.wrong),
            )
            for sweep in collective_sweeps(report.collectives)
            if (peak := sweep.peak)
        ),
        labels=3,
    )
