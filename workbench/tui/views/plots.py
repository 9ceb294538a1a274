"""Charts that more than one view shows, with the baseline behind them."""

from workbench.analysis.sweeps import CollectiveSweep, TicksSweep
from workbench.reports import plots, units
from workbench.reports.plots import Line, Plot
from workbench.reports.scales import Axis
from workbench.tui.frame import Frame
from workbench.tui.widgets.chart import over_time, time_axis


def rates(frame: Frame, bench: str | None) -> Plot:
    result, overlay = frame.report.benchmarks.get(bench or ""), frame.results.overlay
    if bench is None or result is None:
        return Plot("Rate", (), empty=frame.hint("rates"))
    series = frame.results.rates.get(bench, ())
    lines = tuple(Line(over_time(each, frame.snapshot.start), colour=1) for each in series)
    jobs = f", {len(series)} of {units.counted(result.n, 'job')}" if 0 < len(series) < result.n else ""
    title, axis = f"{bench}, {result.unit or 'rate'}{' per job' * (result.n > 1)}{jobs}", time_axis(lines)
    if overlay and lines and (rate := overlay.rates.get(bench)):
        lines = (Line(((axis.low or 0, rate), (axis.high or 0, rate)), f"baseline {units.number(rate)}", None), *lines)
    elif overlay and bench in overlay.obstacles:
        title += f" (no baseline: {overlay.obstacles[bench]})"
    return Plot(title, lines, axis, empty="No rates yet." if result.status == "running" else "No rates.")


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
