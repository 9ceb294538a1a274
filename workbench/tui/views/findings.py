"""What is wrong, where, since when, and what to try."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult

from workbench.reports import phrases
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.views.base import View
from workbench.tui.widgets.findings import Findings
from workbench.tui.widgets.text_panel import TextPanel


class FindingsView(View):
    KEYS: ClassVar[dict[str, str]] = {"↑ ↓": "pick a finding", "Enter": "go to its place and time"}

    def compose(self) -> ComposeResult:
        yield Findings()
        yield TextPanel(self._in_full)

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        prose = self.query_one(TextPanel)
        prose.display, prose.styles.height = bool(frame.report.findings), 9

    def _in_full(self, frame: Frame) -> tuple[str, list[Text]]:
        if (finding := self.query_one(Findings).current) is None:
            return "", []
        title = " · ".join(filter(None, (finding.code, phrases.place(finding), phrases.during(finding, frame.report))))
        return title, [safe_text(finding.message), Text(), safe_text(f"Try: {finding.remedy}", frame.palette.accent)]
