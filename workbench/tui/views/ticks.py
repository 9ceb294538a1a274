"""Ticks/s, bytes/s and memory against batch size."""

from collections.abc import Sequence
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal

from workbench.analysis.sweeps import TicksPoint, TicksSweep
from workbench.reports import units
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.views import plots
from workbench.tui.views.base import View
from workbench.tui.widgets.chart import Chart
from workbench.tui.widgets.explanation import Explanation
from workbench.tui.widgets.table import Column, Table
from workbench.tui.widgets.text_panel import TextPanel

Row = tuple[TicksSweep, TicksPoint]


class Points(Table[Row]):
    def items(self, frame: Frame) -> Sequence[Row]:
        self.title("Sweep, median over devices")
        return [(sweep, point) for sweep in plots.ticks_sweeps(frame) for point in sweep.points]

    def empty(self, frame: Frame) -> str:
        return frame.hint("ticks sweep")

    def columns(self, frame: Frame, items: Sequence[Row]) -> Sequence[Column]:
        return [
            Column("bench", "benchmark", 9, grow=1, most=20),
            Column("mode", "mode", 8),
            Column("batch", "B", 6, right=True),
            Column("ticks", "ticks/s", 9, right=True),
            Column("slowest", "slowest", 9, right=True, rank=2),
            Column("bytes", "bytes/s", 9, right=True),
            Column("memory", "peak memory", 11, right=True, rank=1),
            Column("devices", "devices", 7, right=True, rank=3),
            Column("best", "", 6, rank=1),
        ]

    def cells(self, frame: Frame, item: Row, widths: dict[str, int]) -> dict[str, Text | str]:
        sweep, point = item
        return {
            "bench": safe_text(sweep.bench),
            "mode": safe_text(sweep.mode, frame.palette.muted),
            "batch": f"{point.batch:,}",
            "ticks": Text(units.number(point.ticks_per_s), frame.palette.accent),
            "slowest": units.number(point.slowest_ticks_per_s),
            "bytes": units.number(point.bytes_per_s),
            "memory": units.format_int(point.peak_mb, " MiB"),
            "devices": f"{point.devices:,}",
            "best": Text("◀ best" if point is sweep.best else "", frame.palette.good),
        }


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
