"""milabench's trimmed statistics, kept in constant space."""

import math
from collections.abc import Sequence

import msgspec

TRIM_FROM = 5


class Stats(msgspec.Struct, frozen=True, gc=False):
    mean: float
    std: float
    sem: float
    max: float


class TrimmedStats(msgspec.Struct, array_like=True, gc=False):
    """The lowest and the highest value are held apart, so a wild one costs the others no precision."""

    count: int = 0
    low: float = 0.0
    high: float = 0.0
    inner_count: int = 0
    inner_mean: float = 0.0
    inner_squares: float = 0.0
    inner_max: float = -math.inf

    def add(self, *values: float) -> None:
        """Welford's update, in local variables because every rate of a recording comes here."""
        count, low, high = self.count, self.low, self.high
        inner, mean, squares, largest = self.inner_count, self.inner_mean, self.inner_squares, self.inner_max
        for value in values:
            count += 1
            if count == 1:
                low = high = value
            elif value < low:
                low, value = value, low
            elif value > high:
                high, value = value, high
            if count > 2:
                step = value - mean
                squares += step * step * inner / (inner + 1)
                inner += 1
                mean += step * (1 / inner)
                if value > largest:
                    largest = value
        self.count, self.low, self.high = count, low, high
        self.inner_count, self.inner_mean, self.inner_squares, self.inner_max = inner, mean, squares, largest

    @classmethod
    def pooled(cls, parts: Sequence["TrimmedStats"]) -> "TrimmedStats":
        """As if every value had been added to one of them, so the pool is trimmed only once."""
        if len(parts) == 1:
            return parts[0]
        pool = cls()
        pool.add(*[value for part in parts for value in (part.low, part.high)[: part.count]])
        for part in parts:
            if part.inner_count:
                pool.count += part.inner_count
                pool._absorb(part.inner_count, part.inner_mean, part.inner_squares, part.inner_max)
        return pool

    @property
    def mean(self) -> float | None:
        """That of `summary`, at less cost."""
        if self.count >= TRIM_FROM:
            return self.inner_mean
        return stats.mean if (stats := self.summary()) else None

    def summary(self) -> Stats | None:
        """With five or more values, the single lowest and the single highest are left out."""
        if not self.count:
            return None
        kept = self
        if self.count < TRIM_FROM:
            kept = msgspec.structs.replace(self)
            for value in (self.low, self.high)[: self.count]:
                kept._absorb(1, value, 0.0, value)
        std = math.sqrt(kept.inner_squares / kept.inner_count)
        return Stats(kept.inner_mean, std, std / math.sqrt(kept.inner_count), kept.inner_max)

    def _absorb(self, count: int, mean: float, squares: float, largest: float) -> None:
        total = self.inner_count + count
        step = mean - self.inner_mean
        self.inner_squares += squares + step * step * self.inner_count * count / total
        self.inner_mean += step * (count / total)
        self.inner_count = total
        if largest > self.inner_max:
            self.inner_max = largest
