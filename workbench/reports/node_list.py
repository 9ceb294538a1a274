"""The nodes that fail, one a line, as `--nodes @FILE` reads them."""

from workbench.analysis.results import Report
from workbench.protocol.text import one_line


def render(report: Report) -> str:
    return "".join(f"{one_line(name)}\n" for name in report.failed_nodes())
