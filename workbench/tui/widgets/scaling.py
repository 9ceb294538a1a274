"""How much of its rate a benchmark keeps on more devices."""

from collections.abc import Sequence

from workbench.analysis.results import ScalingResult
from workbench.reports import tables
from workbench.tui.frame import Frame
from workbench.tui.widgets.report_table import ReportRows, Shape


class Scaling(ReportRows[ScalingResult], can_focus=False):
    SHAPE = Shape(tables.SCALING_HEADINGS, 2, {}, "efficiency")

    def fit(self, frame: Frame, most: int) -> int:
        """Takes the rows that it needs, and says how many. With nothing to show it hides."""
        count = len(frame.report.scaling)
        self.display = count > 0 and most > 3
        self.styles.height = rows = min(most, count + 3) if self.display else 0
        return rows

    def items(self, frame: Frame) -> Sequence[ScalingResult]:
        self.title("Scaling")
        return frame.report.scaling

    def row(self, item: ScalingResult) -> Sequence[str]:
        return tables.scaling_cells(item)
