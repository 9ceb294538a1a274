"""Ratios against a base, on a logarithmic axis, so that half and double are equally far from 1."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rich.cells import cell_len, set_cell_size

from workbench.analysis.compare.ratios import Ratio
from workbench.protocol.text import one_line

# The ticks of each axis that a chart can have, from the narrowest.
_AXES = (
    (0.96, 0.98, 1, 1.02, 1.04),
    (0.9, 0.95, 1, 1.05, 1.1),
    (0.8, 0.9, 1, 1.1, 1.25),
    (0.6, 0.8, 1, 1.25, 1.5),
    (0.5, 0.75, 1, 1.5, 2),
    (0.25, 0.5, 1, 2, 4),
    (0.1, 0.3, 1, 3, 10),
    (0.05, 0.2, 1, 5, 20),
)
_BAR_CELLS = 20


@dataclass(frozen=True)
class RatioChart:
    title: str
    names: Sequence[str]  # of the recordings
    rows: Mapping[str, Sequence[Ratio | None]]  # for each recording

    @cached_property
    def _ratios(self) -> list[float]:
        return [each.ratio for row in self.rows.values() for each in row if each and each.ratio is not None]

    @cached_property
    def _ticks(self) -> tuple[float, ...]:
        lowest, highest = min(filter(None, self._ratios), default=1), max(self._ratios, default=1)
        return next((ticks for ticks in _AXES if ticks[0] <= lowest and highest <= ticks[-1]), _AXES[-1])

    @property
    def reach(self) -> float:
        """The axis runs from 1 / reach to reach. What lies further out is drawn at its end."""
        return max(1 / self._ticks[0], self._ticks[-1])

    def offset(self, ratio: float) -> float:
        """From -1 to 1."""
        return max(-1.0, min(1.0, math.log(ratio, self.reach))) if ratio > 0 else -1.0

    def percent(self, ratio: float) -> float:
        return round(50 + 50 * self.offset(ratio), 2)

    def marks(self) -> dict[float, str]:
        labels = {mark: f"{mark:g}×" for mark in self._ticks}
        first, *_, last = labels
        if min(self._ratios) < first:
            labels[first] = f"≤{labels[first]}"
        if max(self._ratios) > last:
            labels[last] = f"≥{labels[last]}"
        return labels

    def text_lines(self) -> list[str]:
        bars = [
            (one_line(f"{row}, {name}" if len(self.names) > 1 else row), each.ratio)
            for row, ratios in self.rows.items()
            for name, each in zip(self.names, ratios, strict=True)
            if each and each.ratio is not None
        ]
        width = max(cell_len(label) for label, _ in bars)
        axis = ""
        for mark, label in self.marks().items():
            middle = _BAR_CELLS + round(self.offset(mark) * _BAR_CELLS)
            axis = axis.ljust(middle - (len(label) - 1) // 2) + label
        return [
            " " * (width + 2) + axis,
            *(f"{set_cell_size(label, width)}  {self._bar(ratio)}  {ratio:.3f}" for label, ratio in bars),
        ]

    def _bar(self, ratio: float) -> str:
        cells = round(self.offset(ratio) * _BAR_CELLS)
        return f"{'█' * -cells:>{_BAR_CELLS}}│{'█' * cells:<{_BAR_CELLS}}"
