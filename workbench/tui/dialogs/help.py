"""The keys, and the terms of the view in sight."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from workbench.tui.dialogs.base import Dialog
from workbench.tui.terms import TERMS

_TIME = {
    "Space": "pause or play; recording goes on",
    ",  .": "step one second",
    "← →  or  < >": "jump 10 s; with Shift and an arrow, a minute",
    "[  ]": "previous or next benchmark",
    "g  Home  End": "go to a time, the start, or the end (live: now)",
    "w": "local time or elapsed time",
    "-  +  l": "slower, faster (0.25× to 64×), loop",
}
_EVERYWHERE = {
    "1 to 9  0  p  J": "pick a view, listed or not; Esc goes back",
    "r  s": "run a suite; stop it",
    "/  t  Ctrl+P": "filter; light or dark; all commands",
    "q  Ctrl+C": "quit, asking first during a run",
}


class Help(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,enter", "answer(None)")]

    def __init__(self, view: str, keys: Mapping[str, str], terms: Sequence[str]) -> None:
        super().__init__()
        self._sections = {view: keys, "Time": _TIME, "Everywhere": _EVERYWHERE}
        self._terms = terms

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as box:
            box.border_title, box.border_subtitle = "Keys", "↑↓ · Esc"
            for title, keys in self._sections.items():
                if keys:
                    yield Static(title, classes="section")
                    yield Static(
                        Text("\n").join(Text.assemble((f"{key:<16}", "bold"), use) for key, use in keys.items())
                    )
            if self._terms:
                yield Static("Terms", classes="section")
                yield Static(Text("\n").join(Text.assemble((term, "bold"), f": {TERMS[term]}") for term in self._terms))
