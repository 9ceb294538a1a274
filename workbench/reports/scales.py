"""Limits and round marks for a chart's axis."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workbench.reports import units

_CLOCK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 10800, 21600, 43200, 86400)


@dataclass(frozen=True)
class Axis:
    """Without limits it fits the data, from zero unless it is logarithmic."""

    label: Callable[[float], str] = units.short
    log: bool = False
    low: float | None = None
    high: float | None = None
    binary: bool = False  # round values are powers of two
    seconds: bool = False  # round values are those of a clock
    marks: tuple[float, ...] = ()  # in place of round values, in rising order; the axis spans them

    def holds(self, value: float) -> bool:
        return abs(value) < 1e100 and (value > 0 or not self.log)

    def position(self, value: float) -> float:
        return math.log2(value) if self.log else value

    def scale(self, values: Sequence[float], count: int) -> tuple[float, float, list[float]]:
        """The limits as positions, and round values to mark between them."""
        count = max(2, min(count, 8))
        if self.marks:
            return self.position(self.marks[0]), self.position(self.marks[-1]), list(self.marks)
        if self.log:
            base, log = (2.0, math.log2) if self.binary else (10.0, math.log10)
            first, last = math.floor(log(min(values))), math.ceil(log(max(values)))
            last += first == last
            marks = [base**power for power in range(first, last + 1, math.ceil((last - first) / count))]
            return math.log2(base**first), math.log2(base**last), marks
        low = min(0.0, *values) if self.low is None else self.low
        high = max(max(values) * (1.05 if self.high is None else 1), self.high or 0)
        high = high if high > low + 1e-9 else low + 1
        rough = (high - low) / count
        decade = 10.0 ** math.floor(math.log10(rough))
        steps = (*(_CLOCK_STEPS if self.seconds else ()), *(decade * each for each in (1, 2, 5, 10, 20)))
        step = next(each for each in steps if each >= rough)
        if self.high is None:
            high = math.ceil(high / step) * step
        return low, high, [step * n for n in range(math.ceil(low / step), math.floor(high / step + 1e-9) + 1)]


def time_axis(start: float, end: float) -> Axis:
    """For Unix times, which it labels on the local clock."""
    length_s = end - start
    pattern = "%H:%M:%S" if length_s < 600 else "%H:%M" if length_s < 2 * 86400 else "%b %d %Hh"
    return Axis(_LocalTime(pattern), low=start, high=max(end, start + 1), seconds=True)


@dataclass(frozen=True)
class _LocalTime:
    pattern: str

    def __call__(self, moment: float) -> str:
        return time.strftime(self.pattern, time.localtime(moment))
