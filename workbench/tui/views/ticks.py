"""Ticks/s, bytes/s and memory against batch size."""

from collections.abc import Sequence
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal

from workbench.analysis.sweeps import TicksPoint, TicksSweep
from workbench.reports import tables
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.views import plots
from workbench.tui.views.base import View
from workbench.tui.widgets.chart import Chart
from workbench.tui.widgets.explanation import Explanation
from workbench.tui.widgets.report_table import ReportRows, Shape
from workbench.tui.widgets.text_panel import TextPanel

Row = tuple[TicksSweep, TicksPoint]


class Points(ReportRows[Row]):
    SHAPE = Shape(tables.TICKS_HEADINGS, 2, {"peak memory": 1, "": 1, "slowest device": 2, "compiling": 3}, "ticks/s")

    def items(self, frame: Frame) -> Sequence[Row]:
        self.title("Sweep, median over devices")
        return [(sweep, point) for sweep in plots.ticks_sweeps(frame) for point in sweep.points]

    def empty(self, frame: Frame) -> str:
        return frame.hint("ticks sweep")

    def row(self, item: Row) -> Sequence[str]:
        return tables.ticks_cells(*item)


class TicksSweeps(View):
    TERMS = ("tick", "B")

    def compose(self) -> ComposeResult:
        with Horizontal():
            yield Chart(partial(plots.ticks, "Ticks/s", "ticks_per_s"))
            yield Chart(partial(plots.ticks, "Bytes/s", "bytes_per_s"))
            yield Chart(partial(plots.ticks, "Peak MiB", "peak_mb"), id="memory")
        yield Points()
        yield TextPanel(_bounds)
        yield Explanation(lambda _: self.TERMS)

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        points = sum(len(sweep.points) for sweep in plots.ticks_sweeps(frame))
        self.query_one(Horizontal).display = bool(points)
        height -= self.query_one(Explanation).fit(frame, width)
        self.query_one(TextPanel).fit(frame, width, height // 4 if height >= 26 else 0)
        self.query_one("#memory").display = width >= 110
        self.query_one(Points).styles.height = min(points + 3, height // 2) if points else "1fr"


def _bounds(frame: Frame) -> tuple[str, list[Text]]:
    swept = {sweep.bench for sweep in plots.ticks_sweeps(frame)}
    found = [each for each in frame.report.findings if each.bench in swept and each.code.endswith("_bound")]
    return "What limits it", [Text.assemble((f"{each.code}  ", "bold"), safe_text(each.message)) for each in found]
