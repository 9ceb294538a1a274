"""What every workbench app has: the themes, the style sheet and Ctrl+C."""

from typing import ClassVar, TypeVar

from textual.app import App
from textual.binding import Binding, BindingType

from workbench.tui.palette import DARK, LIGHT

Result = TypeVar("Result")


class Shell(App[Result]):
    CSS_PATH = "workbench.tcss"
    TITLE = "workbench"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", show=False, priority=True)]

    def __init__(self) -> None:
        super().__init__()
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = DARK.name

    def action_toggle_dark(self) -> None:
        self.theme = LIGHT.name if self.current_theme.dark else DARK.name
