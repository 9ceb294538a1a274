"""Collectives against message size."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal

from workbench.analysis.pairs import PairMatrix
from workbench.analysis.sweeps import CollectivePoint, CollectiveSweep
from workbench.reports import tables, units
from workbench.reports.plots import TIMES, Plot
from workbench.reports.scales import Axis
from workbench.tui.frame import Frame
from workbench.tui.views import plots
from workbench.tui.views.base import View
from workbench.tui.widgets.chart import Chart
from workbench.tui.widgets.explanation import Explanation
from workbench.tui.widgets.matrix import Matrix
from workbench.tui.widgets.report_table import ReportRows, Shape
from workbench.tui.widgets.table import Column, Table


class Sweeps(ReportRows[CollectiveSweep]):
    SHAPE = Shape(
        tables.COLLECTIVE_HEADINGS, 3, {"wrong": 1, "worst": 2, "at": 3, "backend": 3, "latency": 4}, "peak busbw"
    )

    def items(self, frame: Frame) -> Sequence[CollectiveSweep]:
        self.title("Sweeps")
        return plots.collective_sweeps(frame)

    def empty(self, frame: Frame) -> str:
        return frame.hint("collectives")

    def row(self, item: CollectiveSweep) -> Sequence[str]:
        return tables.collective_cells(item, self._items)


class Sizes(Table[CollectivePoint]):
    def items(self, frame: Frame) -> Sequence[CollectivePoint]:
        sweep = self.screen.query_one(Sweeps).current
        self.title(f"{sweep.bench} {sweep.op}, median over groups of nodes" if sweep else "")
        return sweep.points if sweep else ()

    def columns(self, frame: Frame, items: Sequence[CollectivePoint]) -> Sequence[Column]:
        headings = ("size", "time", "p99", "algbw GB/s", "busbw GB/s", "worst group", "wrong")
        return [Column(each, each, 11, right=True, rank=max(0, index - 4)) for index, each in enumerate(headings)]

    def cells(self, frame: Frame, item: CollectivePoint, widths: dict[str, int]) -> dict[str, Text | str]:
        return {
            "size": units.size(item.bytes),
            "time": units.microseconds(item.time_us),
            "p99": units.microseconds(item.p99_us),
            "algbw GB/s": units.number(item.algbw_gb_s),
            "busbw GB/s": Text(units.number(item.busbw_gb_s), frame.palette.accent),
            "worst group": units.number(item.worst_busbw_gb_s),
            "wrong": units.format_int(item.wrong),
        }


class CollectiveSweeps(View):
    KEYS: ClassVar[dict[str, str]] = {"↑ ↓": "pick a sweep", "Tab": "scroll its sizes"}
    TERMS = ("busbw", "algbw")

    def compose(self) -> ComposeResult:
        yield Sweeps()
        with Horizontal():
            yield Chart(partial(self._plot, "busbw, GB/s", "busbw_gb_s", Axis()))
            yield Chart(partial(self._plot, "Time", "time_us", TIMES))
            yield Matrix(self._matrix)
        yield Sizes()
        yield Explanation(lambda _: self.TERMS)

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        sweeps = plots.collective_sweeps(frame)
        self.query_one(Explanation).fit(frame, width, 2 if height >= 30 else 1)
        self.query_one(Sweeps).styles.height = min(len(sweeps) + 3, max(5, height // 4)) if sweeps else "1fr"
        self.query_one(Horizontal).display = bool(sweeps)
        paired = self.query_one(Matrix).display = self._matrix(frame) is not None
        for index, chart in enumerate(self.query(Chart)):
            chart.display = not paired or (index == 0 and width >= 130)
        sizes = self.query_one(Sizes)
        sizes.display = bool(sweeps) and height >= 30
        sizes.styles.height = min(max((len(sweep.points) for sweep in sweeps), default=0) + 3, height // 3)

    def _matrix(self, frame: Frame) -> PairMatrix | None:
        chosen = self.query_one(Sweeps).current
        return next((m for m in frame.results.pairs if chosen and (m.bench, m.op) == (chosen.bench, chosen.op)), None)

    def _plot(self, title: str, field: str, axis: Axis, frame: Frame) -> Plot:
        return plots.collectives(title, field, axis, self.query_one(Sweeps).current, frame)
