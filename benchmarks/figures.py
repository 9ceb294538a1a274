"""A measured figure and its target."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

Sample = TypeVar("Sample")


@dataclass(frozen=True)
class Figure:
    """With a `baseline`, the target is for the median of the ratios of paired rounds."""

    what: str
    unit: str
    ours: Sequence[float]
    baseline: Sequence[float] = ()
    least: float | None = None
    most: float | None = None

    def row(self) -> str:
        judged = [a / b for a, b in zip(self.ours, self.baseline, strict=True)] if self.baseline else self.ours
        middle, suffix = statistics.median(judged), "×" if self.baseline else f" {self.unit}"
        bounds = [
            f"{sign} {limit:g}{suffix}" for sign, limit in (("≥", self.least), ("≤", self.most)) if limit is not None
        ]
        met = (self.least is None or middle >= self.least) and (self.most is None or middle <= self.most)
        cells = (
            self.what,
            f"{_spread(self.ours)} {self.unit}",
            f"{_spread(self.baseline)} {self.unit}" if self.baseline else "",
            f"{_spread(judged)}×" if self.baseline else "",
            ", ".join(bounds),
            ("met" if met else "MISSED") if bounds else "",
        )
        return f"| {' | '.join(cells)} |"


def _spread(values: Sequence[float]) -> str:
    median, low, high = (f"{float(f'{each(values):.3g}'):g}" for each in (statistics.median, min, max))
    return median if len(values) == 1 else f"{median} ({low}–{high})"


def interleaved(
    rounds: int, ours: Callable[[], Sample], baseline: Callable[[], Sample]
) -> tuple[list[Sample], list[Sample]]:
    """Each goes first in turn, so that neither gains from a machine that drifts."""
    found: tuple[list[Sample], list[Sample]] = [], []
    for number in range(rounds):
        for side in (0, 1) if number % 2 else (1, 0):
            found[side].append((ours, baseline)[side]())
    return found
