"""A page in a terminal or a text file."""

import io
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from workbench.protocol.text import one_line, plain
from workbench.reports.page import Page
from workbench.reports.tables import ReportTable

_MARK_STYLES = {"✓": "green", "✗": "bold red", "○": "yellow", "■": "yellow"}
_VERDICT_STYLES = {"PASS": "bold green", "WARN": "bold yellow", "FAIL": "bold red"}
_UNLIMITED = 10_000


def console_for(file: TextIO) -> Console:
    return Console(file=file, markup=False, emoji=False, highlight=False, width=None if file.isatty() else _UNLIMITED)


def render_page(page: Page) -> str:
    text = io.StringIO()
    print_page(page, text)
    return text.getvalue()


def print_page(page: Page, file: TextIO) -> None:
    """The conclusions and the verdict come last, where a terminal leaves the reader."""
    console = console_for(file)
    console.print(Text(one_line(page.title), "bold"))
    for table in page.tables:
        print_table(table, console)
    for title, lines in page.text_charts.items():
        console.print(Text(f"\n{one_line(title)}", "bold"))
        for line in lines:
            console.print(f"  {one_line(line)}", soft_wrap=True)
    for title, items in page.sections.items():
        console.print(Text(f"\n{one_line(title)}", "bold"))
        for item in items:
            first, *rest = plain(item).split("\n")
            console.print(Padding(Text(first), (0, 0, 0, 2), expand=False))
            for more in rest:
                console.print(Text(f"    │ {more}"), soft_wrap=True)
    if page.notes or page.cautions or page.conclusions:
        console.print()
    for lines, style in ((page.notes, ""), (page.cautions, "yellow"), (page.conclusions, "bold")):
        for line in lines:
            console.print(Text(one_line(line), style))
    if page.headline:
        console.print()
        for line in (*page.verdicts, page.headline):
            word, _, rest_of_line = one_line(line).partition(" ")
            console.print(Text.assemble((word, _VERDICT_STYLES.get(word.rstrip(":"), "")), f" {rest_of_line}"))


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
        line = gap + gap.join(cells)
        line.rstrip()
        console.print(line, soft_wrap=True)
