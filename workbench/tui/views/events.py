"""Events and the jobs' own output."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from workbench.reports import phrases
from workbench.tui.frame import Frame
from workbench.tui.glyphs import words
from workbench.tui.views.base import View
from workbench.tui.widgets.event_log import Journal
from workbench.tui.widgets.text_panel import Prose


class Events(View):
    KEYS: ClassVar[dict[str, str]] = {"↑ ↓": "pick a line", "Enter": "go to its time", "o": "hide or show the logs"}
    BINDINGS: ClassVar[list[BindingType]] = [Binding("o", "toggle_logs", "Logs")]

    def compose(self) -> ComposeResult:
        journal = Journal()
        journal.logs = True
        yield journal
        yield Prose(self._in_full)

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        self.query_one(Prose).styles.height = 7 if height >= 30 else 4

    def action_toggle_logs(self) -> None:
        journal = self.query_one(Journal)
        journal.logs = not journal.logs

    def _in_full(self, frame: Frame) -> tuple[str, list[Text]]:
        entry = self.query_one(Journal).current
        return (f"{entry.event.kind} {phrases.place(entry.event)}".strip(), [words(entry.text)]) if entry else ("", [])
