"""A comparison's tables. Two recordings get a verdict and an interval in each row, and more get a ratio each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from workbench.analysis.compare.columns import Peak, Power, RunColumn
from workbench.analysis.compare.comparison import Comparison
from workbench.analysis.compare.measurement_ratios import Regression
from workbench.analysis.compare.ratios import Ratio
from workbench.analysis.compare.sweep_ratios import CollectiveRatio
from workbench.reports import units
from workbench.reports.comparison.labels import benchmark_label, metric_label, rate_label
from workbench.reports.comparison.sentences import interval
from workbench.reports.comparison.winners import cost
from workbench.reports.tables import ReportTable

MARKS = {"slower": "✗", "faster": "✓", "same": "=", "incomparable": "○"}
_MOST_REGRESSIONS = 16
_LONGEST_VALUE = 60

RatioRows: TypeAlias = dict[str, list[Ratio | None]]  # by name, a ratio for each recording after the first


class Section(NamedTuple):
    title: str
    heading: str  # of the first column


FOR_THE_MONEY = Section("For the money: each benchmark's rate over the price", "benchmark")
_MONEY_VERDICTS = {"slower": "less", "faster": "more"}


def comparison_tables(comparison: Comparison) -> list[ReportTable]:
    tables = (
        _recordings(comparison),
        _totals(comparison),
        _costs(comparison),
        *(_ratio_table(section, rows, comparison) for section, rows in ratio_rows(comparison).items()),
        _peaks(comparison.recordings),
        *(_regressions(comparison, pair) for pair in comparison.pairs),
        _power(comparison),
        _differences(comparison),
    )
    return [table for table in tables if table.rows]


def ratio_rows(comparison: Comparison) -> dict[Section, RatioRows]:
    def rows(named: Callable[[Comparison], Mapping[str, Ratio]]) -> RatioRows:
        every = [named(pair) for pair in comparison.pairs]
        return {name: [own.get(name) for own in every] for name in dict.fromkeys(key for own in every for key in own)}

    return {
        FOR_THE_MONEY: rows(
            lambda pair: {benchmark_label(comparison, name): each for name, each in pair.for_the_money.items()}
        ),
        Section("Benchmarks, by score", "benchmark"): rows(
            lambda pair: {rate_label(comparison, name): each for name, each in _benchmarks(pair).items()}
        ),
        Section("Collectives at their largest shared size, busbw in GB/s", "sweep"): rows(
            lambda pair: {f"{_sweep_name(row)} at {units.size(row.at)}": row for row in pair.collectives if row.last}
        ),
        Section("Ticks/s", "sweep"): rows(
            lambda pair: {f"{row.bench} {row.sweep} at {row.at:,}": row for row in pair.ticks}
        ),
        Section("Metrics (a ratio above 1 is better)", "metric"): rows(
            lambda pair: {metric_label(comparison, row): row for row in pair.metrics}
        ),
    }


def _benchmarks(pair: Comparison) -> dict[str, Ratio]:
    """A sweep has no score. When one of its jobs fails, the ratio of 0 that stands for that is no figure to show."""
    return {
        name: replace(each, ratio=None, low=None, high=None) if each.base is None else each
        for name, each in pair.benchmarks.items()
    }


def _sweep_name(row: CollectiveRatio) -> str:
    """An imported benchmark is called after its operation."""
    return row.sweep if row.sweep.startswith(f"{row.bench} ") else f"{row.bench} {row.sweep}"


def _recordings(comparison: Comparison) -> ReportTable:
    def hardware(column: RunColumn) -> str:
        gpus = f"{column.gpus:,} × {column.gpu_model or 'GPU'}" if column.gpus else column.gpu_model
        if not gpus and column.nodes == 1 and column.source != "workbench":  # The one node is a placeholder.
            return units.UNKNOWN
        return ", ".join(filter(None, (units.counted(column.nodes, "node"), gpus)))

    rows = tuple(
        (
            column.name,
            column.path,
            hardware(column),
            units.date(column.started),
            "SIMULATED" if column.simulated else column.source,
            (column.verdict or units.UNKNOWN).upper(),
        )
        for column in comparison.recordings
    )
    return ReportTable("Recordings", ("name", "file", "hardware", "started", "source", "verdict"), rows, 6)


def _totals(comparison: Comparison) -> ReportTable:
    columns = comparison.recordings
    first = columns[0]
    scale = 1000 if (first.price or 0) >= 1000 else 1

    def against_first(value: float | None, base: float | None) -> str:
        return _ratio(value / base if value is not None and base else None)

    cells: dict[str, Callable[[RunColumn], str]] = {
        "Score": lambda column: units.number(column.score),
        f"Score against {first.name}": lambda column: against_first(column.score, first.score),
        "price of an hour" if first.price_is_hourly else "price": lambda column: (
            units.UNKNOWN if column.price is None else f"{column.price:,.10g}"
        ),
        f"Score for a price of {scale:,}": lambda column: units.number(
            column.score_per_price and column.score_per_price * scale
        ),
        f"Score for the money against {first.name}": lambda column: against_first(
            column.score_per_price, first.score_per_price
        ),
        "GPU power of a node": lambda column: units.format_int(column.power_w, " W"),
        "GPU energy of the run": lambda column: units.energy(column.energy_j),
        f"items/J against {first.name}": lambda column: _ratio(column.items_per_j_ratio),
    }
    rows = ((name, *map(cell, columns)) for name, cell in cells.items())
    known = tuple(row for row in rows if any(cell != units.UNKNOWN for cell in row[1:]))
    return ReportTable("Over the shared benchmarks", ("", *(column.name for column in columns)), known)


def _costs(comparison: Comparison) -> ReportTable:
    def label(bench: str) -> str:
        ratios = (pair.for_the_money.get(bench) for pair in comparison.pairs)
        other_work = any(each and each.new and each.base and each.verdict == "incomparable" for each in ratios)
        return benchmark_label(comparison, bench) + (" ○ incomparable" if other_work else "")

    columns = comparison.recordings
    names = dict.fromkeys(name for column in columns for name in column.cost_per_million)
    rows = tuple((label(name), *(cost(column.cost_per_million.get(name)) for column in columns)) for name in names)
    return ReportTable("Cost of a million tokens or items", ("benchmark", *(column.name for column in columns)), rows)


def _ratio(value: float | None) -> str:
    return units.UNKNOWN if value is None else f"{value:.3f}"


def _values(ratio: Ratio | None) -> tuple[float | None, float | None]:
    if isinstance(ratio, CollectiveRatio):
        return ratio.base_busbw_gb_s, ratio.new_busbw_gb_s
    return (ratio.base, ratio.new) if ratio else (None, None)


def ratio_cells(ratio: Ratio, *, for_the_money: bool = False) -> tuple[str, ...]:
    """The verdict, both values, the ratio and its interval."""
    word = _MONEY_VERDICTS.get(ratio.verdict, ratio.verdict) if for_the_money else ratio.verdict
    verdict = f"{MARKS[ratio.verdict]} {word}"
    return verdict, *map(units.number, _values(ratio)), _ratio(ratio.ratio), interval(ratio)


def _pair_headings(pair: Comparison) -> tuple[str, ...]:
    return "verdict", pair.base_name, pair.new_name, "ratio", "95% interval"


def _ratio_table(section: Section, rows: RatioRows, comparison: Comparison) -> ReportTable:
    title, heading = section
    if not comparison.further:
        priced = section == FOR_THE_MONEY
        cells = tuple((name, *ratio_cells(ratio, for_the_money=priced)) for name, (ratio,) in rows.items() if ratio)
        return ReportTable(title, (heading, *_pair_headings(comparison)), cells, 2)

    def wide(ratios: Sequence[Ratio | None]) -> Iterator[str]:
        yield units.number(next((base for base, _ in map(_values, ratios) if base is not None), None))
        for each in ratios:
            yield units.number(_values(each)[1])
            yield f"{MARKS[each.verdict]} {_ratio(each.ratio):>5}" if each else units.UNKNOWN

    headings = (
        heading,
        comparison.base_name,
        *(cell for pair in comparison.pairs for cell in (pair.new_name, "ratio")),
    )
    return ReportTable(title, headings, tuple((name, *wide(ratios)) for name, ratios in rows.items()))


def _peaks(columns: Sequence[RunColumn]) -> ReportTable:
    every = [{peak.name: peak for peak in column.peaks} for column in columns]

    def cells(peaks: Sequence[Peak | None]) -> Iterator[str]:
        differing = [key for key in ("dtype", "backend") if len({getattr(peak, key) for peak in peaks if peak}) > 1]
        for peak in peaks:
            if peak is None:
                yield units.UNKNOWN
                continue
            words = [f"{units.number(peak.busbw_gb_s)} at {units.size(peak.bytes)}"]
            words += [str(getattr(peak, key)) for key in differing]
            yield ", ".join(["✗ wrong values", *words] if peak.wrong else words)

    names = sorted({name for own in every for name in own})
    rows = tuple((name, *cells([own.get(name) for own in every])) for name in names)
    return ReportTable("Peak busbw in GB/s", ("operation and ranks", *(column.name for column in columns)), rows)


def _regressions(comparison: Comparison, pair: Comparison) -> ReportTable:
    def label(row: Regression) -> str:
        what = rate_label(comparison, row.bench) if row.metric == "rate" else metric_label(comparison, row)
        return f"{row.place} in {what}"

    count = len(pair.regressions)
    worst = f", the worst {_MOST_REGRESSIONS} of {count:,}" if count > _MOST_REGRESSIONS else ""
    rows = tuple((label(each), *ratio_cells(each)) for each in pair.regressions[:_MOST_REGRESSIONS])
    title = f"Nodes and devices that are slower in {pair.new_name}{worst}"
    return ReportTable(title, ("place", *_pair_headings(pair)), rows, 2)


def _power(comparison: Comparison) -> ReportTable:
    columns = comparison.recordings

    def cells(power: Power | None) -> tuple[str, ...]:
        if power is None:
            return (units.UNKNOWN,) * 3
        return units.format_int(power.power_w, " W"), units.energy(power.energy_j), units.number(power.items_per_j)

    names = dict.fromkeys(name for column in columns for name in column.power)
    headings = (cell for column in columns for cell in (f"{column.name} power", "energy", "items/J"))
    rows = tuple(
        (benchmark_label(comparison, name), *(cell for column in columns for cell in cells(column.power.get(name))))
        for name in names
    )
    return ReportTable("GPU power of a node, and energy of all", ("benchmark", *headings), rows)


def _differences(comparison: Comparison) -> ReportTable:
    every = [{each.what: each for each in pair.differences} for pair in comparison.pairs]
    bases = {what: each.base for own in every for what, each in own.items()}
    rows = tuple(
        (what, shown(base), *(shown(own[what].new) if what in own else "=" for own in every))
        for what, base in bases.items()
    )
    headings = ("", *(column.name for column in comparison.recordings))
    return ReportTable("Differences", headings, rows, len(headings))


def shown(value: object) -> str:
    """A fact or a setting. Of a long one, such as a path, the end says most."""
    text = units.UNKNOWN if value is None else str(value)
    return text if len(text) <= _LONGEST_VALUE else f"…{text[1 - _LONGEST_VALUE :]}"
