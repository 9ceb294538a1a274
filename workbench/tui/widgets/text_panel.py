"""A panel of wrapped sentences."""

from collections.abc import Callable, Sequence

from rich.text import Text

from workbench.tui.frame import Frame
from workbench.tui.widgets.canvas import Panel


class TextPanel(Panel):
    def __init__(self, write: Callable[[Frame], tuple[str, Sequence[Text]]], *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._write = write

    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        title, paragraphs = self._write(frame)
        self.caption(title)
        lines = [line for paragraph in paragraphs for line in paragraph.wrap(self.app.console, width)]
        if len(lines) > height >= 3:  # The end of a failure's stderr says the most.
            lines[1 : len(lines) - height + 2] = [Text("…", frame.palette.muted)]
        return lines
