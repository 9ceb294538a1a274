"""Every metric that a workload or a user's command reports, whatever its name."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal

from workbench.analysis.views.observations import ChartedMetric
from workbench.reports import tables
from workbench.reports.plots import Plot
from workbench.tui.frame import Frame
from workbench.tui.views import plots
from workbench.tui.views.base import View
from workbench.tui.widgets.chart import Chart
from workbench.tui.widgets.ranking import Ranked, ranking
from workbench.tui.widgets.report_table import ReportRows, Shape
from workbench.tui.widgets.text_panel import TextPanel


class MetricRows(ReportRows[ChartedMetric]):
    SHAPE = Shape(
        tables.METRIC_HEADINGS, 4, {"worst": 1, "on": 1, "reference": 2, "better": 3, "of it": 4}, "median", ["metric"]
    )

    def items(self, frame: Frame) -> Sequence[ChartedMetric]:
        self.title("Metrics")
        return [each for each in frame.results.metrics if frame.matches(each.summary.bench, each.summary.key)]

    def empty(self, frame: Frame) -> str:
        return frame.hint("metrics")

    def row(self, item: ChartedMetric) -> Sequence[str]:
        return tables.metric_cells(item.summary)


class Metrics(View):
    KEYS: ClassVar[dict[str, str]] = {"↑ ↓": "pick a metric"}

    def compose(self) -> ComposeResult:
        yield MetricRows()
        with Horizontal():
            yield Chart(self._plot)
            yield TextPanel(self._worst_first)

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        table = self.query_one(MetricRows)
        picked = table.current
        self.query_one(Horizontal).display = picked is not None
        table.styles.height = min(table.count + 3, height // 2) if picked else "1fr"
        # The best of several partners, such as a GPU's quickest peer, has no series over time.
        has_chart = self.query_one(Chart).display = picked is not None and bool(picked.series)
        has_room = width >= 110 and picked is not None and len(picked.summary.rows) > 1
        self.query_one(TextPanel).display = has_room or not has_chart

    def _plot(self, frame: Frame) -> Plot:
        picked = self.query_one(MetricRows).current
        return plots.metric(frame, picked) if picked else Plot("", ())

    def _worst_first(self, frame: Frame) -> tuple[str, list[Text]]:
        if (picked := self.query_one(MetricRows).current) is None:
            return "", []
        summary = picked.summary
        width, height = self.query_one(TextPanel).content_size
        shown = [Ranked(plots.place_name(row.node, row.gpu), row.value) for row in summary.rows[:height]]
        largest = max(abs(summary.rows[0].value), abs(summary.rows[-1].value))
        title = f"The worst {len(shown)} of {len(summary.rows):,}" if len(shown) < len(summary.rows) else "Worst first"
        return f"{title}, against the norm", ranking(shown, summary.norm or 0.0, largest, width, frame.palette)
