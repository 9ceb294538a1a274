"""One of a list."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widgets import OptionList
from textual.widgets.option_list import Option
from textual.worker import get_current_worker

from workbench.tui.dialogs.base import Dialog
from workbench.tui.glyphs import left_right, safe_text
from workbench.tui.palette import palette_of

_WIDTH = 68  # inside the dialog, beside a scroll bar


class Choice(NamedTuple):
    name: str
    aside: str = ""  # on the right of the name
    about: str = ""  # under it
    group: str = ""  # a heading stands above the first of each


class Choose(Dialog[int | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "answer(None)")]

    def __init__(self, question: str, choices: Sequence[Choice], complete: Callable[[int], Choice]) -> None:
        """`complete` gives a choice with what is slow to find out. It runs in a thread, while the list is shown."""
        super().__init__()
        self._question = question
        self._choices = choices
        self._complete = complete

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as box:
            box.border_title, box.border_subtitle = self._question, "↑↓ · Enter · Esc"
            yield OptionList(*self._options(), compact=True)

    def _options(self) -> Iterator[Option]:
        """A choice's id is its index, which a heading does not have."""
        for group, members in groupby(enumerate(self._choices), key=lambda each: each[1].group):
            if group:
                yield Option(safe_text(group, "bold underline"), disabled=True)
            yield from (Option(self._prompt(choice), id=str(index)) for index, choice in members)

    def on_mount(self) -> None:
        self.run_worker(self._complete_all, thread=True)

    def _complete_all(self) -> None:
        for index in range(len(self._choices)):
            choice = self._complete(index)
            if get_current_worker().is_cancelled:
                return
            self.call_later(self._replace, index, choice)

    def _replace(self, index: int, choice: Choice) -> None:
        for options in self.query(OptionList):
            options.replace_option_prompt(str(index), self._prompt(choice))

    def _prompt(self, choice: Choice) -> Text:
        first = left_right(safe_text(choice.name, "bold"), safe_text(choice.aside), _WIDTH)
        muted = palette_of(self.app.current_theme).muted
        lines = textwrap.wrap(choice.about, _WIDTH - 2, max_lines=2, placeholder=" …") or [""]
        return Text("\n").join([first, *(safe_text(f"  {line}", muted) for line in lines)])

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        assert event.option_id
        self.action_answer(int(event.option_id))
