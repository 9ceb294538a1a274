"""A table with a cursor. It builds only the rows in sight, and drops columns when it is narrow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from rich.cells import cell_len
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType

from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.widgets.canvas import Panel

Item = TypeVar("Item")


@dataclass(frozen=True)
class Column:
    """The higher its `rank`, the sooner it is dropped. Spare width is shared by `grow`, up to `most`."""

    key: str
    heading: str
    width: int
    right: bool = False
    rank: int = 0
    grow: int = 0
    most: int = 1000


def fit(columns: Sequence[Column], width: int, gap: int) -> dict[str, int]:
    """Columns of rank 0 are always kept. If they alone are too wide, the last of them that grows is narrowed."""
    kept: list[Column] = []
    for column in sorted(columns, key=lambda column: column.rank):
        if column.rank == 0 or sum(each.width + gap for each in kept) + column.width <= width:
            kept.append(column)
    widths = {column.key: column.width for column in columns if column in kept}
    spare = width + gap - sum(each + gap for each in widths.values())
    if spare < 0 and (elastic := [column for column in kept if column.grow]):
        widths[elastic[-1].key] = max(1, elastic[-1].width + spare)
    while spare > 0 and (growing := [c for c in kept if c.grow and widths[c.key] < c.most]):
        for column in growing:
            extra = min(spare, column.grow, column.most - widths[column.key])
            widths[column.key] += extra
            spare -= extra
    return widths


class Table(Panel, Generic[Item], can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "move(-10)", show=False),
        Binding("pagedown", "move(10)", show=False),
        Binding("enter", "choose", show=False),
    ]
    headed = True
    gap = 2
    cursor = 0
    _top = 0
    _items: Sequence[Item] = ()
    _drawn_from: Frame | None = None
    _drawn: object = None

    def items(self, frame: Frame) -> Sequence[Item]:
        raise NotImplementedError

    def columns(self, frame: Frame, items: Sequence[Item]) -> Sequence[Column]:
        raise NotImplementedError

    def cells(self, frame: Frame, item: Item, widths: dict[str, int]) -> dict[str, Text | str]:
        """By column. A plain string must be our own words or numbers."""
        raise NotImplementedError

    def heading(self, column: Column, width: int) -> Text:
        return safe_text(column.heading)

    def left_out(self, columns: Sequence[Column]) -> str:
        """What to say of the columns that do not fit, if anything."""
        return ""

    def empty(self, frame: Frame) -> str:
        return frame.hint("results")

    def moved(self, item: Item) -> None:
        """The user put the cursor on this item."""

    def chosen(self, item: Item) -> None:
        """The user pressed Enter on it, or clicked it twice."""

    @property
    def current(self) -> Item | None:
        return self._items[min(self.cursor, len(self._items) - 1)] if self._items else None

    @property
    def count(self) -> int:
        return len(self._items)

    def load(self, frame: Frame) -> None:
        self._items = self.items(frame)

    def release_frame(self) -> None:
        super().release_frame()
        self._drawn_from = None

    def draw(self, frame: Frame, width: int, height: int) -> Sequence[Text]:
        """A key leads to several paints, and most find nothing changed."""
        title = self._captions[0] if self._captions else None
        shown = self._items, self.cursor, self.has_focus, title, width, height
        if frame is not self._drawn_from or shown != self._drawn:
            self._drawn_from, self._drawn = frame, shown
            return self._rows(frame, width, height)
        return self._lines

    def _rows(self, frame: Frame, width: int, height: int) -> list[Text]:
        items, palette = self._items, frame.palette
        if not items:
            return self.centred(self.empty(frame), frame)
        columns = self.columns(frame, items)
        widths = fit(columns, width - 1, self.gap)
        left_out = self.left_out([column for column in columns if column.key not in widths])
        columns = [column for column in columns if column.key in widths]
        room = max(1, height - self.headed)
        cursor = min(self.cursor, len(items) - 1)
        self._top = max(0, min(max(self._top, cursor - room + 1), cursor, len(items) - room))
        headings: dict[str, Text | str] = {each.key: self.heading(each, widths[each.key]) for each in columns}
        lines = [Text.assemble(" ", _line(columns, widths, headings, self.gap), style=palette.muted)] * self.headed
        for index in range(self._top, min(len(items), self._top + room)):
            marked = index == cursor and self.can_focus
            line = Text.assemble(
                ("▌" if marked else " ", palette.primary),
                _line(columns, widths, self.cells(frame, items[index], widths), self.gap),
            )
            if marked and self.has_focus:
                line.truncate(width, pad=True)
                line.stylize_before(f"on {palette.selection}")
            lines.append(line)
        if self._captions and self.can_focus:
            more = f"{self._top + 1}–{min(len(items), self._top + room)} of {len(items):,}" if len(items) > room else ""
            self.caption(self._captions[0], Text(" · ".join(filter(None, (left_out, more)))))
        return lines

    def title(self, text: str) -> None:
        self.caption(text, self._captions and self._captions[1])

    def action_move(self, rows: int) -> None:
        if self._items:
            last = len(self._items) - 1
            self.cursor = max(0, min(last, min(self.cursor, last) + rows))
            self.moved(self._items[self.cursor])
            self.redraw()

    def action_choose(self) -> None:
        if (item := self.current) is not None:
            self.chosen(item)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and self.can_focus and self.headed <= offset.y < len(self._items) - self._top + self.headed:
            self.cursor = self._top + offset.y - self.headed
            self.action_move(0)
            if event.chain > 1:
                self.action_choose()

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    def on_focus(self) -> None:
        self.call_later(self.redraw)

    def on_blur(self) -> None:
        self.call_later(self.redraw)


def _line(columns: Sequence[Column], widths: dict[str, int], cells: dict[str, Text | str], gap: int) -> Text:
    line = Text()
    for column in columns:
        cell, width = cells.get(column.key, ""), widths[column.key]
        spare = width - (cell_len(cell) if isinstance(cell, str) else cell.cell_len)
        if spare < 0:
            cell = Text.assemble(cell)
            cell.truncate(width, overflow="ellipsis")
            spare = width - cell.cell_len
        before = spare if column.right else 0
        line.append(" " * before).append(cell).append(" " * (spare - before + gap))
    return line
