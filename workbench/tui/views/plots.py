"""Charts that more than one view shows."""

from workbench.analysis.sweeps import CollectiveSweep, TicksSweep
from workbench.reports import units
from workbench.tui.frame import Frame
from workbench.tui.widgets.chart import Axis, Line, Plot, over_time, time_axis


def rates(frame: Frame, bench: str | None) -> Plot:
    result = frame.report.benchmarks.get(bench or "")
    if bench is None or result is None:
        return Plot("Rate", (), empty=frame.hint("rates"))
    series = frame.results.rates.get(bench, ())
    lines = tuple(Line(over_time(each, frame.snapshot.start), colour=1) for each in series)
    jobs = f", {len(series)} of {units.counted(result.n, 'job')}" if 0 < len(series) < result.n else ""
    title = f"{bench}, {result.unit or 'rate'}{' per job' * (result.n > 1)}{jobs}"
    return Plot(title, lines, time_axis(lines), empty="No rates yet." if result.status == "running" else "No rates.")


def ticks_sweeps(frame: Frame) -> list[TicksSweep]:
    return [sweep for sweep in frame.results.ticks if frame.matches(sweep.bench, sweep.mode)]


def ticks(title: str, field: str, frame: Frame) -> Plot:
    sweeps = ticks_sweeps(frame)
    several = len({sweep.bench for sweep in sweeps}) > 1
    lines = tuple(
        Line(
            tuple((point.batch, value) for point in sweep.points if (value := getattr(point, field)) is not None),
            f"{sweep.bench} {sweep.mode}" if several else sweep.mode,
            index + 1,
        )
        for index, sweep in enumerate(sweeps)
    )
    return Plot(f"{title} against B", lines, Axis(units.whole, log=True, binary=True), dots=True, empty="No sweep yet.")


def collective_sweeps(frame: Frame) -> list[CollectiveSweep]:
    return [sweep for sweep in frame.results.collectives if frame.matches(sweep.bench, sweep.op, sweep.dtype)]


def collectives(title: str, field: str, axis: Axis, chosen: CollectiveSweep | None, frame: Frame) -> Plot:
    """The chosen sweep, with a few others of the same operation behind it."""
    sweeps = collective_sweeps(frame)
    peers = [sweep for sweep in sweeps if chosen and sweep.op == chosen.op and sweep != chosen][:3]
    lines = tuple(
        Line(
            tuple((point.bytes, value) for point in sweep.points if (value := getattr(point, field)) is not None),
            sweep.bench,
            index + 2,
        )
        for index, sweep in enumerate(sweeps)
        if sweep == chosen or sweep in peers
    )
    return Plot(title, lines, Axis(units.size, log=True, binary=True), axis, dots=True, empty="No sweep yet.")
