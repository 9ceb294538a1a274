"""The suite, a row for each benchmark."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from workbench.analysis.results import BenchmarkResult
from workbench.reports import phrases, tables, units
from workbench.tui.frame import Frame, Seek
from workbench.tui.glyphs import meter, safe_text
from workbench.tui.widgets.table import Column, Table

Row = tuple[str, BenchmarkResult]
_SCORE_COLUMNS = (
    Column("score", "score", 9, right=True, rank=3),
    Column("weight", "weight", 6, right=True, rank=1),
    Column("share", "share", 6, right=True, rank=2),
    Column("share meter", "", 8, rank=5, grow=1, most=30),
)


class Benchmarks(Table[Row]):
    _moved_by_user = False

    def items(self, frame: Frame) -> Sequence[Row]:
        self.title("Suite")
        rows = [
            (name, result) for name, result in frame.report.benchmarks.items() if frame.matches(name, result.status)
        ]
        if not self.can_focus:
            self.cursor = next((i for i, (_, result) in enumerate(rows) if result.status == "running"), self.cursor)
        elif not self._moved_by_user:  # The cursor follows the latest rates until the user moves it.
            self.cursor = max((i for i, (_, result) in enumerate(rows) if result.perf or result.fail), default=0)
        return rows

    def empty(self, frame: Frame) -> str:
        return frame.hint("benchmarks")

    def columns(self, frame: Frame, items: Sequence[Row]) -> Sequence[Column]:
        longest = max(9, *(cell_len(name) for name, _ in items))
        results = [result for _, result in items]
        energy = [
            Column("memory", "peak memory", 11, right=True, rank=6),
            Column("energy", "energy", 8, right=True, rank=7),
            Column("efficiency", "items/J", 8, right=True, rank=7),
        ]
        return [
            Column("name", "benchmark", min(longest, 16), grow=2, most=min(longest, 40)),
            Column("status", "status", 11),
            Column("rate", "rate", 9, right=True),
            Column("unit", "", 7, rank=4),
            Column("std", "std", 6, right=True, rank=1),
            *([Column("base", "of base", 7, right=True)] if frame.results.overlay else ()),
            Column("n", "ok", 9, right=True, rank=5),
            *(energy if any(result.energy_j or result.peak_memory_mib for result in results) else ()),
            *(_SCORE_COLUMNS if frame.report.score else ()),
        ]

    def cells(self, frame: Frame, item: Row, widths: dict[str, int]) -> dict[str, Text | str]:
        (name, result), palette = item, frame.palette
        base = frame.results.overlay.rates.get(name) if frame.results.overlay else None
        shared = tables.benchmark_cells(name, result, scored=frame.report.score is not None)
        cells = dict(zip(tables.BENCHMARK_HEADINGS, shared, strict=True))
        return {
            **cells,
            "base": units.fraction(result.perf / base if result.perf and base else None),
            "name": safe_text(name, palette.muted if result.status == "pending" else "bold"),
            "status": Text(cells["status"], palette.status(phrases.status(result)[1])),
            "rate": Text(cells["rate"], palette.accent if result.perf else ""),
            "unit": safe_text(result.unit or "", palette.muted),
            "n": f"{result.n - result.fail}/{result.n}" if result.n and result.status != "running" else units.UNKNOWN,
            "memory": units.format_int(result.peak_memory_mib, " MiB"),
            "energy": units.energy(result.energy_j),
            "efficiency": units.number(result.items_per_j),
            "share meter": meter(result.share, widths.get("share meter", 0), palette.secondary, palette)
            if result.weight
            else "",
        }

    def moved(self, item: Row) -> None:
        self._moved_by_user = True

    def chosen(self, item: Row) -> None:
        spans = self._frame.results.spans if self._frame else ()
        if span := next((span for span in spans if span.bench == item[0]), None):
            self.post_message(Seek(span.start))
