"""What to do about nodes that someone else is using."""

from collections.abc import Mapping
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import Static

from workbench.reports import units
from workbench.scheduler.run_plan import IfBusy
from workbench.tui.dialogs.base import Dialog
from workbench.tui.glyphs import safe_text

_LISTED = 4


class BusyQuestion(Dialog[IfBusy | None]):
    """Enter does nothing, so that a second press of it in the list of suites cannot disturb someone's job."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "answer('run')"),
        Binding("s", "skip"),
        Binding("escape,q,n", "answer(None)"),
    ]

    def __init__(self, reasons: Mapping[str, str], nodes: int) -> None:
        """`reasons` are by busy node, and `nodes` counts those that are busy or free."""
        super().__init__()
        self._reasons = reasons
        self._free = nodes - len(reasons)

    def compose(self) -> ComposeResult:
        lines = [safe_text(f"{node}: {reason}.") for node, reason in list(self._reasons.items())[:_LISTED]]
        if len(self._reasons) > _LISTED:
            lines.append(Text(f"And {len(self._reasons) - _LISTED:,} more."))
        keys = (
            {"s": f"skip what is busy, and run on the other {units.counted(self._free, 'node')}"} if self._free else {}
        )
        keys |= {"r": "run there too: their job and the benchmarks will both be slow", "Esc": "cancel"}
        lines += [Text(), *(Text.assemble((f"{key:<5}", "bold"), action) for key, action in keys.items())]
        with Vertical(classes="dialog") as box:
            box.border_title = f"Someone else is using {units.counted(len(self._reasons), 'node')}"
            yield Static(Text("\n").join(lines))

    def action_skip(self) -> None:
        if self._free:
            self.action_answer("skip")
