"""Every process on every GPU, and whose it is."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from rich.cells import cell_len
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from workbench.analysis.views.processes import ProcessRow
from workbench.reports import units
from workbench.tui.frame import DeviceId, Frame, SelectDevice
from workbench.tui.glyphs import safe_text
from workbench.tui.memo import keep_latest
from workbench.tui.views.base import View
from workbench.tui.widgets.table import Column, Table

# By column. The largest and the oldest come first, and what is not known last.
_ORDERS: dict[str, Callable[[ProcessRow], Any] | None] = {
    "node": None,
    "memory": lambda row: -(row.mem_bytes or 0),
    "age": lambda row: -(row.age_s or 0),
    "user": lambda row: (row.user is None, row.user),
    "job": lambda row: (row.slurm_job is None, len(row.slurm_job or ""), row.slurm_job),
}


@keep_latest
def _rows(rows: Sequence[ProcessRow], order: str, wanted: str) -> Sequence[ProcessRow]:
    if wanted:
        rows = [row for row in rows if wanted.casefold() in _searched(row).casefold()]
    return sorted(rows, key=key) if (key := _ORDERS[order]) else rows


def _searched(row: ProcessRow) -> str:
    return " ".join(filter(None, (row.node, row.user, row.slurm_job, str(row.pid), row.name, row.command, row.bench)))


@keep_latest
def _widths(rows: Sequence[ProcessRow]) -> tuple[int, int, int]:
    """Of the node, the user and the job."""
    nodes, users, jobs = {row.node for row in rows}, {row.user for row in rows}, {row.slurm_job for row in rows}

    def widest(names: set[str] | set[str | None]) -> int:
        return min(16, max(5, *(cell_len(name or "") for name in names)))

    return widest(nodes), widest(users), widest(jobs)


class ProcessTable(Table[ProcessRow]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("o", "order", "Order")]
    _order = "node"

    def items(self, frame: Frame) -> Sequence[ProcessRow]:
        rows = _rows(frame.snapshot.processes, self._order, frame.filter)
        self.title(f"{len(rows):,} {'process' if len(rows) == 1 else 'processes'}, by {self._order}")
        return rows

    def empty(self, frame: Frame) -> str:
        if frame.filter or frame.loading is not None:
            return frame.hint("processes")
        if frame.snapshot.totals.lists_processes:
            return "No process is using a GPU."
        return "No node lists the processes on its GPUs." if frame.snapshot.totals.gpus else "No node has a GPU."

    def columns(self, frame: Frame, items: Sequence[ProcessRow]) -> Sequence[Column]:
        node, user, job = _widths(items)
        return [
            Column("node", "node", node),
            Column("gpu", "GPU", 3, right=True),
            Column("util", "util", 4, right=True, rank=2),
            Column("user", "user", user),
            Column("job", "job", job),
            Column("pid", "PID", 7, right=True, rank=1),
            Column("memory", "memory", 8, right=True),
            Column("age", "age", 7, right=True),
            Column("process", "process", 14, grow=1),
        ]

    def heading(self, column: Column, width: int) -> Text:
        return Text(f"{column.heading}▾", "bold") if column.key == self._order else Text(column.heading)

    def cells(self, frame: Frame, item: ProcessRow, widths: dict[str, int]) -> dict[str, Text | str]:
        palette, node = frame.palette, frame.snapshot.node(item.node)
        sample = next((gpu.sample for gpu in node.gpus if gpu.index == item.gpu), None) if node else None
        notes = [item.bench and f"during {item.bench}", node and node.status != "up" and f"node is {node.status}"]
        cells: dict[str, Text | str] = {
            "node": safe_text(item.node),
            "gpu": str(item.gpu),
            "util": units.format_int(sample.util_pct if sample else None, "%"),
            "user": safe_text(item.user or units.UNKNOWN, "bold" if item.user else ""),
            "job": safe_text(item.slurm_job or units.UNKNOWN, palette.secondary if item.slurm_job else ""),
            "pid": Text(str(item.pid), palette.muted),
            "memory": Text(units.size(item.mem_bytes), palette.accent),
            "age": _age(item.age_s),
            "process": Text.assemble(
                safe_text(item.command or item.name or units.UNKNOWN),
                *(safe_text(f"  {note}", palette.muted) for note in notes if isinstance(note, str)),
            ),
        }
        if node and node.status != "up":
            return {key: Text(Text.assemble(cell).plain, palette.muted) for key, cell in cells.items()}
        return cells

    def action_order(self) -> None:
        names = list(_ORDERS)
        self._order, self.cursor = names[(names.index(self._order) + 1) % len(names)], 0

    def chosen(self, item: ProcessRow) -> None:
        self.post_message(SelectDevice(DeviceId(item.node, item.gpu), enter=True))


def _age(seconds: int | None) -> str:
    if seconds is None:
        return units.UNKNOWN
    minutes, hours, days = seconds // 60, seconds // 3600, seconds // 86400
    if days:
        return f"{days}d {hours % 24:02}h"
    return f"{hours}h {minutes % 60:02}m" if hours else f"{minutes}m {seconds % 60:02}s"


class Processes(View):
    KEYS: ClassVar[dict[str, str]] = {
        "↑ ↓  Enter": "pick a process, and open its GPU",
        "o": "sort by node, memory, age, user or job",
    }

    def compose(self) -> ComposeResult:
        yield ProcessTable()
