"""A few lines that explain the terms on a view."""

from collections.abc import Callable, Sequence

from rich.text import Text

from workbench.tui.frame import Frame
from workbench.tui.terms import TERMS
from workbench.tui.widgets.canvas import Canvas

_GAP = 4


class Explanation(Canvas):
    def __init__(self, terms: Callable[[Frame], Sequence[str]]) -> None:
        super().__init__()
        self._terms = terms

    def fit(self, frame: Frame, width: int, most: int = 3) -> int:
        """Takes the lines that it needs, and says how many."""
        lines = min(most, len(self.draw(frame, width, most)))
        self.display, self.styles.height = lines > 0, lines
        return lines

    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        lines: list[Text] = []
        for term in self._terms(frame):
            sentence = Text.assemble(term, (f": {TERMS[term]}", frame.palette.muted))
            if lines and lines[-1].cell_len + _GAP + sentence.cell_len <= width:
                lines[-1].append(" " * _GAP).append_text(sentence)
            else:
                lines.append(Text.assemble(" ", sentence))
        return lines
