"""A report as Markdown."""

import re
from collections.abc import Iterator

from workbench.analysis.results import Report
from workbench.protocol.text import one_line, plain
from workbench.reports import phrases, summary, verdict
from workbench.reports.tables import ReportTable, report_tables

# An underscore inside a word is no emphasis. A colon before // and a dot after www would make links.
_SPECIAL = re.compile(r"[\\`*\[\]<>|#~&!$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)[.)]")


def render(report: Report) -> str:
    return "\n".join(_lines(report)) + "\n"


def escaped(text: str) -> str:
    return _SPECIAL.sub(lambda found: f"\\{found[0]}", one_line(text).strip())


def _lines(report: Report) -> Iterator[str]:
    simulated = "SIMULATED: " if report.simulated else ""
    yield from (
        f"# {simulated}{verdict.headline(report)}",
        "",
        *(f"- {escaped(line)}" for line in verdict.lines(report)),
        "",
    )
    yield from (f"## {escaped(summary.heading(report))}", "")
    yield " · ".join(f"**{each}**" for each in (summary.score_line(report), *phrases.caveats(report)))
    yield from ("", *(f"- {escaped(line)}" for line in summary.score_details(report)))
    for title, lines in summary.remarks(report).items():
        yield from ("", f"## {title}", "")
        for line in lines:
            first, *rest = plain(line).split("\n")
            yield f"- {escaped(first)}"
            yield from (f"  - {escaped(more)}" for more in rest if more.strip())
    for table in report_tables(report):
        yield from ("", f"## {escaped(table.title)}", "", *table_lines(table))


def table_lines(table: ReportTable) -> Iterator[str]:
    rule = ["---" if index < table.labels else "---:" for index in range(len(table.headings))]
    for cells in (map(escaped, table.headings), rule, *(map(escaped, row) for row in table.rows)):
        yield f"| {' | '.join(cells)} |"
