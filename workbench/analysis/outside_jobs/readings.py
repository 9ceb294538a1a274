"""A job's readings as arrays, with a row for each GPU or host and a column for each bucket of time.

What is not known is NaN.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from workbench.state.buckets import BucketLayout, Buckets

Values: TypeAlias = NDArray[np.floating]
Flags: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True)
class Grid:
    """`count` buckets, of which the first has the number `first` since the epoch."""

    first: int
    count: int
    width_s: int

    @classmethod
    def over(cls, start: float, end: float, width_s: int) -> "Grid":
        return cls(int(start // width_s), int(end // width_s - start // width_s) + 1, width_s)

    def time(self, column: float) -> float:
        return (self.first + column) * self.width_s

    def column(self, time: float) -> int:
        return min(self.count, max(0, round(time / self.width_s) - self.first))


class Readings:
    """A grid that is finer than some buckets repeats their values, and a coarser one has their mean."""

    def __init__(self, layout: BucketLayout, series: Sequence[Buckets], grid: Grid) -> None:
        self._fields = {field.name: field for field in layout.fields}
        row = np.dtype([(field.name, f"<{field.code}") for field in layout.fields])
        self._width_s = min(grid.width_s, *(each.width_s for each in series))
        self._merged = grid.width_s // self._width_s
        self._stored = np.zeros((len(series), grid.count * self._merged), row)
        for own, buckets in zip(self._stored, series, strict=True):
            repeats = buckets.width_s // self._width_s
            rows = np.frombuffer(layout.packed(buckets), row).repeat(repeats)
            offset = int(buckets.first // buckets.width_s) * repeats - grid.first * self._merged
            kept = rows[max(0, -offset) : max(0, len(own) - offset)]
            own[max(0, offset) : max(0, offset) + len(kept)] = kept

    def __getitem__(self, name: str) -> Values:
        stored = self._stored[name]
        values = np.where(stored > 0, (stored.astype(np.float32) - 1) * self._fields[name].step, np.float32(np.nan))
        return values if self._merged == 1 else mean(values.reshape(len(values), -1, self._merged), axis=2)


def mean(values: Values, axis: int = 0) -> Values:
    """Of what is known. numpy's own warns where nothing is."""
    is_known = ~np.isnan(values)
    counts = is_known.sum(axis)
    means: Values = np.where(is_known, values, 0).sum(axis) / np.where(counts > 0, counts, np.nan)
    return means


def overall_mean(values: Values) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean(dtype=np.float64)) if known.size else np.nan


def overall_median(values: Values) -> float:
    known = values[~np.isnan(values)]
    return float(np.median(known)) if known.size else np.nan


def median_high(values: Values) -> Values:
    """Of each column in which at least two are known."""
    counts = (~np.isnan(values)).sum(0)
    middle = np.sort(values, axis=0)[np.minimum(counts // 2, len(values) - 1), np.arange(values.shape[1])]
    return np.where(counts > 1, middle, np.nan)


def runs(flags: Flags, bridged: int = 0) -> Iterator[slice]:
    """The stretches that are flagged. Up to `bridged` columns that are not do not end one."""
    flagged = np.flatnonzero(flags)
    for run in np.split(flagged, np.flatnonzero(np.diff(flagged) > bridged + 1) + 1) if flagged.size else ():
        yield slice(int(run[0]), int(run[-1]) + 1)
