"""What is wrong, where, since when and what to try; which nodes pass, and what was not checked."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult

from workbench.analysis.results import Subject
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.verdict import passing_lines
from workbench.tui.views.base import View
from workbench.tui.widgets.findings import Findings
from workbench.tui.widgets.text_panel import TextPanel

_LISTED_GPUS = 2


class FindingsView(View):
    KEYS: ClassVar[dict[str, str]] = {"↑ ↓": "pick a finding", "Enter": "go to its place and time"}

    def compose(self) -> ComposeResult:
        yield Findings()
        yield TextPanel(self._in_full, id="in-full")
        yield TextPanel(_passing, id="passing")

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        findings, passing = self.query_one(Findings), self.query_one("#passing", TextPanel)
        self.query_one("#in-full").display = findings.count > 0
        height -= passing.fit(frame, width, height // 4 if findings.count else height // 2)
        findings.styles.height = min(findings.count + 3, height - max(7, height // 4)) if findings.count else "1fr"

    def _in_full(self, frame: Frame) -> tuple[str, list[Text]]:
        if (row := self.query_one(Findings).current) is None:
            return "", []
        title = " · ".join(filter(None, (row.node, row.code, frame.clock.during(row.start, row.end))))
        first, *further = map(safe_text, row.evidence)
        parts = [safe_text(part, frame.palette.muted) for gpu in row.gpus[:_LISTED_GPUS] if (part := _identity(gpu))]
        return title, [first, safe_text(f"Try: {row.remedy}", frame.palette.accent), *further, *parts]


def _identity(gpu: Subject) -> str:
    known = [each for each in (gpu.serial and f"serial {gpu.serial}", gpu.pci_bus_id, gpu.uuid) if each]
    return f"GPU {gpu.gpu}: {', '.join(known)}" if known else ""


def _passing(frame: Frame) -> tuple[str, list[Text]]:
    if frame.loading is not None or frame.share_read is not None or not (lines := passing_lines(frame.whole.report)):
        return "", []
    return "Checks (a pass is not proof that there is no fault)", list(map(safe_text, lines))
