"""The keys."""

from collections.abc import Mapping
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from workbench.tui.dialogs.base import Dialog

_TIME = {
    "Space": "pause or play; recording goes on",
    ",  .": "step one second",
    "← →  or  < >": "jump 10 s; with Shift and an arrow, a minute",
    "[  ]": "previous or next benchmark",
    "g  Home  End": "go to a time, the start, or the end (live: now)",
    "-  +  l": "slower, faster (0.25× to 64×), loop",
}
_EVERYWHERE = {
    "1 to 8  Esc": "pick a view; go back",
    "r  s": "run a suite; stop it",
    "/  t  Ctrl+P": "filter; light or dark; all commands",
    "q  Ctrl+C": "quit, asking first during a run",
}


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,enter", "answer(None)")]

    def __init__(self, view: str, keys: Mapping[str, str]) -> None:
        super().__init__()
        self._sections = {view: keys, "Time": _TIME, "Everywhere": _EVERYWHERE}

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as box:
            box.border_title, box.border_subtitle = "Keys", "Esc"
            for title, keys in self._sections.items():
                if keys:
                    yield Static(title, classes="section")
                    yield Static(Text("\n").join(Text.assemble((f"{k:<16}", "bold"), v) for k, v in keys.items()))
