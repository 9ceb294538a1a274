"""The formats of a report. Each is a module with `render(report) -> str`, loaded only when it is asked for."""

import importlib

from workbench.analysis.results import Report

FORMATS = {
    "text": "text",
    "csv": "csv",
    "md": "markdown",
    "html": "html",
    "junit": "junit",
    "nodes": "node_list",
    "ticks": "ticks_layout",
}


def render(report: Report, style: str) -> str:
    text: str = importlib.import_module(f"workbench.reports.{FORMATS[style]}").render(report)
    return text
