"""The findings, the gravest first."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from workbench.analysis.results import Finding
from workbench.reports import phrases
from workbench.tui.frame import DeviceId, Frame, Seek, SelectDevice
from workbench.tui.glyphs import safe_text
from workbench.tui.widgets.table import Column, Table


class Findings(Table[Finding]):
    headed = False

    def items(self, frame: Frame) -> Sequence[Finding]:
        self.title("Findings")
        return [each for each in frame.report.findings if frame.matches(each.code, each.node, each.message)]

    def empty(self, frame: Frame) -> str:
        return frame.hint("findings") if frame.filter else "No findings up to this time."

    def columns(self, frame: Frame, items: Sequence[Finding]) -> Sequence[Column]:
        return [
            Column("code", "", 2 + max(len(each.code) for each in items)),
            Column("place", "", min(18, max(cell_len(phrases.place(each)) for each in items))),
            Column("message", "", 24, grow=1),
            Column("when", "", max(len(phrases.during(each, frame.report)) for each in items), right=True, rank=1),
        ]

    def cells(self, frame: Frame, item: Finding, widths: dict[str, int]) -> dict[str, Text | str]:
        return {
            "code": Text(f"{phrases.SEVERITY_MARKS[item.severity]} {item.code}", frame.palette.status(item.severity)),
            "place": safe_text(phrases.place(item), "bold"),
            "message": safe_text(item.message.removeprefix(f"{item.node} GPU {item.gpu} ")),
            "when": Text(phrases.during(item, frame.report), frame.palette.muted),
        }

    def chosen(self, item: Finding) -> None:
        # A little way in, so that the charts show it beginning.
        self.post_message(Seek(min(item.end, item.start + 10)))
        if item.node:
            self.post_message(SelectDevice(DeviceId(item.node, item.gpu), enter=True))
