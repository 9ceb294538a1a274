"""Charts that more than one view shows."""

from workbench.reports import units
from workbench.tui.frame import Frame
from workbench.tui.widgets.chart import Line, Plot, over_time, time_axis


def rates(frame: Frame, bench: str | None) -> Plot:
    result = frame.report.benchmarks.get(bench or "")
    if bench is None or result is None:
        return Plot("Rate", (), empty=frame.hint("rates"))
    series = frame.results.rates.get(bench, ())
    lines = tuple(Line(over_time(each, frame.snapshot.start), colour=1) for each in series)
    jobs = f", {len(series)} of {units.counted(result.n, 'job')}" if 0 < len(series) < result.n else ""
    title = f"{bench}, {result.unit or 'rate'}{' per job' * (result.n > 1)}{jobs}"
    return Plot(title, lines, time_axis(lines), empty="No rates yet." if result.status == "running" else "No rates.")
