"""What every workbench app has: the themes, the style sheet and Ctrl+C."""

import io
import os
import sys
from contextlib import suppress
from typing import ClassVar, TypeVar

from textual.app import App
from textual.binding import Binding, BindingType

from workbench.tui.palette import DARK, LIGHT

Result = TypeVar("Result")


class _HangupSafeWriter(io.TextIOWrapper):
    """When a terminal hangs up, Textual's writer thread dies of the error and the app then waits for it forever."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            super().flush()


class BaseApp(App[Result]):
    CSS_PATH = "workbench.tcss"
    TITLE = "workbench"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", show=False, priority=True)]

    def __init__(self) -> None:
        super().__init__()
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = DARK.name

    def show(self) -> Result | None:
        """Run in the terminal. Textual draws on stderr, and we want it on stdout, which is known to be the terminal."""
        before = sys.__stderr__
        sys.__stderr__ = _HangupSafeWriter(os.fdopen(os.dup(1), "wb"), encoding="utf-8", errors="replace")  # type: ignore[misc]
        try:
            return self.run()
        finally:
            sys.__stderr__ = before  # type: ignore[misc]

    def action_toggle_dark(self) -> None:
        self.theme = LIGHT.name if self.current_theme.dark else DARK.name
