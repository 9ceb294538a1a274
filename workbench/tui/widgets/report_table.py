"""A table whose headings and cells are those of the text report."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from rich.cells import cell_len
from rich.text import Text

from workbench.reports import units
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.widgets.table import Column, Table

Item = TypeVar("Item")
_MEASURED_ROWS = 200
_LEAST_TEXT_WIDTH, _LEAST_WHOLE_WIDTH = 12, 24


class Shape(NamedTuple):
    """How a report's columns are laid out on a screen."""

    headings: Sequence[str]
    labels: int  # the first so many are text, and the rest numbers
    ranks: Mapping[str, int]  # the higher, the sooner a column is dropped from a narrow screen
    main: str = ""  # the figure that is set off
    whole: Sequence[str] = ()  # the text columns that tell rows apart, and so are cut last


class ReportRows(Table[Item]):
    SHAPE: ClassVar[Shape]

    def row(self, item: Item) -> Sequence[str]:
        """Under the shape's headings."""
        raise NotImplementedError

    def columns(self, frame: Frame, items: Sequence[Item]) -> Sequence[Column]:
        """Those with something in them."""
        shape, columns = self.SHAPE, []
        by_column = zip(*map(self.row, items[:_MEASURED_ROWS]), strict=True)
        for index, (heading, cells) in enumerate(zip(shape.headings, by_column, strict=True)):
            width, rank = max(map(cell_len, (heading, *cells))), shape.ranks.get(heading, 0)
            if set(cells) <= {units.UNKNOWN, ""}:
                continue
            if index < shape.labels:
                least = min(width, _LEAST_WHOLE_WIDTH if heading in shape.whole else _LEAST_TEXT_WIDTH)
                columns.append(Column(heading, heading, least, rank=rank, grow=1, most=width))
            else:
                columns.append(Column(heading, heading, width, right=True, rank=rank))
        return columns

    def cells(self, frame: Frame, item: Item, widths: dict[str, int]) -> dict[str, Text | str]:
        palette = frame.palette
        marks = {"✓": palette.good, "◀": palette.good, "✗": f"bold {palette.bad}", "○": palette.warn}
        return {
            heading: safe_text(cell, palette.accent if heading == self.SHAPE.main else marks.get(cell[:1], ""))
            for heading, cell in zip(self.SHAPE.headings, self.row(item), strict=True)
        }
