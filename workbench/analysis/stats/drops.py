"""Whether a series fell part-way through, and stayed down."""

import itertools
import math
import statistics
from typing import NamedTuple

from workbench.analysis.measurements import Measurement
from workbench.state.trace import Trace

LEAST_DROP = 0.1
_LEAST_POINTS = 3
_LEAST_SHARE = 0.1  # of the series
_DEVIATIONS = 4


class Drop(NamedTuple):
    start: float
    end: float
    before: float
    during: float
    depth: float  # as a fraction of what it reached before


def drop_in(measurement: Measurement) -> Drop | None:
    # With less spread than this, no tenth of the series is a tenth lower. It spares nearly all of a large fleet's jobs.
    if (measurement.std or 0) < 0.02:
        return None
    drops = (_drop(trace, higher_is_better=measurement.higher_is_better) for trace in measurement.traces)
    return max(filter(None, drops), key=lambda drop: drop.depth, default=None)


def _leading_below(speeds: list[float], threshold: float) -> list[float]:
    return list(itertools.takewhile(lambda speed: speed < threshold, speeds))


def _drop(trace: Trace, *, higher_is_better: bool) -> Drop | None:
    series = trace.series()
    values = [value or 0.0 for value in series.values]
    length = max(_LEAST_POINTS, math.ceil(_LEAST_SHARE * len(values)))
    if len(values) < 2 * length or min(values) < 0 or (not higher_is_better and min(values) == 0):
        return None
    speeds = values if higher_is_better else [1 / value for value in values]
    # From the steps between neighbours, so that the drop itself does not count as noise.
    noise = 1.05 * statistics.median(abs(second - first) for first, second in itertools.pairwise(speeds))
    for start in range(length, len(speeds) - length + 1):
        level = statistics.median(speeds[:start])
        threshold = level - max(LEAST_DROP * level, _DEVIATIONS * noise)
        low = _leading_below(speeds[start:], threshold)
        if len(low) >= length:
            end = start + len(low)
            before, during = statistics.median(values[:start]), statistics.median(values[start:end])
            return Drop(series.times[start], series.times[end - 1], before, during, 1 - statistics.median(low) / level)
    return None
