"""A bar for each device, with its distance from the usual figure."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from workbench.protocol.text import one_line
from workbench.reports import units
from workbench.tui.glyphs import meter
from workbench.tui.palette import Palette

_FIGURES_WIDTH = 19


class Ranked(NamedTuple):
    place: str
    value: float


def ranking(rows: Sequence[Ranked], usual: float, largest: float, width: int, palette: Palette) -> list[Text]:
    labels = [one_line(row.place)[-20:] for row in rows]
    widest = max(map(cell_len, labels), default=0)
    return [
        Text.assemble(
            (f"{set_cell_size(label, widest)} ", palette.muted),
            meter(abs(row.value) / (largest or 1), max(0, width - widest - _FIGURES_WIDTH), palette.accent, palette),
            f"{units.number(row.value):>10}",
            (f"{max(-9.99, min(9.99, (row.value - usual) / abs(usual))):>+8.1%}" if usual else "", palette.muted),
        )
        for label, row in zip(labels, rows, strict=True)
    ]
