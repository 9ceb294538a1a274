"""The headline figures: the Score, ticks/s and allreduce time."""

from collections.abc import Callable
from dataclasses import dataclass

from rich.text import Text
from textual.renderables.digits import Digits

from workbench.reports import phrases, units
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.widgets.canvas import Panel


@dataclass(frozen=True)
class Figure:
    title: str
    value: str | None
    detail: str
    unit: str = ""
    caveat: str = ""


def score(frame: Frame) -> Figure:
    report, result = frame.report, frame.report.score
    title = "Score so far" if report.status == "running" else "Score"
    if result is None or result.value_of_measured is None:
        return Figure(title, None, "no weighted result yet" if result or not report.suite else "nothing has a weight")
    caveat = "simulated" if report.simulated else "" if report.comparable else "not comparable"
    if report.status == "running":
        weight = sum(each.weight for each in report.benchmarks.values() if each.score)
        detail = f"over weight {weight:g} of {result.weight_total:g}"
        return Figure(title, units.number(result.value_of_measured), detail, caveat=caveat)
    detail = result.formula if result.complete else f"incomplete: {phrases.coverage(result)}"
    return Figure(title, units.number(result.value), detail, caveat=caveat)


def ticks(frame: Frame) -> Figure:
    if not frame.results.ticks:
        return Figure("Ticks/s", None, "no sweep yet")
    sweep = frame.results.ticks[-1]
    point = sweep.points[-1]
    detail = f"B={point.batch:,} · {units.throughput(point.bytes_per_s)}"
    return Figure(f"Ticks/s, {sweep.mode}", units.number(point.ticks_per_s), detail)


def allreduce(frame: Frame) -> Figure:
    sweeps = [sweep for sweep in frame.results.collectives if sweep.op == "all_reduce"]
    if not sweeps:
        return Figure("Allreduce", None, "no sweep yet")
    point = sweeps[-1].points[-1]
    value, unit = units.microseconds(point.time_us).split()
    detail = f"{units.size(point.bytes)} · {units.number(point.busbw_gb_s)} GB/s"
    return Figure(f"Allreduce, {units.format_int(sweeps[-1].ranks)} ranks", value, detail, unit)


class FigureTile(Panel):
    def __init__(self, figure: Callable[[Frame], Figure], colour: int) -> None:
        super().__init__()
        self._figure = figure
        self._colour = colour

    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        figure, palette = self._figure(frame), frame.palette
        self.caption(figure.title, Text(figure.caveat, palette.warn))
        style = f"bold {palette.series[self._colour]}" if figure.value else palette.faint
        value, unit = figure.value or units.UNKNOWN, (f" {figure.unit}" if figure.unit else "", palette.muted)
        if height < 4:
            lines = [Text.assemble((value, style), unit)]
        elif figure.value and Digits.get_width(value) + len(unit[0]) <= width:
            rows = self.app.console.render_lines(Digits(value), pad=False)
            drawn = ["".join(segment.text for segment in row)[: Digits.get_width(value)] for row in rows]
            lines = [Text(row + " " * len(unit[0]), style) for row in drawn[:2]]
            lines.append(Text.assemble((drawn[2], style), unit))
        else:
            lines = [Text(), Text.assemble((value, style), unit), Text()]
        lines.append(safe_text(figure.detail, palette.muted))
        for line in lines:
            line.truncate(width, overflow="ellipsis")
            line.pad_left((width - line.cell_len) // 2)
        return lines
