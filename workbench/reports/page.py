"""A comparison or a trend as conclusions, tables and charts, and its layout in a terminal, Markdown and HTML."""

import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TextIO

from rich.text import Text

from workbench.analysis.results import Verdict
from workbench.protocol.text import one_line
from workbench.reports import markdown
from workbench.reports.plots import Plot
from workbench.reports.ratio_chart import RatioChart
from workbench.reports.tables import ReportTable
from workbench.reports.text import console_for, print_table


@dataclass(frozen=True)
class Page:
    """`text_charts` stand in for `plots` where there are no pictures. `chart` goes into Markdown and HTML."""

    title: str
    tone: Verdict | None  # None where the result is neither good nor bad
    conclusions: Sequence[str]
    cautions: Sequence[str]
    tables: Sequence[ReportTable]
    notes: Sequence[str]
    leading_tables: int = 0  # how many come before the charts on an HTML page
    chart: RatioChart | None = None
    plots: Sequence[Plot] = ()
    text_charts: Mapping[str, Sequence[str]] = field(default_factory=dict)


def render(page: Page, style: str) -> str:
    if style == "html":
        from workbench.reports.html import fill

        return fill("page.html", page.plots, page=page)
    if style == "md":
        return "\n".join(_markdown(page)) + "\n"
    text = io.StringIO()
    print_page(page, text)
    return text.getvalue()


def print_page(page: Page, file: TextIO) -> None:
    """The conclusions come last, where a terminal leaves the reader."""
    console = console_for(file)
    console.print(Text(one_line(page.title), "bold"))
    for table in page.tables:
        print_table(table, console)
    for title, lines in page.text_charts.items():
        console.print(Text(f"\n{one_line(title)}", "bold"))
        for line in lines:
            console.print(f"  {one_line(line)}", soft_wrap=True)
    console.print()
    for lines, style in ((page.notes, ""), (page.cautions, "yellow"), (page.conclusions, "bold")):
        for line in lines:
            console.print(Text(one_line(line), style))


def _markdown(page: Page) -> Iterator[str]:
    yield from (f"# {markdown.escaped(page.title)}", "")
    yield from (f"- **{markdown.escaped(line)}**" for line in page.conclusions)
    yield from (f"- {markdown.escaped(line)}" for line in page.cautions)
    charts = {page.chart.title: page.chart.text_lines()} if page.chart else {}
    for title, lines in {**charts, **page.text_charts}.items():
        # Indented, not fenced: nothing in a name can end such a block.
        yield from ("", f"## {markdown.escaped(title)}", "", *(f"    {one_line(line)}" for line in lines))
    for table in page.tables:
        yield from ("", f"## {markdown.escaped(table.title)}", "", *markdown.table_lines(table))
    if page.notes:
        yield from ("", "## Notes", "", *(f"- {markdown.escaped(line)}" for line in page.notes))
