"""A yes or no, and a line of text."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Input, Static

from workbench.tui.dialogs.base import Dialog


class Confirm(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y,enter,q", "answer(True)"),
        Binding("n,escape", "answer(False)"),
    ]

    def __init__(self, question: str, consequence: str) -> None:
        super().__init__()
        self.question = question
        self._consequence = consequence

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title, box.border_subtitle = self.question, "y yes · n no"
            yield Static(Text(self._consequence))


class Ask(Dialog[str | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "answer(None)")]

    def __init__(self, question: str, example: str, value: str = "") -> None:
        super().__init__()
        self._question = question
        self._input = Input(value, placeholder=example, compact=True)

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title, box.border_subtitle = self._question, "Enter · Esc"
            yield self._input

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.action_answer(event.value.strip())
