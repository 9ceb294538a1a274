"""A panel of wrapped sentences."""

from collections.abc import Callable, Sequence

from rich.text import Text

from workbench.tui.frame import Frame
from workbench.tui.widgets.canvas import Panel

_BORDER_COLUMNS, _BORDER_ROWS = 4, 2


class TextPanel(Panel):
    def __init__(
        self, write: Callable[[Frame], tuple[str, Sequence[Text]]], *, id: str | None = None, keep_end: bool = False
    ) -> None:
        """What does not fit is cut from the end, or with `keep_end` from the middle."""
        super().__init__(id=id)
        self._write = write
        self._keep_end = keep_end

    def fit(self, frame: Frame, width: int, most: int) -> int:
        """Takes the rows that its text needs, and says how many. With no text it hides."""
        lines = self._wrapped(self._write(frame)[1], max(1, width - _BORDER_COLUMNS))
        self.display = bool(lines) and most > _BORDER_ROWS
        self.styles.height = rows = min(most, len(lines) + _BORDER_ROWS) if self.display else 0
        return rows

    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        title, paragraphs = self._write(frame)
        self.caption(title)
        lines = self._wrapped(paragraphs, width)
        if len(lines) > height >= 3 and self._keep_end:
            lines[1 : len(lines) - height + 2] = [Text("…", frame.palette.muted)]
        elif len(lines) > height:
            lines[height - 1].truncate(width - 2)
            lines[height - 1].append(" …", frame.palette.muted)
        return lines

    def _wrapped(self, paragraphs: Sequence[Text], width: int) -> list[Text]:
        return [line for paragraph in paragraphs for line in paragraph.wrap(self.app.console, width)]
