"""Charts as data, for the TUI and the HTML page to draw."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from workbench.analysis.results import Finding, Severity
from workbench.analysis.sweeps import CollectiveSweep, MimicSweep, TicksSweep
from workbench.reports import units
from workbench.reports.scales import Axis

Points = tuple[tuple[float, float], ...]
LINEAR = Axis()
SIZES = Axis(units.size, log=True, binary=True)
TIMES = Axis(units.microseconds, log=True)
_OUTLIER_COLOURS = (3, 2, 0, 1)
_NAMED_LINES = 3


@dataclass(frozen=True)
class Line:
    points: Points
    label: str = ""
    colour: int | None = 0  # a place in the palette's series; None is the baseline's grey


@dataclass(frozen=True)
class Mark:
    """A finding's stretch of a time axis."""

    start: float
    end: float
    label: str
    severity: Severity


@dataclass(frozen=True)
class Plot:
    title: str
    lines: tuple[Line, ...]
    x: Axis = LINEAR
    y: Axis = LINEAR
    dots: bool = False
    empty: str = "No readings."
    keeps_colours: bool = False  # on an HTML page, whose lines are otherwise coloured in turn
    marks: tuple[Mark, ...] = ()
    cursor: float | None = None  # where a replay stands

    def marks_between(self, low: float, high: float) -> list[Mark]:
        """Cut to those limits."""
        shown = (mark for mark in self.marks if mark.start <= high and mark.end >= low)
        return [replace(mark, start=max(low, mark.start), end=min(high, mark.end)) for mark in shown]

    def drawable(self) -> list[Line]:
        return [
            replace(line, points=points)
            for line in self.lines
            if (points := tuple((x, y) for x, y in line.points if self.x.holds(x) and self.y.holds(y)))
        ]

    def against(self, baseline: "Plot") -> "Plot":
        return replace(self, lines=(*(Line(line.points, "baseline", None) for line in baseline.lines), *self.lines))


def finding_marks(findings: Iterable[Finding], origin: float = 0.0) -> tuple[Mark, ...]:
    """A GPU's symptom is left to its cause. Errors come last, to be drawn over warnings."""
    shown = (each for each in findings if each.severity != "info" and not (each.cause and each.gpu is not None))
    counted = sorted(shown, key=lambda each: each.severity == "error")
    return tuple(dict.fromkeys(Mark(e.start - origin, e.end - origin, e.code, e.severity) for e in counted))


def _points(items: Iterable[object], x: str, y: str, scale: float = 1) -> Points:
    pairs = ((getattr(item, x), getattr(item, y)) for item in items)
    return tuple((across, up * scale) for across, up in pairs if across is not None and up is not None)


def ticks(title: str, field: str, sweeps: Sequence[TicksSweep]) -> Plot:
    several = len({sweep.bench for sweep in sweeps}) > 1
    lines = tuple(
        Line(_points(sweep.points, "batch", field), f"{sweep.bench} {sweep.mode}" if several else sweep.mode, index + 1)
        for index, sweep in enumerate(sweeps)
    )
    return Plot(
        f"{title} against B", lines, Axis(units.format_int, log=True, binary=True), dots=True, empty="No sweep yet."
    )


def collectives(title: str, field: str, axis: Axis, sweeps: Sequence[CollectiveSweep]) -> Plot:
    """The legend names only what tells the sweeps apart."""
    names = [(s.bench, s.op, s.dtype, "in place" if s.in_place else "out of place", f"×{s.ranks}") for s in sweeps]
    varying = [index for index in range(4) if len({name[index] for name in names}) > 1] or [4 if len(sweeps) > 1 else 0]
    lines = tuple(
        Line(_points(sweep.points, "bytes", field), " ".join(str(name[index]) for index in varying), number + 2)
        for number, (sweep, name) in enumerate(zip(sweeps, names, strict=True))
    )
    return Plot(title, lines, SIZES, axis, dots=True, empty="No sweep yet.")


def with_outliers_named(
    named: Sequence[tuple[str, Points]],
    label: str,
    colour: int,
    *,
    tolerance: float,
    least: float = 0.0,
    only_above: bool = False,
    norm: float | None = None,
) -> tuple[Line, ...]:
    """Lines that should be alike share a colour and a `label`. Those far from the others get their own.

    Far is a mean that differs by the fraction `tolerance`, and by `least`, from `norm` or else from the median.
    """
    drawn = [(name, points, statistics.fmean(y for _, y in points)) for name, points in named if points]
    usual_mean = norm or (statistics.median(mean for _, _, mean in drawn) if drawn else 0.0)
    furthest: dict[str, float] = {}
    for name, _, mean in drawn:
        if (mean - usual_mean if only_above else abs(mean - usual_mean)) > max(tolerance * abs(usual_mean), least):
            furthest[name] = max(furthest.get(name, 0.0), abs(mean - usual_mean))
    colours = [each for each in _OUTLIER_COLOURS if each != colour][:_NAMED_LINES]
    own = dict(zip(sorted(furthest, key=lambda name: -furthest[name]), colours, strict=False))
    shared = label or ("others" if own else "")
    usual = [Line(points, shared, colour) for name, points, _ in drawn if name not in own]
    # The furthest comes last, to be drawn on top.
    return (*usual, *(Line(points, name, own[name]) for name in reversed(own) for of, points, _ in drawn if of == name))


@dataclass(frozen=True)
class _LinkLabel:
    no_limit: float | None

    def __call__(self, gbit: float) -> str:
        return "no limit" if gbit == self.no_limit else units.gigabits(gbit)


def mimic(sweep: MimicSweep) -> tuple[Plot, Plot]:
    """Time and overhead against link speed. A run with no limit, on a link of unknown speed, has the last place."""
    speeds = [point.link_gbit for point in sweep.points if point.link_gbit]
    no_limit = None
    if speeds and len(speeds) < len(sweep.points):
        no_limit = speeds[-1] * max(2.0, (speeds[-1] / speeds[0]) ** (1 / max(1, len(speeds) - 1)))
        speeds.append(no_limit)
    points = [replace(point, link_gbit=point.link_gbit or no_limit) for point in sweep.points]
    links = Axis(_LinkLabel(no_limit), log=True, marks=tuple(speeds) if no_limit else ())
    times = (
        Line(_points(points, "link_gbit", "mimic_us"), "mimic", 1),
        Line(_points(points, "link_gbit", "framework_us"), sweep.framework or "framework", 2),
    )
    overhead = Line(_points(points, "link_gbit", "overhead", 100), colour=2)
    empty = "No run at a known link speed."
    return (
        Plot("Time against link speed", times, links, TIMES, dots=True, empty=empty),
        Plot("Framework overhead, %", (overhead,), links, dots=True, empty=empty),
    )
