"""A series in block characters."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise

from workbench.reports import units

_BLOCKS = " ▁▂▃▄▅▆▇█"
_LEAST_SPAN = 0.1  # of the middle value, so that a steady series looks steady
_SPARKLINE_CELLS = 30
_CHART_CELLS = 64
_CHART_ROWS = 5

Values = Sequence[float | None]


def limits(values: Values) -> tuple[float, float]:
    known = [value for value in values if value is not None]
    middle = (min(known) + max(known)) / 2
    half = max(1.1 * (max(known) - middle), _LEAST_SPAN / 2 * abs(middle)) or 1.0
    return max(middle - half, 0) if min(known) >= 0 else middle - half, middle + half


def sparkline(values: Values) -> str:
    return "".join("·" if height is None else _BLOCKS[height] for height in _heights(values, _SPARKLINE_CELLS, 1))


def level_line(values: Values, cells: int, top: float) -> str:
    """A line of exactly so many cells, from zero to `top`. A cell has the mean of its values."""
    starts = [len(values) * cell // cells for cell in range(cells + 1)]
    groups = ([each for each in values[at : max(at + 1, stop)] if each is not None] for at, stop in pairwise(starts))
    return "".join(
        _BLOCKS[1 + round(7 * min(1, statistics.fmean(group) / (top or 1)))] if group else "·" for group in groups
    )


def block_chart(values: Values, marked: Sequence[int]) -> list[str]:
    """A bar for each run, with the runs' numbers under them and a caret at each of `marked`."""
    heights = _heights(values, _CHART_CELLS, _CHART_ROWS)
    width = max(1, min(4, _CHART_CELLS // len(heights)))
    low, high = limits(values)
    labels = {_CHART_ROWS - 1: units.number(high), 0: units.number(low)}
    lines = []
    for row in reversed(range(_CHART_ROWS)):
        blocks = (_BLOCKS[max(0, min(8, (height or 0) - 8 * row))] for height in heights)
        bars = "".join((block * max(1, width - 1)).ljust(width) for block in blocks)
        lines.append(f"{labels.get(row, ''):>9} │{bars}".rstrip())
    axis = ""
    for run in sorted({0, *marked, len(values) - 1}):
        start = run // _runs_per_cell(values, _CHART_CELLS) * width
        if run in marked:
            axis = axis[:start].ljust(start) + f"^{run}"
        elif start > len(axis) or not axis:
            axis = axis.ljust(start) + str(run)
    return [*lines, f"{'run':>9}  {axis}"]


def _runs_per_cell(values: Values, cells: int) -> int:
    return math.ceil(len(values) / cells)


def _heights(values: Values, cells: int, rows: int) -> list[int | None]:
    """In eighths of a row. Where runs share a cell, it has their mean."""
    low, high = limits(values)
    step = _runs_per_cell(values, cells)
    groups = ([each for each in values[at : at + step] if each is not None] for at in range(0, len(values), step))
    return [
        1 + round((statistics.fmean(group) - low) / (high - low) * (8 * rows - 1)) if group else None
        for group in groups
    ]
