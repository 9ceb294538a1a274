"""A row for each node or GPU and a column for each test."""

from collections import Counter
from collections.abc import Sequence
from typing import ClassVar

from rich.cells import cell_len
from rich.text import Text
from textual.binding import Binding, BindingType

from workbench.analysis.results import FAILURES
from workbench.analysis.views.hardware_table import BenchmarkColumn, Figure, HardwareRow, HardwareTable
from workbench.analysis.views.snapshot import LISTED_NODES
from workbench.reports import units
from workbench.reports.phrases import SEVERITY_MARKS
from workbench.tui.frame import DeviceId, Frame, SelectDevice
from workbench.tui.glyphs import safe_text
from workbench.tui.memo import keep_latest
from workbench.tui.views.plots import place_name
from workbench.tui.widgets.table import Column, Table

LOW_SHARE = 0.9
_CELL_WIDTH = 6
_LONGEST_NAME = 20


def share_text(figure: Figure) -> str:
    """`~` marks a share of what its peers reach. With nothing to compare with, it is the figure itself."""
    if figure.share is None:
        return units.short(figure.value)
    return f"{'~' if figure.norm_is == 'peers' else ''}{min(figure.share, 9.99):.0%}"


class HardwareGrid(Table[HardwareRow]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("n", "rows", "Nodes/GPUs"), Binding("o", "order", "Order")]
    gap = 0  # Each cell ends in a mark or a space.
    _by_gpu: bool | None = None  # until the user chooses, by the size of the fleet
    _worst_first = True

    def _lists_gpus(self, frame: Frame) -> bool:
        return len(frame.report.nodes) <= LISTED_NODES if self._by_gpu is None else self._by_gpu

    def items(self, frame: Frame) -> Sequence[HardwareRow]:
        table, by_gpu = frame.results.hardware, self._lists_gpus(frame)
        self.title(f"{'Devices' if by_gpu else 'Nodes'}, {'worst first' if self._worst_first else 'by name'}")
        if by_gpu:
            rows = table.worst_gpus if self._worst_first else table.gpus
        else:
            rows = table.worst_nodes if self._worst_first else table.nodes
        if frame.loading is not None:
            return ()
        if frame.filter:
            return [
                row
                for row in rows
                if frame.matches(place_name(row.node, row.gpu), row.cause.code if row.cause else None)
            ]
        return rows

    def empty(self, frame: Frame) -> str:
        return frame.hint("hardware tests")

    def columns(self, frame: Frame, items: Sequence[HardwareRow]) -> Sequence[Column]:
        table = frame.results.hardware
        place_width, cause_width, troubled = _shape(table)
        tests = [
            Column(
                f"test {each.bench}",
                each.bench,
                max(_CELL_WIDTH, cell_len(_short_names(table)[each.bench]) + 1),
                right=True,
                rank=1 if each.bench in troubled else 2 if each.figures else 3,
                grow=1,
                most=max(_CELL_WIDTH, min(cell_len(each.bench), _LONGEST_NAME) + 1) + 1,
            )
            for each in table.columns
        ]
        place = Column("place", "", place_width + 1 + (3 if self._lists_gpus(frame) else 0))
        cause = Column("cause", "  action   cause", 13 + max(cause_width, 5), rank=4)
        return [place, *tests, cause, Column("evidence", "", 44, rank=5, grow=1)]

    def heading(self, column: Column, width: int) -> Text:
        if not column.right or self._frame is None:
            return safe_text(column.heading)
        fits = cell_len(column.heading) < width
        return safe_text(f"{column.heading if fits else _short_names(self._frame.results.hardware)[column.heading]} ")

    def left_out(self, columns: Sequence[Column]) -> str:
        tests = sum(column.right for column in columns)
        return f"no room for {units.counted(tests, 'test')}" if tests else ""

    def cells(self, frame: Frame, item: HardwareRow, widths: dict[str, int]) -> dict[str, Text | str]:
        cause, palette = item.cause, frame.palette
        colour = palette.status(cause.severity) if cause else ""
        mark = (f"{SEVERITY_MARKS[cause.severity] if cause else ' '} ", f"bold {colour}")
        cells: dict[str, Text | str] = {
            "place": Text.assemble(mark, safe_text(place_name(item.node, item.gpu), "bold" if cause else "")),
            "cause": Text.assemble((f"  {cause.action:<9}", "bold"), (cause.code, colour)) if cause else "",
            "evidence": safe_text(cause.summary.removeprefix(f"{item.node} ") if cause else "", palette.muted),
        }
        for column in frame.results.hardware.columns:
            if (key := f"test {column.bench}") in widths:
                cells[key] = _cell(frame, column, item)
        return cells

    def action_rows(self) -> None:
        if self._frame:
            self._by_gpu, self.cursor = not self._lists_gpus(self._frame), 0

    def action_order(self) -> None:
        self._worst_first, self.cursor = not self._worst_first, 0

    def chosen(self, item: HardwareRow) -> None:
        cause = item.cause
        gpu = cause.gpus[0].gpu if item.gpu is None and cause and cause.gpus else item.gpu
        self.post_message(SelectDevice(DeviceId(item.node, gpu), enter=True, cause=cause.code if cause else None))


@keep_latest
def _short_names(table: HardwareTable) -> dict[str, str]:
    """A name that extends another's gives only what it adds, as fleet does for allreduce-fleet. None is cut."""
    names = [each.bench for each in table.columns]
    ends = {name: name.rpartition("-")[2] if name.rpartition("-")[0] in names else name for name in names}
    counts = Counter(ends.values())
    return {name: end if counts[end] == 1 else name for name, end in ends.items()}


@keep_latest
def _shape(table: HardwareTable) -> tuple[int, int, set[str]]:
    """The widths of the places and the causes, and the benchmarks that have a finding or a failure."""
    failed = {each.bench for each in table.columns if not set(FAILURES).isdisjoint(each.unfinished_on_node.values())}
    return (
        2 + min(20, max(cell_len(row.node) for row in table.nodes)),
        max((len(row.cause.code) for row in table.nodes if row.cause), default=0),
        failed | {bench for bench, _, _ in table.findings},
    )


def _cell(frame: Frame, column: BenchmarkColumn, row: HardwareRow) -> Text:
    """A mark needs a finding: one on this test, or one on a device whose share here is low."""
    palette = frame.palette
    figure, status = column.figure(row.node, row.gpu), column.status(row.node, row.gpu)
    finding = frame.results.hardware.findings.get((column.bench, row.node, row.gpu))
    if status in FAILURES or (finding and finding.code == "wrong_results"):
        word = "wrong" if finding and finding.code == "wrong_results" else "fail"
        return Text(f"{word:>5}✗", f"bold {palette.background} on {palette.bad}")
    if figure is None:
        waiting = {"running": "▶", "skipped": "skip", "cancelled": units.UNKNOWN}.get(status or "", "·")
        return Text(f"{waiting} ", palette.primary if status == "running" else palette.muted)
    text, is_low = share_text(figure), figure.share is not None and figure.share < LOW_SHARE
    if reason := (row.cause if is_low and row.cause else finding):
        mark, colour = SEVERITY_MARKS[reason.severity], palette.status(reason.severity)
        return Text(f"{text:>5}{mark}", f"bold {palette.background} on {colour}")
    return Text(
        f"{text} ", f"bold {palette.warn}" if is_low else "" if figure.norm_is == "reference" else palette.muted
    )
