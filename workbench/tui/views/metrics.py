"""Every metric that a workload or a user's command reports, whatever its name."""

from collections.abc import Sequence
from typing import ClassVar

from rich.cells import cell_len
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal

from workbench.analysis.views.observations import ChartedMetric
from workbench.reports import units
from workbench.reports.plots import Plot
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.views import plots
from workbench.tui.views.base import View
from workbench.tui.widgets.chart import Chart
from workbench.tui.widgets.ranking import Ranked, ranking
from workbench.tui.widgets.table import Column, Table
from workbench.tui.widgets.text_panel import TextPanel


class MetricRows(Table[ChartedMetric]):
    def items(self, frame: Frame) -> Sequence[ChartedMetric]:
        self.title("Metrics")
        return [each for each in frame.results.metrics if frame.matches(each.summary.bench, each.summary.key)]

    def empty(self, frame: Frame) -> str:
        return frame.hint("metrics")

    def columns(self, frame: Frame, items: Sequence[ChartedMetric]) -> Sequence[Column]:
        summaries = [each.summary for each in items]
        bench = max(9, *(cell_len(each.bench) for each in summaries))
        name = max(6, *(cell_len(plots.metric_name(each.worst)) for each in summaries))
        place = max(cell_len(plots.place_name(each.worst.node, each.worst.gpu)) for each in summaries)
        columns = [
            Column("bench", "benchmark", min(bench, 12), grow=1, most=bench),
            Column("metric", "metric", min(name, 20), grow=2, most=name),
            Column("median", "median", 8, right=True),
            Column("unit", "unit", min(12, max(4, *(cell_len(each.worst.unit or "") for each in summaries)))),
            Column("better", "better", 6, rank=3),
        ]
        if any(len(each.rows) > 1 for each in summaries):
            columns += [Column("worst", "worst", 8, right=True, rank=1), Column("on", "on", min(20, place), rank=1)]
        if any(each.reference for each in summaries):
            columns += [Column("reference", "reference", 9, right=True, rank=2)]
        return columns

    def cells(self, frame: Frame, item: ChartedMetric, widths: dict[str, int]) -> dict[str, Text | str]:
        summary, palette = item.summary, frame.palette
        worst = summary.worst
        differs = worst.value != summary.median
        return {
            "bench": safe_text(summary.bench, "bold"),
            "metric": safe_text(plots.metric_name(worst)),
            "median": Text(units.number(summary.median), palette.accent),
            "unit": safe_text(worst.unit or "", palette.muted),
            "better": Text("higher" if worst.higher_is_better else "lower", palette.muted),
            "worst": units.number(worst.value if differs else None),
            "on": safe_text(plots.place_name(worst.node, worst.gpu) if differs else "", palette.muted),
            "reference": units.number(summary.reference),
        }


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
        self.query_one(TextPanel).display = width >= 110 and picked is not None and len(picked.summary.rows) > 1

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
        return f"{title}, against the median", ranking(shown, summary.median, largest, width, frame.palette)
