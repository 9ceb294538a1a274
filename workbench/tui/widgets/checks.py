"""What was looked at on the selected GPU, or on its host and ports."""

from collections.abc import Sequence

from rich.text import Text

from workbench.analysis.results import CheckRecord
from workbench.reports import checks
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.widgets.device_details import selected_device
from workbench.tui.widgets.report_table import ReportRows, Shape
from workbench.tui.widgets.table import Column

_ORDER = ("fault", "unchecked", "ok")


class Checks(ReportRows[CheckRecord]):
    SHAPE = Shape(checks.HEADINGS, len(checks.HEADINGS), {"from": 1, "why": 2, "part": 1}, whole=["check"])

    def items(self, frame: Frame) -> Sequence[CheckRecord]:
        node, gpu = selected_device(frame)
        result = frame.report.nodes.get(node.name) if node else None
        index = gpu.index if gpu else None
        own = [
            each
            for each in (result.checks if result else ())
            if (each.subject.gpu if each.subject.kind == "gpu" else None) == index
        ]
        self.title("Checks")
        return sorted(own, key=lambda each: _ORDER.index(each.outcome))

    def columns(self, frame: Frame, items: Sequence[CheckRecord]) -> Sequence[Column]:
        is_one_part = len({each.subject for each in items}) == 1
        return [each for each in super().columns(frame, items) if not (is_one_part and each.key == "part")]

    def in_words(self, frame: Frame) -> tuple[str, list[Text]]:
        """The picked check's whole reason, which its row may have cut."""
        record = self.current
        return (record.title, [safe_text(record.reason)]) if record and record.reason else ("", [])

    def empty(self, frame: Frame) -> str:
        return "Nothing has been checked here yet."

    def row(self, item: CheckRecord) -> Sequence[str]:
        return checks.check_cells([item])
