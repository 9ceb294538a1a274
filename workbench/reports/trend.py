"""A trend as a page, as CSV and as JUnit XML."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from workbench.analysis.gates import is_drop
from workbench.analysis.node_names import join_truncated
from workbench.analysis.trend.gate import new_failures, trend_gate
from workbench.analysis.trend.trend import Change, Trend, TrendSeries
from workbench.reports import text_charts, units
from workbench.reports.comparison.tables import MARKS, shown
from workbench.reports.csv import csv_text
from workbench.reports.junit import JunitCase, gate_case, junit_xml, ratio_case
from workbench.reports.page import Page
from workbench.reports.plots import Line, Plot
from workbench.reports.scales import Axis
from workbench.reports.tables import ReportTable

_MOST_TEXT_CHARTS = 3
_LISTED_RUNS = 12
_FEWEST_RUNS = 4  # in which a step can be told from noise


def page_of(trend: Trend) -> Page:
    changed = {change.name for change in trend.changes}
    shown_series = [each for each in trend.series if each.scope == "all" or each.name in changed or _fell_last(each)]
    first_changed = sorted(shown_series, key=lambda each: each.name not in changed)
    cautions = list(_cautions(trend))
    last = trend.recordings[-1]
    is_worse = any(change.ratio < 1 for change in trend.changes) or bool(last.failed or last.broken_nodes)
    tables = (_runs(trend), _figures(shown_series), _changes(trend))
    return Page(
        title=f"{'SIMULATED: ' if trend.simulated else ''}Trend of {units.counted(len(trend.recordings), 'run')}",
        tone="fail" if is_worse else "warn" if cautions else None,
        conclusions=list(_conclusions(trend)),
        cautions=cautions,
        tables=[table for table in tables if table.rows],
        notes=trend.notes,
        plots=[_plot(trend, each) for each in first_changed],
        text_charts={
            _title(each): text_charts.block_chart(each.values, [c.at for c in trend.changes if c.name == each.name])
            for each in first_changed[: min(len(changed), _MOST_TEXT_CHARTS)]
        },
    )


def _fell_last(series: TrendSeries) -> bool:
    return series.last is not None and is_drop(series.last, 0.95)


def _title(series: TrendSeries) -> str:
    words = (series.name, series.unit, None if series.higher_is_better else "lower is better")
    return ", ".join(filter(None, words))


def _run_name(trend: Trend, index: int) -> str:
    run = trend.recordings[index]
    date = f", {units.date(run.started)}" if run.started else ""
    return f"run {index} ({PurePath(run.path).name}{date})"


def _conclusions(trend: Trend) -> Iterator[str]:
    for at in dict.fromkeys(change.at for change in trend.changes):
        changes = [change for change in trend.changes if change.at == at]
        moves = join_truncated([_move(change) for change in changes])
        so_far = "" if any(change.lasting for change in changes) else " One run shows it so far."
        yield f"At {_run_name(trend, at)}: {moves}.{so_far} {_what_changed(changes)}"
    if not trend.series:
        yield "No run has a result."
    elif not trend.changes:
        longest = max(sum(value is not None for value in each.values) for each in trend.series)
        too_few = f"Too few like runs to tell a change from noise: that takes {_FEWEST_RUNS}."
        yield too_few if longest < _FEWEST_RUNS else "No figure changed by more than its run-to-run noise."


def _move(change: Change) -> str:
    place = f" on {change.place}" if change.place else ""
    direction = "fell" if change.after < change.before else "rose"
    return f"{change.name} {direction} by {abs(change.after / change.before - 1):.1%}{place}"


def _what_changed(changes: Sequence[Change]) -> str:
    differences = (each for change in changes for each in change.differences)
    found = dict.fromkeys(f"{each.what} from {shown(each.base)} to {shown(each.new)}" for each in differences)
    if not found:
        return "The recorded hardware, software and settings did not change then."
    return f"Changed then: {'; '.join(found)}."


def _cautions(trend: Trend) -> Iterator[str]:
    yield from trend.problems
    last = trend.recordings[-1]
    if last.failed:
        yield f"Failed in the last run: {join_truncated(last.failed)}."
    if last.cut_short:
        yield f"Cut short in the last run: {join_truncated(last.cut_short)}."
    if last.untested:
        yield f"The last run is incomplete for {last.untested}."
    if last.broken_nodes:
        yield f"Broken in the last run: {join_truncated(last.broken_nodes)}. Its report says more."
    elif last.verdict == "fail":
        yield "A node fails in the last run: its report says why."
    changed = {change.name for change in trend.changes}
    if fell := [
        each.name for each in trend.series if _fell_last(each) and each.scope == "all" and each.name not in changed
    ]:
        yield f"The last run is over 5% worse than the earlier ones in {join_truncated(fell)}."
    if one_offs := [f"{each.name} at run {at}" for each in trend.series if each.scope == "all" for at in each.one_offs]:
        yield f"Far off for one run only: {join_truncated(one_offs)}."


def _runs(trend: Trend) -> ReportTable:
    count = len(trend.recordings)
    notable = {0, *(change.at for change in trend.changes), *range(count - _LISTED_RUNS, count)}
    rows = tuple(
        (
            str(index),
            run.path,
            units.date(run.started),
            run.suite or units.UNKNOWN,
            (run.verdict or units.UNKNOWN).upper(),
            join_truncated(run.failed) or units.UNKNOWN,
        )
        for index, run in enumerate(trend.recordings)
        if index in notable or run.failed
    )
    title = (
        "Runs"
        if len(rows) == count
        else f"Runs: the first, the last {_LISTED_RUNS}, and those with a change or a failure"
    )
    return ReportTable(title, ("run", "file", "started", "suite", "verdict", "failed"), rows, 6)


def _figures(series: Sequence[TrendSeries]) -> ReportTable:
    def cells(each: TrendSeries) -> tuple[str, ...]:
        known = [value for value in each.values if value is not None]
        last = each.last
        against = f"{MARKS[last.verdict]} {last.ratio:.3f}" if last and last.ratio is not None else units.UNKNOWN
        figures = units.number(known[0]), units.number(each.values[-1]), units.fraction(each.noise), against
        return each.name, text_charts.sparkline(each.values), each.unit or units.UNKNOWN, *figures

    headings = ("figure", "over time", "unit", "first", "last", "noise", "last against earlier")
    return ReportTable("Figures (a ratio above 1 is better)", headings, tuple(map(cells, series)), 3)


def _changes(trend: Trend) -> ReportTable:
    rows = tuple(
        (
            change.name,
            str(change.at),
            units.number(change.before),
            units.number(change.after),
            f"{MARKS['faster' if change.ratio > 1 else 'slower']} {change.ratio:.3f}",
        )
        for change in trend.changes
    )
    return ReportTable("Changes", ("figure", "at run", "before", "after", "ratio"), rows)


def _plot(trend: Trend, series: TrendSeries) -> Plot:
    def run_label(position: float) -> str:
        if position != int(position):
            return ""
        started = trend.recordings[int(position)].started
        return f"{int(position)} · {units.date(started)[5:10]}" if started else f"run {int(position)}"

    levels: list[tuple[float, float]] = []
    for index, level in enumerate(series.levels):
        if level is not None and not (levels and levels[-1][1] == level):
            levels += [(index - 0.5, levels[-1][1]), (index - 0.5, level)] if levels else [(index, level)]
    values = tuple((index, value) for index, value in enumerate(series.values) if value is not None)
    lines = [Line(values)]
    if changes := [f"{change.ratio:.3f} at run {change.at}" for change in trend.changes if change.name == series.name]:
        lines.append(Line((*levels, (values[-1][0], levels[-1][1])), f"level: {', '.join(changes)}", 1))
    low, high = text_charts.limits(series.values)
    across = Axis(run_label, low=0, high=len(series.values) - 1)
    return Plot(_title(series), tuple(lines), across, Axis(units.number, low=low, high=high))


def as_csv(trend: Trend) -> str:
    return csv_text([row | {"simulated": trend.simulated} for row in _csv_rows(trend)])


def _csv_rows(trend: Trend) -> Iterator[dict[str, Any]]:
    def row(kind: str, name: str, at: int) -> dict[str, Any]:
        run = trend.recordings[at]
        return {"kind": kind, "name": name, "at": at, "path": run.path, "started": run.started}

    for series in trend.series:
        for at, (value, level) in enumerate(zip(series.values, series.levels, strict=True)):
            if value is not None:
                yield row("value", series.name, at) | {"value": value, "unit": series.unit, "level": level}
    for change in trend.changes:
        fields = {"ratio": change.ratio, "before": change.before, "after": change.after}
        yield row("change", change.name, change.at) | fields | {"message": _what_changed([change])}
    for at, run in enumerate(trend.recordings):
        yield from (row("failure", name, at) for name in run.failed)


def as_junit(trend: Trend, least: float) -> str:
    failed = new_failures(trend)
    cases = [JunitCase(name, "It failed in the last run.") for name in failed]
    cases += [JunitCase(node, "It is broken in the last run.") for node in trend.recordings[-1].broken_nodes]
    for series in trend.series:
        if series.last and series.name not in failed:
            changes = [change for change in trend.changes if change.name == series.name]
            history = [f"At {_run_name(trend, each.at)}: {_move(each)}. {_what_changed([each])}" for each in changes]
            place = [f"The worst is {series.last_place}."] if series.last_place else []
            cases.append(ratio_case(series.name, series.last, least, details=[*place, *history]))
    name = "workbench trend SIMULATED" if trend.simulated else "workbench trend"
    return junit_xml(name, [*cases, gate_case(trend_gate(trend, least))])
