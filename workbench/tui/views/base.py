"""What the app needs of a view."""

from functools import cached_property
from typing import ClassVar

from textual.containers import Vertical
from textual.geometry import Size
from textual.widget import Widget

from workbench.analysis.outside_jobs.results import OutsideJob
from workbench.tui.frame import Frame
from workbench.tui.widgets.canvas import Canvas
from workbench.tui.widgets.table import Table

_OTHER_ROWS = 4  # the header, the timeline and the keys


class View(Vertical):
    KEYS: ClassVar[dict[str, str]] = {}  # this view's own keys
    TERMS: ClassVar[tuple[str, ...]] = ()  # those that its help explains
    ZOOMS: ClassVar[bool] = False  # whether it has charts that follow the zoom

    shows_checks = False  # those of the selected node
    _frame: Frame | None = None
    _laid_out_for: Size | None = None

    @property
    def ready(self) -> bool:
        """Whether all its widgets exist. Textual adds and removes them one by one, and timers fire in between."""
        return self.is_mounted and self.is_attached and self.app.is_running

    @property
    def job(self) -> OutsideJob | None:
        """The one that it charts."""
        return None

    def pick(self, job: OutsideJob) -> None:
        """Put the cursor on this job, if it lists jobs."""

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        """Show, hide and size the parts for this much room."""

    @cached_property
    def _canvases(self) -> list[Canvas]:
        return list(self.query(Canvas))

    def show(self, frame: Frame) -> None:
        self._frame = frame
        for canvas in self._canvases:  # What is picked in a table decides the rest.
            if isinstance(canvas, Table) and canvas.can_focus:
                canvas.load(frame)
        # A view that is hidden has no size yet, but will get this one.
        self._laid_out_for = screen = self.screen.size
        self.lay_out(frame, screen.width, max(1, screen.height - _OTHER_ROWS))
        for canvas in self._canvases:
            if not _is_displayed(canvas):
                canvas.release_frame()
                continue
            if isinstance(canvas, Table) and not canvas.can_focus:
                canvas.load(frame)
            canvas.show(frame)

    def release_frame(self) -> None:
        if self._frame:
            self._frame = None
            for canvas in self._canvases:
                canvas.release_frame()

    def take_focus(self) -> None:
        if self.display:
            self.screen.set_focus(next((each for each in self._canvases if each.can_focus and each.display), None))

    def on_resize(self) -> None:
        if self._frame and self.ready and self.screen.size != self._laid_out_for:
            self.show(self._frame)


def _is_displayed(canvas: Canvas) -> bool:
    return all(node.display for node in canvas.ancestors_with_self if isinstance(node, Widget))
