"""Ratios against a base, on a logarithmic axis, so that half and double are equally far from 1."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rich.cells import cell_len, set_cell_size

from workbench.analysis.compare.ratios import Ratio
from workbench.protocol.text import one_line

_REACHES = (1.05, 1.1, 1.2, 1.5, 2, 4, 9, 16)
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
    def reach(self) -> float:
        """The axis runs from 1 / reach to reach. What lies further out is drawn at its end."""
        furthest = max((max(ratio, 1 / ratio) for ratio in self._ratios if ratio), default=1)
        return next((reach for reach in _REACHES if reach >= furthest), _REACHES[-1])

    def offset(self, ratio: float) -> float:
        """From -1 to 1."""
        return max(-1.0, min(1.0, math.log(ratio, self.reach))) if ratio > 0 else -1.0

    def percent(self, ratio: float) -> float:
        return round(50 + 50 * self.offset(ratio), 2)

    def marks(self) -> dict[float, str]:
        labels = {mark: f"{mark:.3g}×" for mark in (self.reach**power for power in (-1, -0.5, 0, 0.5, 1))}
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
        first, *_, last = self.marks().values()
        axis = f"{first:<{_BAR_CELLS}}1{last:>{_BAR_CELLS}}"
        return [
            " " * (width + 2) + axis,
            *(f"{set_cell_size(label, width)}  {self._bar(ratio)}  {ratio:.3f}" for label, ratio in bars),
        ]

    def _bar(self, ratio: float) -> str:
        cells = round(self.offset(ratio) * _BAR_CELLS)
        return f"{'█' * -cells:>{_BAR_CELLS}}│{'█' * cells:<{_BAR_CELLS}}"
