"""The headline figures: a run's Score, ticks/s and allreduce time, and the fleet's load, power and heat."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from rich.console import Console
from rich.text import Text
from textual.renderables.digits import Digits

from workbench.protocol.events import Gpu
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
    colour: str = ""
    terms: tuple[str, ...] = ()  # those of its words that need explaining


_NONE = Figure("", None, "")


def headline_figures(frame: Frame) -> list[Figure]:
    """The run's results as far as there are any, then the fleet's readings."""
    figures = (score, _ticks, _allreduce, _busy, _power, _hottest, _memory)
    return [figure for make in figures if (figure := make(frame)).value is not None]


def score(frame: Frame) -> Figure:
    report, result = frame.report, frame.report.score
    title = "Score so far" if report.status == "running" else "Score"
    if result is None or result.value_of_measured is None:
        return Figure(title, None, "no weighted result yet" if result or not report.suite else "nothing has a weight")
    caveat = "SIMULATED" if report.simulated else "" if report.comparable else "NOT COMPARABLE"
    value, detail = result.value, result.formula if result.complete else f"incomplete: {phrases.coverage(result)}"
    if report.status == "running":
        weight = sum(each.weight for each in report.benchmarks.values() if each.score)
        value, detail = result.value_of_measured, f"over weight {weight:g} of {result.weight_total:g}"
    terms = ("Score", caveat) if caveat == "NOT COMPARABLE" else ("Score",)
    return Figure(title, units.number(value), detail, caveat=caveat, colour=frame.palette.primary, terms=terms)


def _ticks(frame: Frame) -> Figure:
    if not frame.results.ticks:
        return _NONE
    sweep = frame.results.ticks[-1]
    point = sweep.points[-1]
    title, detail = f"Ticks/s, {sweep.mode}", f"B={point.batch:,} · {units.throughput(point.bytes_per_s)}"
    return Figure(title, units.number(point.ticks_per_s), detail, colour=frame.palette.accent, terms=("tick", "B"))


def _allreduce(frame: Frame) -> Figure:
    sweeps = [sweep for sweep in frame.results.collectives if sweep.op == "all_reduce"]
    if not sweeps:
        return _NONE
    point = sweeps[-1].points[-1]
    value, unit = units.microseconds(point.time_us).split()
    detail = f"{units.size(point.bytes)} · {units.number(point.busbw_gb_s)} GB/s"
    title = f"Allreduce, {units.format_int(sweeps[-1].ranks)} ranks"
    return Figure(title, value, detail, unit, colour=frame.palette.secondary)


def _busy(frame: Frame) -> Figure:
    totals, colour = frame.snapshot.totals, frame.palette.primary
    if totals.busy_gpus or totals.idle_gpus:
        detail = f"{totals.idle_gpus:,} idle"
        return Figure("Busy GPUs", f"{totals.busy_gpus:,}", detail, f"of {totals.gpus:,}", colour=colour)
    if not totals.hosts:
        return _NONE
    return Figure("CPU", f"{totals.cpu_pct_sum / totals.hosts:.0f}", "in use", "%", colour=colour)


def _power(frame: Frame) -> Figure:
    totals = frame.snapshot.totals
    if not totals.power_w:
        return _NONE
    kilowatts = totals.power_w / 1000
    value, unit = f"{kilowatts:,.{0 if kilowatts >= 100 else 1}f}", "kW"
    if kilowatts < 1:
        value, unit = f"{totals.power_w:.0f}", "W"
    detail = f"{totals.power_w / totals.power_limit_w:.0%} of limit" if totals.power_limit_w else ""
    return Figure("GPU power", value, detail, unit, colour=frame.palette.secondary)


def _hottest(frame: Frame) -> Figure:
    totals = frame.snapshot.totals
    hottest = totals.hottest_gpu if totals.gpus else totals.hottest_host
    if hottest is None or hottest.temp_c is None:
        return _NONE
    where = f"GPU {hottest.gpu}" if isinstance(hottest, Gpu) else "CPU"
    if len(frame.snapshot.nodes) > 1:
        where = phrases.place(hottest)
    heat, palette = frame.palette.temperature(hottest.temp_c), frame.palette
    return Figure(
        "Hottest", f"{hottest.temp_c:.0f}", where, "°C", colour=palette.accent if heat == palette.good else heat
    )


def _memory(frame: Frame) -> Figure:
    totals = frame.snapshot.totals
    if not totals.mem_total_bytes:
        return _NONE
    detail = f"of {units.size(totals.mem_total_bytes)}"
    return Figure("Host memory", f"{totals.mem_used_bytes / 2**30:,.1f}", detail, "GiB", colour=frame.palette.secondary)


class FigureTile(Panel):
    figure = _NONE
    _drawn: object = None

    def draw(self, frame: Frame, width: int, height: int) -> Sequence[Text]:
        figure, palette = self.figure, frame.palette
        if (figure, palette, width, height) == self._drawn:
            return self._lines
        self._drawn = figure, palette, width, height
        self.caption(figure.title, Text(figure.caveat, palette.warn))
        value, style = figure.value or units.UNKNOWN, f"bold {figure.colour}"
        unit = Text(f" {figure.unit}" if figure.unit else "", palette.muted)
        if height < 4:
            lines = [Text.assemble((value, style), unit)]
        elif Digits.get_width(value) + unit.cell_len <= width:
            *upper, lowest = ("".join(row) for row in zip(*map(_large, value), strict=True))
            lines = [*(Text(row + " " * unit.cell_len, style) for row in upper), Text.assemble((lowest, style), unit)]
        else:
            lines = [Text(), Text.assemble((value, style), unit), Text()]
        lines.append(safe_text(figure.detail, palette.muted))
        for line in lines:
            line.truncate(width, overflow="ellipsis")
            line.pad_left((width - line.cell_len) // 2)
        return lines


@cache
def _large(character: str) -> list[str]:
    """Its three rows."""
    rows = Console(width=20).render_lines(Digits(character), pad=False)
    return ["".join(segment.text for segment in row)[: Digits.get_width(character)] for row in rows]
