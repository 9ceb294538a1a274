"""Charts that more than one view shows, with the baseline behind them."""

from collections.abc import Sequence

from workbench.analysis.results import MetricResult
from workbench.analysis.sweeps import CollectiveSweep, TicksSweep
from workbench.analysis.views.observations import ChartedMetric, PlaceSeries
from workbench.reports import plots, units
from workbench.reports.plots import Line, Plot
from workbench.reports.scales import Axis
from workbench.tui.frame import Frame

_OUTLYING = 0.05  # of the norm; healthy GPUs scatter by under 2%


def rates(frame: Frame, bench: str | None) -> Plot:
    result, overlay = frame.report.benchmarks.get(bench or ""), frame.results.overlay
    if bench is None or result is None:
        return Plot("Rate", (), empty=frame.hint("rates"))
    series = frame.results.rates.get(bench, ())
    charted = (each for each in frame.results.metrics if each.summary.bench == bench and each.series)
    if not series and (own := next(charted, None)):
        return metric(frame, own)
    lines = _over_time(frame, series, next((each.norm for each in result.devices), None))
    title, axis = f"{bench}, {result.unit or 'rate'}", frame.clock.axis(lines)
    if result.n > 1:
        title += " per job"
    if 0 < len(series) < result.n:
        title += f", {len(series)} of {units.counted(result.n, 'job')}"
    if overlay and lines and (rate := overlay.rates.get(bench)):
        lines = (_level(rate, "baseline", axis), *lines)
    elif overlay and bench in overlay.obstacles:
        title += f" (no baseline: {overlay.obstacles[bench]})"
    return Plot(title, lines, axis, empty="No rates yet." if result.status == "running" else "No rates.")


def metric(frame: Frame, charted: ChartedMetric) -> Plot:
    summary = charted.summary
    lines = _over_time(frame, charted.series, summary.norm)
    axis = frame.clock.axis(lines, least_s=2)
    few = all(len(line.points) < 3 for line in lines)
    if summary.reference and lines:
        lines = (_level(summary.reference, "reference", axis), *lines)
    title = ", ".join(filter(None, (f"{summary.bench}: {metric_name(summary.worst)}", summary.worst.unit)))
    return Plot(title, lines, axis, dots=few)


def metric_name(row: MetricResult) -> str:
    return " ".join((row.metric, *row.labels.values()))


def place_name(node: str, gpu: int | None) -> str:
    return node if gpu is None else f"{node}:{gpu}"


def _over_time(frame: Frame, series: Sequence[PlaceSeries], norm: float | None) -> tuple[Line, ...]:
    named = [(place_name(each.node, each.gpu), frame.clock.points(each.series)) for each in series]
    return plots.with_outliers_named(named, "", 1, tolerance=_OUTLYING, norm=norm)


def _level(value: float, name: str, axis: Axis) -> Line:
    return Line(((axis.low or 0, value), (axis.high or 0, value)), f"{name} {units.number(value)}", None)


def ticks_sweeps(frame: Frame) -> list[TicksSweep]:
    return [sweep for sweep in frame.results.ticks if frame.matches(sweep.bench, sweep.mode)]


def ticks(title: str, field: str, frame: Frame) -> Plot:
    sweeps, overlay = ticks_sweeps(frame), frame.results.overlay
    shown = {(sweep.bench, sweep.mode) for sweep in sweeps}
    earlier = [sweep for sweep in (overlay.ticks if overlay else ()) if (sweep.bench, sweep.mode) in shown]
    return plots.ticks(title, field, sweeps).against(plots.ticks(title, field, earlier))


def collective_sweeps(frame: Frame) -> list[CollectiveSweep]:
    return [sweep for sweep in frame.results.collectives if frame.matches(sweep.bench, sweep.op, sweep.dtype)]


def collectives(title: str, field: str, axis: Axis, chosen: CollectiveSweep | None, frame: Frame) -> Plot:
    """The chosen sweep, with the same operation in a few other benchmarks."""
    if chosen is None:
        return plots.collectives(title, field, axis, ())
    alike = [sweep for sweep in collective_sweeps(frame) if (sweep.op, sweep.dtype) == (chosen.op, chosen.dtype)]
    shown = alike if len(alike) <= 4 else [chosen]
    overlay = frame.results.overlay
    earlier = [sweep for sweep in (overlay.collectives if overlay else ()) if sweep.identity == chosen.identity]
    return plots.collectives(title, field, axis, shown).against(plots.collectives(title, field, axis, earlier))
