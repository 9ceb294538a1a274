"""A comparison as a page, as CSV and as JUnit XML."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict

from workbench.analysis.compare.comparison import Comparison
from workbench.analysis.compare.ratios import Ratio
from workbench.analysis.gates import comparison_gate
from workbench.reports import plots
from workbench.reports.comparison import sentences
from workbench.reports.comparison.tables import FOR_THE_MONEY, comparison_tables, ratio_rows
from workbench.reports.csv import csv_text
from workbench.reports.junit import JunitCase, gate_case, junit_xml, ratio_case
from workbench.reports.page import Page
from workbench.reports.ratio_chart import RatioChart

_MOST_CHART_ROWS = 80
_MOST_PLOTS = 12


def page_of(comparison: Comparison) -> Page:
    pairs = comparison.pairs
    names = ", ".join(pair.new_name for pair in pairs)
    cautions = list(sentences.cautions(comparison))
    return Page(
        title=f"{'SIMULATED: ' if comparison.simulated else ''}{names} against {comparison.base_name}",
        tone="warn" if cautions else None,
        conclusions=list(sentences.conclusions(comparison)),
        cautions=cautions,
        tables=comparison_tables(comparison),
        notes=list(sentences.reasons(comparison)),
        leading_tables=3 if any(column.cost_per_million for column in comparison.recordings) else 2,
        chart=_chart(comparison),
        plots=list(_bandwidth_plots(comparison)),
    )


def _chart(comparison: Comparison) -> RatioChart | None:
    rows: dict[str, list[Ratio | None]] = {"Score": [pair.score for pair in comparison.pairs]}
    for section, table in ratio_rows(comparison).items():
        if section == FOR_THE_MONEY:
            rows |= {f"{name}, for the money": row for name, row in table.items()}
        else:
            rows |= {f"{name} (a benchmark)" if name == "Score" else name: row for name, row in table.items()}
    drawn = [(name, row) for name, row in rows.items() if any(each and each.ratio is not None for each in row)]
    if not drawn:
        return None
    title = f"Against {comparison.base_name}, where above 1 is better"
    if len(drawn) > _MOST_CHART_ROWS:
        title += f": the first {_MOST_CHART_ROWS} of {len(drawn):,}"
    return RatioChart(title, [pair.new_name for pair in comparison.pairs], dict(drawn[:_MOST_CHART_ROWS]))


def _bandwidth_plots(comparison: Comparison) -> Iterator[plots.Plot]:
    columns = comparison.recordings
    for name in list(dict.fromkeys(peak.name for column in columns for peak in column.peaks))[:_MOST_PLOTS]:
        lines = tuple(
            plots.Line(peak.points, column.name, index)
            for index, column in enumerate(columns)
            for peak in column.peaks
            if peak.name == name
        )
        yield plots.Plot(f"{name}: bus bandwidth in GB/s", lines, plots.SIZES, keeps_colours=True)


def as_csv(comparison: Comparison) -> str:
    return csv_text([row | {"simulated": comparison.simulated} for row in _csv_rows(comparison)])


def _csv_rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    def row(kind: str, recording: str, name: str | None, record: Any) -> dict[str, Any]:
        fields = {key: value for key, value in asdict(record).items() if not isinstance(value, tuple | dict)}
        return {"kind": kind, "recording": recording, "name": None} | fields | {"name": name}

    for pair in comparison.pairs:
        new = pair.new_name
        yield row("score", new, "Score", pair.score) | {"mixed": pair.mixed}
        if pair.worst_node_score:
            yield row("worst_node_score", new, "Score", pair.worst_node_score)
        for name, ratio in pair.benchmarks.items():
            checked = None if ratio.ratio is None else name not in pair.unchecked_settings
            yield row("benchmark", new, name, ratio) | {"settings_checked": checked}
        yield from (row("for_the_money", new, name, each) for name, each in pair.for_the_money.items())
        yield from (row("collective", new, each.bench, each) for each in pair.collectives)
        yield from (row("ticks", new, each.bench, each) for each in pair.ticks)
        yield from (row("metric", new, each.name, each) for each in pair.metrics)
        yield from (row("regression", new, each.name, each) for each in pair.regressions)
        for each in pair.differences:
            yield {"kind": "difference", "recording": new, "name": each.what, "base": each.base, "new": each.new}
    for column in comparison.recordings:
        yield row("recording", column.name, None, column)
        for name, rate in column.rate_per_price.items():
            priced = {"rate_per_price": rate, "cost_per_million": column.cost_per_million.get(name)}
            yield {"kind": "price", "recording": column.name, "name": name} | priced
        yield from (row("power", column.name, name, power) for name, power in column.power.items())
        yield from (row("peak", column.name, peak.name, peak) for peak in column.peaks)


def as_junit(comparison: Comparison, least: float) -> str:
    cases = []
    for pair in comparison.pairs:
        prefix = f"{pair.new_name}: " if comparison.further else ""
        ratios = pair.benchmarks | {each.name: each for each in pair.metrics} | pair.gated()
        cases += [ratio_case(prefix + name, ratio, least) for name, ratio in ratios.items()]
        cases += [JunitCase(prefix + node, f"It is broken in {pair.new_name}.") for node in pair.broken_nodes]
    name = "workbench compare SIMULATED" if comparison.simulated else "workbench compare"
    return junit_xml(name, [*cases, gate_case(comparison_gate(comparison, least))])
