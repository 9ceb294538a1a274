"""One of a list."""

from collections.abc import Sequence
from typing import ClassVar

from rich.cells import cell_len, set_cell_size
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import OptionList

from workbench.protocol.text import one_line
from workbench.tui.dialogs.base import Dialog


class Choose(Dialog[int | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "answer(None)")]

    def __init__(self, question: str, choices: Sequence[tuple[str, str]]) -> None:
        """A choice is a name and a few words about it."""
        super().__init__()
        self._question = question
        self._choices = [(one_line(name), one_line(about)) for name, about in choices]

    def compose(self) -> ComposeResult:
        width = min(46, max(cell_len(name) for name, _ in self._choices))
        with Vertical(classes="dialog") as box:
            box.border_title, box.border_subtitle = self._question, "↑↓ · Enter · Esc"
            yield OptionList(
                *(Text.assemble((set_cell_size(name, width), "bold"), f"  {about}") for name, about in self._choices),
                compact=True,
            )

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.action_answer(event.option_index)
