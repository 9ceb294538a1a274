"""A fleet as one widget: a cell for each GPU."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cache, partial
from itertools import groupby, takewhile
from operator import itemgetter
from typing import ClassVar

from rich.cells import cell_len, set_cell_size
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType

from workbench.analysis.results import Verdict
from workbench.analysis.views.heatmap import METRICS, Cell, HeatMapModel, HeatRow
from workbench.analysis.views.processes import outside_job
from workbench.analysis.views.snapshot import NodeView
from workbench.protocol.text import one_line
from workbench.reports import units
from workbench.reports.phrases import SEVERITY_MARKS
from workbench.tui.frame import DeviceId, Frame, SelectDevice
from workbench.tui.glyphs import LEVELS, VERDICT_MARKS, left_right, level, safe_text
from workbench.tui.memo import keep_latest
from workbench.tui.palette import Palette
from workbench.tui.widgets.canvas import Panel

_Piece = tuple[str, str]  # text and style
_CELL_WIDTHS = (5, 4, 2, 1)  # the first two hold a number, the others a bar


class HeatMap(Panel, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("m", "metric", "Metric"),
        Binding("o", "order", "Order"),
        Binding("up,k", "move(-1, 0)", show=False),
        Binding("down,j", "move(1, 0)", show=False),
        Binding("pageup", "move(-32, 0)", show=False),
        Binding("pagedown", "move(32, 0)", show=False),
        Binding("left", "move(0, -1)", show=False),
        Binding("right", "move(0, 1)", show=False),
        Binding("enter", "enter", show=False),
    ]
    _metric = 0
    _prefix = ""
    _heat_of: object = None
    _choice: object = None
    _showing: object = None
    _worst_first = False
    _row = _cell = _first = 0
    _heat: HeatMapModel | None = None
    _grid = (1, 1, 1, 1)  # rows in a column, width of a column, of a name and of a cell

    def wanted_height(self, frame: Frame, width: int) -> int:
        """Enough to show every node with numbers in its cells."""
        nodes = frame.snapshot.nodes
        block = _name_width(frame.snapshot.positions) + _most_cells(nodes) * 4 + 2
        return math.ceil(len(nodes) / max(1, width // block)) + 4

    def release_frame(self) -> None:
        super().release_frame()
        self._heat = self._heat_of = None

    def draw(self, frame: Frame, width: int, height: int) -> Sequence[Text]:
        showing = frame.palette, frame.filter, self._metric, self._worst_first, self._row, self._cell, width, height
        if frame.snapshot is self._heat_of and showing == self._showing:
            return self._lines
        self._showing = showing
        choice = self._metric, self._worst_first, frame.filter
        if self._heat is None or frame.snapshot is not self._heat_of or choice != self._choice:
            nodes: Sequence[NodeView] = frame.snapshot.nodes
            if frame.filter:
                nodes = [node for node in nodes if frame.matches(node.name, node.status)]
            self._heat = HeatMapModel(nodes, frame.results, METRICS[self._metric], worst_first=self._worst_first)
            self._heat_of, self._choice = frame.snapshot, choice
        shown = self._heat
        title = f"{shown.metric.title}, {'worst first' if self._worst_first else 'by name'}"
        if not shown.nodes:
            self.caption(title)
            return self.centred(frame.hint("nodes"), frame)
        rows, tall = shown.nodes, max(1, height - 1)
        names = [row.name for row in rows] if frame.filter else frame.snapshot.positions
        name, cells = _name_width(names), _most_cells(rows)
        cell = next((w for w in _CELL_WIDTHS if (width + 2) // (name + cells * w + 2) * tall >= len(rows)), 0)
        # Where even single characters do not fit, the start that all names share is said once.
        self._prefix, name = ("", name) if cell else _without_prefix(names)
        cell = cell or 1
        title += f", nodes {self._prefix}*" if self._prefix else ""
        block = name + cells * cell + 2
        across = max(1, (width + 2) // block)
        tall = min(tall, math.ceil(len(rows) / across))
        self._grid = tall, block, name, cell
        self._row = min(self._row, len(rows) - 1)
        self._cell = min(self._cell, len(shown.row(self._row).cells) - 1)
        column = self._row // tall
        self._first = min(max(self._first, column - across + 1), column)
        start = self._first * tall
        end = min(len(rows), start + across * tall)
        self.caption(title, Text(f"nodes {start + 1}–{end} of {len(rows):,}" if end - start < len(rows) else ""))
        styled = cache(partial(_styled, width=cell, palette=frame.palette))
        lines: list[list[_Piece]] = [[] for _ in range(max(1, height - 1))]
        for index in range(start, end):
            row = shown.row(index)
            pieces = list(map(styled, row.cells))
            if here := index == self._row:
                pieces[self._cell] = pieces[self._cell][0], f"{pieces[self._cell][1]} reverse bold"
            gap = " " * (block - name - cell * len(pieces)), ""
            lines[index % tall] += self._label(frame, row, shown.verdict(row.node), here=here), *pieces, gap
        return [*map(_joined, lines), self._footnote(frame, shown, width)]

    def _label(self, frame: Frame, row: HeatRow, verdict: Verdict, *, here: bool) -> _Piece:
        palette, width = frame.palette, self._grid[2] - 1
        name = set_cell_size(one_line(row.node.removeprefix(self._prefix)).rjust(width if self._prefix else 0), width)
        if verdict != "pass":
            return name + VERDICT_MARKS[verdict], f"bold {palette.status(verdict)}"
        return f"{name} ", f"bold {palette.text}" if here else palette.muted

    def _footnote(self, frame: Frame, shown: HeatMapModel, width: int) -> Text:
        row, palette, unit = shown.row(self._row), frame.palette, shown.metric.unit
        cell, gpu = row.cells[self._cell], shown.gpu(self._row, self._cell)
        where = f"{row.node} {'CPU' if gpu is None else f'GPU {gpu}'}"
        finding = cell.finding or frame.results.marked.get((row.node, None))
        process = outside_job(row.node, shown.sample(self._row, self._cell))
        words = (
            cell.trouble or units.format_int(cell.value, unit),
            finding.code if finding else None,
            process.job_label if process else None,
        )
        reading = ", ".join(filter(None, words))
        summary = " · ".join(f"{word} {units.format_int(value, unit)}" for word, value in shown.summary.items())
        scale = Text.assemble(
            *((bar, _colour(i / 7, palette)) for i, bar in enumerate(LEVELS)), (f" {summary}", palette.muted)
        )
        picked = safe_text(f"{where}: {reading}", "bold")
        if picked.cell_len + scale.cell_len >= width:
            scale = Text(summary if picked.cell_len + len(summary) < width else "", palette.muted)
        return left_right(picked, scale, width)

    def action_metric(self) -> None:
        self._metric = (self._metric + 1) % len(METRICS)
        self.redraw()

    def action_order(self) -> None:
        self._worst_first, self._row = not self._worst_first, 0
        self.redraw()
        self._cell = self._heat.worst_cell(0) if self._heat and self._heat.nodes and self._worst_first else 0
        self.action_move(0, 0)

    def action_move(self, rows: int, cells: int) -> None:
        if self._heat and self._heat.nodes:
            count, tall = len(self._heat.nodes), self._grid[0]
            self._row, self._cell = max(0, min(count - 1, self._row + rows)), self._cell + cells
            if self._cell >= len(self._heat.row(self._row).cells) and cells and self._row + tall < count:
                self._row, self._cell = self._row + tall, 0
            elif self._cell < 0:
                self._row, self._cell = (self._row - tall, 99) if self._row >= tall else (self._row, 0)
        self.redraw()
        self._select(enter=False)

    def action_enter(self) -> None:
        self._select(enter=True)

    def _select(self, *, enter: bool) -> None:
        if self._heat and self._heat.nodes:
            place = DeviceId(self._heat.nodes[self._row].name, self._heat.gpu(self._row, self._cell))
            self.post_message(SelectDevice(place, enter))

    def on_click(self, event: events.Click) -> None:
        tall, block, name, cell = self._grid
        if (offset := event.get_content_offset(self)) and offset.y < tall:
            self._row = (self._first + offset.x // block) * tall + offset.y
            self._cell = max(0, (offset.x % block - name) // cell)
            self.redraw()
            self._select(enter=event.chain > 1)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(self._grid[0], 0)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-self._grid[0], 0)


def _joined(pieces: Sequence[_Piece]) -> Text:
    """Neighbours that look alike share a span, since spans are what drawing thousands of cells costs."""
    runs = groupby(pieces, key=itemgetter(1))
    return Text().append_tokens(("".join(text for text, _ in alike), style) for style, alike in runs)


def _most_cells(nodes: Sequence[NodeView]) -> int:
    return max([len(node.gpus) for node in nodes]) or 1


def _column_width(names: Iterable[str]) -> int:
    return min(18, max(map(cell_len, names))) + 1


_name_width = keep_latest(_column_width)


@keep_latest
def _without_prefix(names: Collection[str]) -> tuple[str, int]:
    """The start that all names share, and the width of the column without it."""
    pairs = zip(min(names), max(names), strict=False)
    shared = "".join(a for a, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))[: min(map(len, names)) - 1]
    prefix = re.sub(r"[0-9]+$", "", shared)
    return prefix, _column_width(name.removeprefix(prefix) for name in names)


def _colour(share: float, palette: Palette) -> str:
    return palette.tint(palette.primary, 0.25 + 0.4 * min(3, int(share * 4)) / 3)


def _styled(cell: Cell, width: int, palette: Palette) -> _Piece:
    """Only a finding gives a cell a mark. A device with no reading shows why."""
    if cell.value is None:
        text = cell.trouble[: width - 1] if cell.trouble and width > 4 else ""
    else:
        text = f"{cell.value:.0f}" if cell.value < 10 ** (width - 1) - 0.5 else f"{cell.value / 1000:.1f}"
    if cell.finding:
        mark, colour = SEVERITY_MARKS[cell.finding.severity], palette.status(cell.finding.severity)
        return f"{text:>{width - 1}}{mark}" if width > 2 else mark.ljust(
            width
        ), f"bold {palette.background} on {colour}"
    if cell.trouble:
        return (text or "?").center(width), f"bold {palette.warn}"
    if cell.value is None:
        return (units.UNKNOWN if width > 2 else "·").center(width), palette.muted
    if width <= 2:
        return level(cell.share * 0.87) * width, _colour(cell.share, palette)
    return f"{text:>{width - 1}} ", f"{palette.text} on {palette.tint(palette.primary, 0.06 + 0.42 * cell.share)}"
