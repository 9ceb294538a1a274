"""Events and the jobs' own output."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from workbench.reports import phrases
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.views.base import View
from workbench.tui.widgets.event_log import EventLog
from workbench.tui.widgets.text_panel import TextPanel


class Events(View):
    KEYS: ClassVar[dict[str, str]] = {"↑ ↓": "pick a line", "Enter": "go to its time", "o": "hide or show the logs"}
    BINDINGS: ClassVar[list[BindingType]] = [Binding("o", "toggle_logs", "Logs")]

    def compose(self) -> ComposeResult:
        log = EventLog()
        log.logs = True
        yield log
        yield TextPanel(self._in_full)

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        self.query_one(TextPanel).styles.height = 7 if height >= 30 else 4

    def action_toggle_logs(self) -> None:
        log = self.query_one(EventLog)
        log.logs = not log.logs

    def _in_full(self, frame: Frame) -> tuple[str, list[Text]]:
        entry = self.query_one(EventLog).current
        return (
            (f"{entry.event.kind} {phrases.place(entry.event)}".strip(), [safe_text(entry.text)]) if entry else ("", [])
        )
