"""The formats of a report and of a page. Each is a module that is loaded only when it is asked for."""

import importlib
from typing import TYPE_CHECKING

from msgspec import UNSET
from msgspec.structs import replace

from workbench.analysis.results import Report

if TYPE_CHECKING:
    from workbench.reports.page import Page

FORMATS = {
    "text": "text",
    "csv": "csv",
    "md": "markdown",
    "html": "html",
    "card": "card",
    "junit": "junit",
    "nodes": "node_list",
    "inventory": "inventory",
    "ticks": "ticks_layout",
}
_SHOW_OK_RECORDS = ("html", "card", "junit", "inventory")


def shows_ok_records(style: str, *, checks: bool) -> bool:
    return checks or style in _SHOW_OK_RECORDS


def render(report: Report, style: str, *, checks: bool = False) -> str:
    """`checks` adds a row for every check record. HTML and JUnit always have them, in groups."""
    from workbench.reports.report_page import report_page

    if style in ("text", "md"):
        return render_page(report_page(report, checks=checks), style)
    module = importlib.import_module(f"workbench.reports.{FORMATS[style]}")
    text: str = module.render(without_checks(report) if style == "csv" and not checks else report)
    return text


def without_checks(report: Report) -> Report:
    """For output that was not asked for with `--checks`. The JSON then has no such key."""
    return replace(report, nodes={name: replace(node, checks=UNSET) for name, node in report.nodes.items()})


def render_page(page: "Page", style: str) -> str:
    """As text, md or html."""
    text: str = importlib.import_module(f"workbench.reports.{FORMATS[style]}").render_page(page)
    return text
