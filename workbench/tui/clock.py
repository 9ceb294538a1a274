"""How times are shown: as local time, or as time elapsed since the start."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.protocol.times import spoken_duration
from workbench.reports import units
from workbench.reports.plots import Line, Points
from workbench.reports.scales import Axis, time_axis
from workbench.state.history import Series


@dataclass(frozen=True)
class Clock:
    start: float
    local: bool

    @property
    def origin(self) -> float:
        """The Unix time at which a chart's axis has its zero."""
        return 0 if self.local else self.start

    @staticmethod
    def length(seconds: float) -> str:
        return spoken_duration(seconds).replace(".0 h", " h")

    def at(self, moment: float) -> str:
        return _time_of_day(moment) if self.local else units.clock(moment - self.start)

    def dated(self, moment: float) -> str:
        return time.strftime("%b %d %H:%M:%S", time.localtime(moment)) if self.local else self.at(moment)

    def during(self, start: float | None, end: float | None) -> str:
        if start is None or end is None or self.start <= 0:  # An imported file may have no times.
            return ""
        return self.at(start) if self.at(start) == self.at(end) else f"{self.at(start)} to {self.at(end)}"

    def points(self, series: Series, scale: float = 1.0) -> Points:
        origin = self.origin
        pairs = zip(series.times, series.values, strict=True)
        return tuple((moment - origin, value * scale) for moment, value in pairs if value is not None)

    def axis(self, lines: Sequence[Line], least_s: int = 10) -> Axis:
        """For lines made of `points`."""
        times = [x for line in lines for x, _ in line.points[:1] + line.points[-1:]] or [0]
        low = math.floor(max(0, min(times)))
        high = max(math.ceil(max(times)), low + least_s)
        return self.axis_between(low + self.origin, high + self.origin)

    def axis_between(self, start: float, end: float) -> Axis:
        """From one Unix time to another."""
        if self.local:
            return time_axis(start, end)
        return Axis(units.clock, low=round(start - self.start, 3), high=round(end - self.start, 3), seconds=True)


def _time_of_day(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(moment))
