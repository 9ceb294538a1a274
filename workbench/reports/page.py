"""A result as conclusions, tables and charts, for text, Markdown or HTML to lay out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from workbench.analysis.results import Verdict
from workbench.reports.plots import Plot
from workbench.reports.ratio_chart import RatioChart
from workbench.reports.tables import ReportTable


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
    # By title. An item's later lines are its details.
    sections: Mapping[str, Sequence[str]] = field(default_factory=dict)
    headline: str | None = None  # the verdict of all nodes
    verdicts: Sequence[str] = ()  # the lines that go with it
