"""A report for a terminal or a text file."""

from typing import TextIO

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from workbench.analysis.results import Report
from workbench.protocol.text import one_line, plain
from workbench.reports import phrases, summary
from workbench.reports.tables import Table, report_tables

_MARK_STYLES = {"✓": "green", "✗": "bold red", "○": "yellow", "■": "yellow"}
_UNLIMITED = 10_000


def console_for(file: TextIO) -> Console:
    return Console(file=file, markup=False, emoji=False, highlight=False, width=None if file.isatty() else _UNLIMITED)


def print_report(report: Report, file: TextIO) -> None:
    console = console_for(file)
    console.print(Text(one_line(summary.heading(report)), "bold"))
    for table in report_tables(report):
        print_table(table, console)
    for title, lines in summary.remarks(report).items():
        console.print(Text(f"\n{title}", "bold red" if title == "Failures" else "bold"))
        for line in lines:
            first, *rest = plain(line).split("\n")
            console.print(Padding(Text(first), (0, 0, 0, 2), expand=False))
            for more in rest:
                console.print(Text(f"    │ {more}", "dim"), soft_wrap=True)
    flags = (Text(f"  {flag}", "bold yellow") for flag in phrases.caveats(report))
    console.print(Text.assemble("\n", (summary.score_line(report), "bold"), *flags))
    for line in summary.score_details(report):
        console.print(Padding(Text(one_line(line)), (0, 0, 0, 2), expand=False))


def print_table(table: Table, console: Console) -> None:
    drawn = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1), header_style="dim")
    for index, heading in enumerate(table.headings):
        drawn.add_column(heading, justify="left" if index < table.labels else "right", no_wrap=True)
    for row in table.rows:
        drawn.add_row(*(Text(one_line(cell), _MARK_STYLES.get(cell[:1], "")) for cell in row))
    console.print(Text(f"\n{one_line(table.title)}", "bold"))
    # A narrow terminal wraps the lines. Rich would cut digits off the numbers instead.
    wide = console.options.update(width=_UNLIMITED)
    for line in console.render_lines(drawn, wide, pad=False):
        console.print(Text.assemble("  ", *((part.text, part.style or "") for part in line)), soft_wrap=True)
