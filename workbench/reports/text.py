"""A report for a terminal or a text file."""

import io
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from workbench.analysis.results import Report
from workbench.protocol.text import one_line, plain
from workbench.reports import phrases, summary, verdict
from workbench.reports.tables import ReportTable, report_tables

_MARK_STYLES = {"✓": "green", "✗": "bold red", "○": "yellow", "■": "yellow"}
_VERDICT_STYLES = {"PASS": "bold green", "WARN": "bold yellow", "FAIL": "bold red"}
_UNLIMITED = 10_000


def console_for(file: TextIO) -> Console:
    return Console(file=file, markup=False, emoji=False, highlight=False, width=None if file.isatty() else _UNLIMITED)


def render(report: Report) -> str:
    text = io.StringIO()
    print_report(report, text)
    return text.getvalue()


def print_report(report: Report, file: TextIO) -> None:
    console = console_for(file)
    print_verdict(report, console)
    console.print()
    console.print(Text(one_line(summary.heading(report)), "bold"))
    for table in report_tables(report):
        print_table(table, console)
    for title, lines in summary.remarks(report).items():
        console.print(Text(f"\n{title}", "bold red" if title == "Failures" else "bold"))
        for line in lines:
            first, *rest = plain(line).split("\n")
            console.print(Padding(Text(first), (0, 0, 0, 2), expand=False))
            for more in rest:
                console.print(Text(f"    │ {more}", "" if title == "Findings" else "dim"), soft_wrap=True)
    if report.suite == "health" and not report.benchmarks:
        return
    flags = (Text(f"  {flag}", "bold yellow") for flag in phrases.caveats(report))
    console.print(Text.assemble("\n", (summary.score_line(report), "bold"), *flags))
    for line in summary.score_details(report):
        console.print(Padding(Text(one_line(line)), (0, 0, 0, 2), expand=False))


def print_verdict(report: Report, console: Console) -> None:
    simulated = "  SIMULATED" if report.simulated else ""
    for line in (verdict.headline(report) + simulated, *verdict.lines(report)):
        word, _, rest = one_line(line).partition(" ")
        console.print(Text.assemble((word, _VERDICT_STYLES.get(word.rstrip(":"), "")), f" {rest}"))


def print_table(table: ReportTable, console: Console) -> None:
    """Laid out here, because Rich's own tables cut digits off the numbers when a terminal is narrow."""
    rows = [[one_line(cell) for cell in row] for row in (table.headings, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    gap = Text("  " if sum(widths) + 2 * len(widths) <= console.width else " ")
    console.print(Text(f"\n{one_line(table.title)}", "bold"))
    for number, row in enumerate(rows):
        cells = [Text(cell, _MARK_STYLES.get(cell[:1], "") if number else "dim") for cell in row]
        for index, cell in enumerate(cells):
            cell.align("left" if index < table.labels else "right", widths[index])
        console.print(gap + gap.join(cells), soft_wrap=True)
