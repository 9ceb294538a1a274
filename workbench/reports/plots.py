"""Charts as data, for the TUI and the HTML page to draw."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from workbench.analysis.sweeps import CollectiveSweep, MimicSweep, TicksSweep
from workbench.reports import units
from workbench.reports.scales import Axis

Points = tuple[tuple[float, float], ...]
LINEAR = Axis()
SIZES = Axis(units.size, log=True, binary=True)
TIMES = Axis(units.microseconds, log=True)


@dataclass(frozen=True)
class Line:
    points: Points
    label: str = ""
    colour: int | None = 0  # a place in the palette's series; None is the baseline's grey


@dataclass(frozen=True)
class Plot:
    title: str
    lines: tuple[Line, ...]
    x: Axis = LINEAR
    y: Axis = LINEAR
    dots: bool = False
    empty: str = "No readings."
    keeps_colours: bool = False  # on an HTML page, whose lines are otherwise coloured in turn

    def drawable(self) -> list[Line]:
        return [
            replace(line, points=points)
            for line in self.lines
            if (points := tuple((x, y) for x, y in line.points if self.x.holds(x) and self.y.holds(y)))
        ]

    def against(self, baseline: "Plot") -> "Plot":
        return replace(self, lines=(*(Line(line.points, "baseline", None) for line in baseline.lines), *self.lines))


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


def mimic(sweep: MimicSweep) -> tuple[Plot, Plot]:
    """Time and overhead against link speed. A run with no limit on a link of unknown speed is a level line."""
    links, empty = Axis(units.gigabits, log=True), "No run at a known link speed."
    speeds = [point.link_gbit for point in sweep.points if point.link_gbit]
    times = [
        Line(_points(sweep.points, "link_gbit", "mimic_us"), "mimic", 1),
        Line(_points(sweep.points, "link_gbit", "framework_us"), sweep.framework or "framework", 2),
    ]
    if speeds and (free := next((p.framework_us for p in sweep.points if p.link_gbit is None), None)):
        times.append(Line(((min(speeds), free), (max(speeds), free)), "no limit", 3))
    overhead = Line(_points(sweep.points, "link_gbit", "overhead", 100), colour=2)
    return (
        Plot("Time against link speed", tuple(times), links, TIMES, dots=True, empty=empty),
        Plot("Framework overhead, %", (overhead,), links, dots=True, empty=empty),
    )
