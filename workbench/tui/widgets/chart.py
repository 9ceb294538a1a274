"""Line charts, drawn by plotext."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rich.text import Text
from textual.color import Color

from workbench.reports import units
from workbench.state.history import Series
from workbench.tui.frame import Frame
from workbench.tui.glyphs import words
from workbench.tui.palette import Palette
from workbench.tui.widgets.canvas import Panel

Points = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Line:
    points: Points
    label: str = ""
    colour: int = 0  # a place in the palette's series


@dataclass(frozen=True)
class Axis:
    """Without limits it fits the data, from zero unless it is logarithmic."""

    label: Callable[[float], str] = units.short
    log: bool = False
    low: float | None = None
    high: float | None = None
    binary: bool = False  # round values are powers of two


@dataclass(frozen=True)
class Plot:
    title: str
    lines: tuple[Line, ...]
    x: Axis = Axis()
    y: Axis = Axis()
    dots: bool = False
    empty: str = "No readings."


def over_time(series: Series, start: float, scale: float = 1.0) -> Points:
    return tuple((t - start, v * scale) for t, v in zip(series.times, series.values, strict=True) if v is not None)


def time_axis(lines: Sequence[Line]) -> Axis:
    times = [x for line in lines for x, _ in line.points[:1] + line.points[-1:]] or [0]
    low = math.floor(max(0, min(times)))
    return Axis(units.clock, low=low, high=max(math.ceil(max(times)), low + 10))


class Chart(Panel):
    def __init__(self, plot: Callable[[Frame], Plot], *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self._plot = plot
        self._drawn: object = None

    def draw(self, frame: Frame, width: int, height: int) -> Sequence[Text]:
        plot, palette = self._plot(frame), frame.palette
        if (plot, palette, width, height) == self._drawn:
            return self._lines
        self._drawn = plot, palette, width, height
        labels = {line.label: line.colour for line in plot.lines if line.label and line.points}
        legend = (words(f"● {label}", _colour(palette, colour)) for label, colour in labels.items())
        self.caption(plot.title, Text("  ").join(legend))
        lines = [
            Line(points, line.label, line.colour)
            for line in plot.lines
            if (points := tuple((x, y) for x, y in line.points if _drawable(x, plot.x) and _drawable(y, plot.y)))
        ]
        if not lines:
            return self.centred(plot.empty, frame)
        return _render(plot, lines, palette, width, height) if width >= 16 and height >= 3 else []


def _render(plot: Plot, lines: Sequence[Line], palette: Palette, width: int, height: int) -> list[Text]:
    import plotext  # Slow to import, and the first frame may not need it.

    figure = plotext.figure
    figure.clear()
    plotext.terminal.limit(False, False)
    figure.theme("colorless")
    figure.plot_size(width, height)
    # plotext paints a white background behind any ink that has none.
    paper = Color.parse(palette.background).rgb
    muted = plotext.pixel(Color.parse(palette.muted).rgb, paper)
    figure.axes(False)
    figure.axes(pixel=plotext.pixel(Color.parse(palette.faint).rgb, paper), axis=[0, 1] if height > 8 else 1, side=0)
    for index, (name, axis, count) in enumerate((("x", plot.x, width // 12), ("y", plot.y, (height + 1) // 3))):
        low, high, marks = _scale(axis, [point[index] for line in lines for point in line.points], count)
        labels = [axis.label(mark) if name == "x" else f"{axis.label(mark):>4}" for mark in marks]
        ruler = figure.ruler(name)
        ruler.lim(low, high)
        ruler.ticks([_position(mark, axis) for mark in marks], labels)
        ruler.pixel(muted)
    for line in lines:
        pixel = plotext.pixel(Color.parse(_colour(palette, line.colour)).rgb)
        points = _thinned(line.points, 2 * width)
        xs, ys = [_position(x, plot.x) for x, _ in points], [_position(y, plot.y) for _, y in points]
        figure.draw(figure.signal(xs, ys, marker=plotext.marker("braille", pixel)).lines())
        if plot.dots:
            figure.draw(figure.signal(xs, ys, marker=plotext.marker("•", pixel)))
    return [Text.from_ansi(row) for row in figure.build().string().split("\n")[:height]]


def _colour(palette: Palette, index: int) -> str:
    return palette.series[index % len(palette.series)]


def _drawable(value: float, axis: Axis) -> bool:
    return abs(value) < 1e100 and (value > 0 or not axis.log)


def _position(value: float, axis: Axis) -> float:
    return math.log2(value) if axis.log else value


def _thinned(points: Points, most: int) -> Points:
    """Each stretch keeps its lowest and its highest point, so that a dip is never smoothed away."""
    if len(points) <= most:
        return points
    step = math.ceil(2 * len(points) / most)
    stretches = (sorted(points[start : start + step], key=lambda p: p[1]) for start in range(0, len(points), step))
    return tuple(point for stretch in stretches for point in sorted({stretch[0], stretch[-1]}))


def _scale(axis: Axis, values: Sequence[float], count: int) -> tuple[float, float, list[float]]:
    """The limits as positions, and round values to mark between them."""
    count = max(2, min(count, 8))
    if axis.log:
        base, log = (2.0, math.log2) if axis.binary else (10.0, math.log10)
        first, last = math.floor(log(min(values))), math.ceil(log(max(values)))
        last += first == last
        marks = [base**power for power in range(first, last + 1, math.ceil((last - first) / count))]
        return math.log2(base**first), math.log2(base**last), marks
    low = min(0.0, *values) if axis.low is None else axis.low
    high = max(max(values) * (1.05 if axis.high is None else 1), axis.high or 0)
    high = high if high > low + 1e-9 else low + 1
    rough = (high - low) / count
    decade = 10.0 ** math.floor(math.log10(rough))
    steps = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600) if axis.label is units.clock else ()
    step = next(each for each in (*steps, *(decade * m for m in (1, 2, 5, 10))) if each >= rough)
    if axis.high is None:
        high = math.ceil(high / step) * step
    return low, high, [step * n for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]
