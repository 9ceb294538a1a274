"""What the app needs of a view."""

from typing import ClassVar

from textual.containers import Vertical
from textual.widget import Widget

from workbench.tui.frame import Frame
from workbench.tui.widgets.canvas import Canvas
from workbench.tui.widgets.table import Table


class View(Vertical):
    KEYS: ClassVar[dict[str, str]] = {}  # this view's own keys

    _frame: Frame | None = None

    @property
    def ready(self) -> bool:
        """Whether all its widgets exist. Textual adds and removes them one by one, and timers fire in between."""
        return self.is_mounted and self.is_attached and self.app.is_running

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        """Show, hide and size the parts for this much room."""

    def show(self, frame: Frame) -> None:
        self._frame = frame
        for rows in self.query(Table):  # What is picked in a table decides the rest.
            if rows.can_focus:
                rows.load(frame)
        self.lay_out(frame, *(self.size if self.size.width else self.screen.size))
        for canvas in self.query(Canvas):
            if all(node.display for node in canvas.ancestors_with_self if isinstance(node, Widget)):
                if isinstance(canvas, Table) and not canvas.can_focus:
                    canvas.load(frame)
                canvas.show(frame)

    def take_focus(self) -> None:
        first = next((each for each in self.query(Canvas) if each.can_focus and each.display), None)
        self.screen.set_focus(first)

    def on_resize(self) -> None:
        if self._frame and self.ready:
            self.show(self._frame)
