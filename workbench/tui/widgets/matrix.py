"""Bus bandwidth between every pair of nodes."""

from collections.abc import Callable

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from workbench.analysis.pairs import PairMatrix, is_slow
from workbench.protocol.text import one_line
from workbench.reports import units
from workbench.tui.frame import Frame
from workbench.tui.widgets.canvas import Panel


class Matrix(Panel):
    def __init__(self, chosen: Callable[[Frame], PairMatrix | None]) -> None:
        super().__init__()
        self._chosen = chosen

    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        if (matrix := self._chosen(frame)) is None:
            return []
        palette = frame.palette
        label = min(14, max(map(cell_len, matrix.nodes))) + 4
        nodes = matrix.worst(max(2, min(height - 1, (width - label) // 2)))
        cell = 7 if label + 7 * len(nodes) <= width else 2
        part = f"the worst {len(nodes)} of {len(matrix.nodes)} nodes; " if len(nodes) < len(matrix.nodes) else ""
        key = f"{'✗ failed, ' if matrix.failed else ''}! slow against {units.number(matrix.norm_gb_s)}, · not tested"
        self.caption("busbw between nodes, GB/s", Text(part + key))
        heads = "".join(f"{number % (100 if cell > 2 else 10):>{cell - 1}} " for number in range(1, len(nodes) + 1))
        lines = [Text(" " * label + heads, palette.muted)]
        for number, node in enumerate(nodes, 1):
            line = Text.assemble((f"{number:>2} ", palette.muted), set_cell_size(one_line(node), label - 3))
            for other in nodes:
                if matrix.has_failed(node, other):
                    line.append(
                        f"{'fail✗' if cell > 2 else '✗':>{cell}}", f"bold {palette.background} on {palette.bad}"
                    )
                    continue
                if (pair := matrix.between(node, other)) is None:
                    line.append(f"{'·':>{cell - 1}} ", palette.faint)
                    continue
                figure = f"{units.number(pair.value):>{cell - 1}}" if cell > 2 else " "
                if is_slow(pair):
                    line.append(f"{figure}!", f"bold {palette.background} on {palette.warn}")
                else:
                    line.append(f"{figure} ", f"on {palette.tint(palette.primary, 0.35)}")
            lines.append(line)
        return lines
