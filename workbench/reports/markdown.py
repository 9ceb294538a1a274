"""A page as Markdown."""

import re
from collections.abc import Iterator

from workbench.protocol.text import one_line, plain
from workbench.reports.page import Page
from workbench.reports.tables import ReportTable

# An underscore inside a word is no emphasis. A colon before // and a dot after www would make links.
_SPECIAL = re.compile(r"[\\`*\[\]<>|#~&!$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)[.)]")


def render_page(page: Page) -> str:
    return "\n".join(_lines(page)) + "\n"


def escaped(text: str) -> str:
    return _SPECIAL.sub(lambda found: f"\\{found[0]}", one_line(text).strip())


def _lines(page: Page) -> Iterator[str]:
    if page.headline:
        yield from (f"# {escaped(page.headline)}", "", *(f"- {escaped(line)}" for line in page.verdicts), "")
    yield from (f"{'##' if page.headline else '#'} {escaped(page.title)}", "")
    yield from (f"- **{escaped(line)}**" for line in page.conclusions)
    yield from (f"- {escaped(line)}" for line in page.cautions)
    charts = {page.chart.title: page.chart.text_lines()} if page.chart else {}
    for title, lines in {**charts, **page.text_charts}.items():
        # Indented, not fenced: nothing in a name can end such a block.
        yield from ("", f"## {escaped(title)}", "", *(f"    {one_line(line)}" for line in lines))
    for title, items in page.sections.items():
        yield from ("", f"## {escaped(title)}", "")
        for item in items:
            first, *rest = plain(item).split("\n")
            yield f"- {escaped(first)}"
            yield from (f"  - {escaped(more)}" for more in rest if more.strip())
    for table in page.tables:
        yield from ("", f"## {escaped(table.title)}", "", *table_lines(table))
    if page.notes:
        yield from ("", "## Notes", "", *(f"- {escaped(line)}" for line in page.notes))


def table_lines(table: ReportTable) -> Iterator[str]:
    rule = ["---" if index < table.labels else "---:" for index in range(len(table.headings))]
    for cells in (map(escaped, table.headings), rule, *(map(escaped, row) for row in table.rows)):
        yield f"| {' | '.join(cells)} |"
