"""One mimicked step: when the gradients were ready, and when each allreduce ran."""

from collections.abc import Callable

from rich.text import Text

from workbench.analysis.rows import MimicRow
from workbench.reports import units
from workbench.tui.frame import Frame
from workbench.tui.glyphs import left_right, level
from workbench.tui.widgets.canvas import Panel

_LABEL = 11


class StepTimeline(Panel):
    def __init__(self, chosen: Callable[[], MimicRow | None]) -> None:
        super().__init__()
        self._chosen = chosen

    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        row, palette = self._chosen(), frame.palette
        self.caption("One step, from the start of the backward pass")
        if not row or not row.gradient_ready_us or not row.allreduce_end_us:
            return self.centred("This result has no timeline.", frame)
        room = max(1, width - _LABEL)
        length_us = max(*row.allreduce_end_us, row.framework_us or 0, 1)

        def column(time_us: float) -> int:
            return max(0, min(room - 1, int(time_us / length_us * room)))

        ready = [0] * room
        for time_us, size in zip(row.gradient_ready_us, row.gradient_bytes or (), strict=False):
            ready[column(time_us)] += size
        most = max(ready) or 1
        # Allreduces queue behind each other. Each is drawn from when it had the link, in alternating shades.
        busy, previous_us = [" "] * room, 0.0
        for index, (start_us, end_us) in enumerate(
            zip(row.allreduce_start_us or (), row.allreduce_end_us, strict=False)
        ):
            for place in range(column(max(start_us, min(previous_us, end_us))), column(end_us) + 1):
                busy[place] = "█▒"[index % 2]
            previous_us = max(previous_us, end_us)
        bars = {
            "gradients": ("".join(level(size / most) if size else " " for size in ready), palette.warn),
            "allreduces": ("".join(busy), palette.accent),
            str(row.framework): ("━" * (column(row.framework_us or 0) + 1), palette.secondary),
        }
        counts = f"{len(row.gradient_ready_us)} gradients, {len(row.allreduce_end_us)} allreduces"
        scale = left_right(
            Text(f"{'':{_LABEL}}0   {counts}, {units.size(row.model_bytes)}"),
            Text(units.microseconds(length_us)),
            width,
        )
        scale.stylize(palette.muted)
        return [*(Text.assemble((f"{name[:10]:<{_LABEL}}", palette.muted), bar) for name, bar in bars.items()), scale]
