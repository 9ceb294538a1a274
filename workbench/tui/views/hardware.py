"""Each node's or GPU's result in each test, against the reference or its peers."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult

from workbench.analysis.views.hardware_table import Figure, HardwareRow
from workbench.reports import units
from workbench.tui.frame import Frame
from workbench.tui.glyphs import safe_text
from workbench.tui.views.base import View
from workbench.tui.views.plots import place_name
from workbench.tui.widgets.explanation import Explanation
from workbench.tui.widgets.hardware_grid import LOW_SHARE, HardwareGrid, share_text
from workbench.tui.widgets.progress import ProgressPanel
from workbench.tui.widgets.scaling import Scaling
from workbench.tui.widgets.text_panel import TextPanel

_PROGRESS_ROWS = 4
_IMPLIED_LABELS = ("backend", "bytes", "ranks")


class Hardware(View):
    KEYS: ClassVar[dict[str, str]] = {
        "↑ ↓  Enter": "pick a row, and open its node",
        "n  o": "a row for each node or GPU; worst first or by name",
    }
    TERMS = ("98%", "~98%", "plain figure")

    def compose(self) -> ComposeResult:
        yield ProgressPanel()
        yield HardwareGrid()
        yield Explanation(self._terms)
        yield TextPanel(self._details)
        yield Scaling()

    def lay_out(self, frame: Frame, width: int, height: int) -> None:
        running = self.query_one(ProgressPanel).display = frame.report.status == "running"
        height -= self.query_one(Explanation).fit(frame, width, 2) + (_PROGRESS_ROWS if running else 0)
        height -= self.query_one(Scaling).fit(frame, height // 4)
        grid, details = self.query_one(HardwareGrid), self.query_one(TextPanel)
        details.display = grid.count > 0
        grid.styles.height = min(grid.count + 3, height - max(4, min(9, height // 4))) if grid.count else "1fr"

    def _terms(self, frame: Frame) -> tuple[str, ...]:
        if self.query_one(HardwareGrid).current is None:
            return ()
        has_plain = any(column.figures and not column.has_shares for column in frame.results.hardware.columns)
        return self.TERMS if has_plain else self.TERMS[:2]

    def _details(self, frame: Frame) -> tuple[str, list[Text]]:
        if (row := self.query_one(HardwareGrid).current) is None:
            return "", []
        palette, lines = frame.palette, []
        if cause := row.cause:
            action = (f"{cause.action}: ", f"bold {palette.status(cause.severity)}")
            lines.append(Text.assemble(action, safe_text(cause.summary.removeprefix(f"{row.node} "))))
        if unchecked := frame.report.nodes[row.node].unchecked:
            lines.append(safe_text(f"Not checked: {', '.join(unchecked)}.", palette.muted))
        for bench, figure in _lowest_first(frame, row)[: self.query_one(TextPanel).content_size.height]:
            is_low = figure.share is not None and figure.share < LOW_SHARE
            share = ("" if figure.share is None else share_text(figure)).rjust(5)
            lines.append(
                Text.assemble((share, palette.warn if is_low else ""), "  ", _in_words(frame, row, bench, figure))
            )
        return place_name(row.node, row.gpu), lines


def _lowest_first(frame: Frame, row: HardwareRow) -> list[tuple[str, Figure]]:
    """Of a whole node, the lowest of its GPUs for each metric."""
    devices = [row.gpu]
    if row.gpu is None and (node := frame.snapshot.node(row.node)):
        slots = node.inventory.cpu_slots if node.inventory else None
        devices = [*range(slots)] if slots else [gpu.index for gpu in node.gpus]
    figures = [
        (column.bench, figure)
        for column in frame.results.hardware.columns
        for gpu in dict.fromkeys((*devices, None))
        for figure in column.figures.get((row.node, gpu), ())
    ]
    lowest: dict[object, tuple[str, Figure]] = {}
    for bench, figure in sorted(figures, key=lambda each: (each[1].share is None, each[1].share or 0)):
        lowest.setdefault((bench, figure.metric, figure.labels), (bench, figure))
    return list(lowest.values())


def _in_words(frame: Frame, row: HardwareRow, bench: str, figure: Figure) -> Text:
    labels = [f"B={value}" if name == "B" else value for name, value in figure.labels if name not in _IMPLIED_LABELS]
    name = " ".join(labels if figure.metric == "rate" else (figure.metric, *labels))
    where = f" on GPU {figure.gpu}" if row.gpu is None and figure.gpu is not None else ""
    norm = f"{figure.norm_is} {units.number(figure.norm)}" if figure.norm_is else "no reference or peer"
    return Text.assemble(
        safe_text(bench, "bold"),
        safe_text(f"{f' {name}' if name else ''}{where}: {units.number(figure.value)} {figure.unit or ''}".rstrip()),
        (f", {norm}", frame.palette.muted),
    )
