"""Line charts, drawn by plotext."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from rich.text import Text
from textual import events
from textual.color import Color

from workbench.reports.plots import Line, Mark, Plot, Points
from workbench.reports.scales import Axis
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.palette import Palette
from workbench.tui.widgets.canvas import Panel

_PIECE = re.compile(r"((?:\x1b\[[0-9;]*m)*)([^\x1b]+)")
_MARK = "▀"
_FOREGROUND = re.compile(r"38;2;(\d+);(\d+);(\d+)")


class Chart(Panel):
    def __init__(self, plot: Callable[[Frame], Plot], *, id: str | None = None, idle_every_s: int = 1) -> None:
        """Charts are most of what an idle screen costs, so in a live watch one may be redrawn less often."""
        super().__init__(id=id)
        self._plot = plot
        self._idle_every_s = idle_every_s
        self._drawn: object = None
        self._drawn_idle: object = None
        self._has_lines = False

    def on_resize(self, event: events.Resize) -> None:
        """A view that is opened shows its text first, and its charts a frame later."""
        event.prevent_default()
        self.call_after_refresh(self.redraw)

    def draw(self, frame: Frame, width: int, height: int) -> Sequence[Text]:
        palette, idle = frame.palette, None
        if self._idle_every_s > 1 and frame.following and frame.report.status == "watched":
            idle = frame.snapshot.time // self._idle_every_s, frame.place, frame.clock, palette, width, height
            if idle == self._drawn_idle and self._has_lines:
                return self._lines
        self._drawn_idle = idle
        plot = self._plot(frame)
        if (plot, palette, width, height) == self._drawn:
            return self._lines
        if "plotext" not in sys.modules:  # The viewer imports it after the first frame.
            return []
        self._drawn = plot, palette, width, height
        labels = {line.label: line.colour for line in plot.lines if line.label and line.points}
        legend = (safe_text(f"● {label}", _colour(palette, colour)) for label, colour in labels.items())
        self.caption(plot.title, Text("  ").join(legend))
        lines = plot.drawable()
        self._has_lines = any(len(line.points) > 1 for line in lines)
        if not lines:
            return self.centred(plot.empty, frame)
        if not plot.dots and not self._has_lines:
            return []
        return _render(plot, lines, palette, width, height) if width >= 16 and height >= 3 else []


def _render(plot: Plot, lines: Sequence[Line], palette: Palette, width: int, height: int) -> list[Text]:
    import plotext

    marks = plot.marks_between(plot.x.low or 0, plot.x.high or 0) if height > 3 else []
    height -= bool(marks)
    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.theme("colorless")
    figure.plot_size(width, height)
    muted = plotext.pixel(Color.parse(palette.muted).rgb)
    figure.axes(False)
    figure.axes(pixel=plotext.pixel(Color.parse(palette.faint).rgb), axis=[0, 1] if height > 8 else 1, side=0)
    for index, (name, axis, count) in enumerate((("x", plot.x, width // 12), ("y", plot.y, (height + 1) // 3))):
        low, high, ticks = axis.scale([point[index] for line in lines for point in line.points], count)
        labels = [axis.label(mark) if name == "x" else f"{axis.label(mark):>4}" for mark in ticks]
        ruler = figure.ruler(name)
        ruler.lim(low, high)
        ruler.ticks([axis.position(mark) for mark in ticks], labels)
        ruler.pixel(muted)
    gutter = max(map(len, labels), default=0) + (height > 8)
    # plotext spends 30 µs on a point, so it is given none that would not change the picture.
    dot = (high - low) / (4 * height)
    if plot.cursor is not None:
        pixel = plotext.pixel(Color.parse(palette.muted).rgb)
        figure.draw(figure.signal([plot.cursor] * 2, [low, high], marker=plotext.marker("┊", pixel)).lines())
    thinned = (replace(line, points=_thinned(line.points, plot.x, width - gutter)) for line in lines)
    for line in dict.fromkeys(thinned if plot.dots else (_without_level_runs(line, plot.y, dot) for line in thinned)):
        pixel, points = plotext.pixel(Color.parse(_colour(palette, line.colour)).rgb), line.points
        xs, ys = [plot.x.position(x) for x, _ in points], [plot.y.position(y) for _, y in points]
        figure.draw(figure.signal(xs, ys, marker=plotext.marker("braille", pixel)).lines())
        if plot.dots and line.colour is not None:
            figure.draw(figure.signal(xs, ys, marker=plotext.marker("•", pixel)))
    rows = [_parsed(row) for row in figure.build().string().split("\n")[:height]]
    return [_marks_row(marks, plot.x, palette, width, gutter), *rows] if marks else rows


def _marks_row(marks: Sequence[Mark], axis: Axis, palette: Palette, width: int, gutter: int) -> Text:
    """A bar over the stretch of each finding, with its name where that fits. The axis starts after `gutter` columns."""
    low, high, cells = axis.low or 0, axis.high or 1, [(" ", "")] * width
    bars = []
    for mark in marks:
        first, last = (gutter + round((x - low) / (high - low) * (width - gutter - 1)) for x in (mark.start, mark.end))
        cells[first : last + 1] = [(_MARK, palette.status(mark.severity))] * (last + 1 - first)
        bars.append((mark, first, last))
    for mark, first, last in reversed(bars):
        name, colour = f" {mark.label} ", palette.status(mark.severity)
        for start, beneath in ((last + 1, (" ", "")), (first - len(name), (" ", "")), (first + 1, (_MARK, colour))):
            if start >= 0 and cells[start : start + len(name)] == [beneath] * len(name):
                cells[start : start + len(name)] = [(character, colour) for character in name]
                break
    return Text.assemble(*(("".join(c for c, _ in run), style) for style, run in groupby(cells, itemgetter(1))))


def _parsed(row: str) -> Text:
    """Only the foreground colour is kept. Rich's own ANSI parser takes as long as drawing the chart does."""
    line, style = Text(), ""
    for codes, text in _PIECE.findall(row):
        if foreground := _FOREGROUND.search(codes):
            style = "#{:02x}{:02x}{:02x}".format(*map(int, foreground.groups()))
        line.append(text, "" if text.isspace() else style)
    return line


def _colour(palette: Palette, index: int | None) -> str:
    return palette.muted if index is None else palette.series[index % len(palette.series)]


def _without_level_runs(line: Line, axis: Axis, dot: float) -> Line:
    """Without the points inside a stretch that stays on one row of dots."""
    rows = (list(level) for _, level in groupby(line.points, lambda point: axis.position(point[1]) // dot))
    return replace(line, points=tuple(point for row in rows for point in row[:1] + row[1:][-1:]))


def _thinned(points: Points, axis: Axis, columns: int) -> Points:
    """Each column keeps its lowest and its highest point, so that a dip is never smoothed away."""
    if len(points) <= 2 * columns:
        return points
    column = (axis.position(points[-1][0]) - axis.position(points[0][0])) / columns or 1
    stretches = (sorted(own, key=itemgetter(1)) for _, own in groupby(points, lambda p: axis.position(p[0]) // column))
    return tuple(point for stretch in stretches for point in sorted({stretch[0], stretch[-1]}))
