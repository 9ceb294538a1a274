"""A comparison for a terminal."""

from typing import TextIO

from rich.text import Text

from workbench.analysis.compare.comparison import Comparison
from workbench.analysis.compare.ratios import Ratio
from workbench.analysis.compare.sweep_ratios import SweepRatio
from workbench.analysis.node_names import join_truncated
from workbench.protocol.text import one_line
from workbench.reports import units
from workbench.reports.tables import ReportTable
from workbench.reports.text import console_for, print_table

_MARKS = {"slower": "✗ slower", "faster": "✓ faster", "same": "= same", "incomparable": "○ incomparable"}
_MOST_REGRESSIONS = 16
_HEADINGS = ("verdict", "base", "new", "ratio", "95% interval")


def print_comparison(comparison: Comparison, file: TextIO) -> None:
    console = console_for(file)
    sweeps = {"Collectives at their largest size, algbw in GB/s": comparison.collectives, "Ticks/s": comparison.ticks}
    count = len(comparison.regressions)
    worst = f", the worst {_MOST_REGRESSIONS} of {count:,}" if count > _MOST_REGRESSIONS else ""
    tables = [
        ReportTable(
            "Benchmarks, by score",
            ("benchmark", *_HEADINGS),
            tuple((n, *_cells(r)) for n, r in comparison.benchmarks.items()),
            2,
        ),
        *(
            ReportTable(
                title,
                ("sweep", *_HEADINGS),
                tuple((_name(r), *_cells(r)) for r in rows if r.last or rows is comparison.ticks),
                2,
            )
            for title, rows in sweeps.items()
        ),
        ReportTable(
            "Metrics (a ratio above 1 is better)",
            ("metric", *_HEADINGS),
            tuple((each.name, *_cells(each)) for each in comparison.metrics),
            2,
        ),
        ReportTable(
            f"Nodes and devices that got slower{worst}",
            ("place", *_HEADINGS),
            tuple((each.name, *_cells(each)) for each in comparison.regressions[:_MOST_REGRESSIONS]),
            2,
        ),
        ReportTable(
            "Differences",
            ("", "base", "new"),
            tuple((d.what, _value(d.base), _value(d.new)) for d in comparison.differences),
            3,
        ),
    ]
    for table in tables:
        if table.rows:
            print_table(table, console)
    reasons: dict[str, dict[str, None]] = {}
    for name, ratio in (*comparison.benchmarks.items(), *((r.bench, r) for rows in sweeps.values() for r in rows)):
        if ratio.reason:
            reasons.setdefault(ratio.reason, {})[name] = None
    console.print()
    for reason, names in reasons.items():
        console.print(one_line(f"{join_truncated(list(names))}: {reason}."))
    score = comparison.score
    line = f"No Score ratio: {score.reason}"
    if score.ratio is not None:
        shared = units.counted(len(comparison.score_benchmarks), "shared benchmark")
        line = (
            f"Score ratio {score.ratio:.3f} ({_interval(score)}), {score.verdict}, over {shared} ({comparison.formula})"
        )
    lapsed = any(each.lapse for each in comparison.gated().values())
    console.print(Text(line + "  SIMULATED" * comparison.simulated + "  INCOMPLETE" * lapsed, "bold"))
    if worst_nodes := comparison.worst_node_score:
        console.print(
            f"That is of the median nodes. Of the worst ones it is {worst_nodes.ratio:.3f}, {worst_nodes.verdict}."
        )


def _cells(ratio: Ratio) -> tuple[str, ...]:
    figure = units.UNKNOWN if ratio.ratio is None else f"{ratio.ratio:.3f}"
    return _MARKS[ratio.verdict], units.number(ratio.base), units.number(ratio.new), figure, _interval(ratio)


def _interval(ratio: Ratio) -> str:
    return units.UNKNOWN if ratio.low is None else f"{ratio.low:.3f} to {ratio.high:.3f}"


def _name(row: SweepRatio) -> str:
    return f"{row.bench} {row.sweep} at {row.at:,}"


def _value(value: object) -> str:
    text = units.UNKNOWN if value is None else str(value)
    return text if len(text) <= 60 else f"…{text[-59:]}"
