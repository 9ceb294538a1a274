"""The base of every widget here: lines of text, drawn from a frame and repainted only when they change."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, zip_longest

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text


class Canvas(Widget):
    ALLOW_SELECT = False

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._frame: Frame | None = None
        self._lines: Sequence[Text] = ()
        self._width_and_style = 0, Style()
        self._captions: tuple[str, Text | None] | None = None

    def draw(self, frame: Frame, width: int, height: int) -> Sequence[Text]:
        raise NotImplementedError

    def show(self, frame: Frame) -> None:
        self._frame = frame
        self.redraw()

    def release_frame(self) -> None:
        """Call it when it is hidden: an old frame holds a sample of every GPU in the fleet."""
        self._frame = None

    def redraw(self) -> None:
        width, height = self.content_size
        if self._frame and width and height:
            lines = self.draw(self._frame, width, height)
            if lines is not self._lines:
                pairs = zip_longest(map(_appearance, lines), map(_appearance, self._lines))
                changed = [Region(0, y, width, 1) for y, (new, old) in enumerate(pairs) if new != old]
                self._lines = lines
                if changed:
                    self.refresh(*changed)

    def caption(self, title: str, subtitle: Text | None = None) -> None:
        if (title, subtitle) != self._captions:
            self._captions = title, subtitle
            self.border_title, self.border_subtitle = safe_text(title), subtitle or None

    def centred(self, message: str, frame: Frame) -> list[Text]:
        width, height = self.content_size
        lines = safe_text(message, frame.palette.muted).wrap(self.app.console, width, justify="center")
        return [Text()] * ((height - len(lines)) // 2) + list(lines)

    def on_resize(self, event: events.Resize) -> None:
        self.redraw()

    def render_lines(self, crop: Region) -> list[Strip]:
        self._width_and_style = self.content_size.width, self.rich_style  # both too slow to ask for on every line
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        width, style = self._width_and_style
        if y >= len(self._lines):
            return Strip.blank(width, style)
        line = self._lines[y]
        if line.style or any(a.end > b.start for a, b in pairwise(line.spans)):
            # Wrapped once more, because Rich leaves out the base style of a text that has no spans.
            strip = Strip(Text.assemble(line).render(self.app.console)).apply_style(style)
        else:
            strip = Strip(_segments(line, style))
        return strip.adjust_cell_length(width, style)


class Panel(Canvas):
    """A canvas with a border and a title."""


def _appearance(line: Text) -> object:
    return line.plain, line.style, line.spans


def _segments(line: Text, base: Style) -> Iterator[Segment]:
    """For spans that do not overlap, which Rich's general way takes three times as long over."""
    plain, done = line.plain, 0
    for start, end, style in line.spans:
        if start > done:
            yield Segment(plain[done:start], base)
        yield Segment(plain[start:end], _over(base, style))
        done = end
    yield Segment(plain[done:], base)


@lru_cache(maxsize=2048)
def _over(base: Style, style: str | Style) -> Style:
    return base + (Style.parse(style) if isinstance(style, str) else style)
