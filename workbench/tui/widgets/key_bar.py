"""The bottom line: as many of the keys that work now as fit."""

from rich.text import Text
from textual import events
from textual.binding import Binding

from workbench.tui.frame import Frame
from workbench.tui.widgets.canvas import Canvas

# By action. A view's own keys come between the first and the last, and the last are the first to be left out.
_FIRST = ("quit", "help", "run_suite", "stop_suite", "end")
_LAST = ("toggle_play", "filter", "go_to", "jump(-10)", "speed(1)", "toggle_clock", "loop")


class KeyBar(Canvas):
    """In place of Textual's Footer, which mounts a widget for each key whenever the focus moves."""

    _drawn: object = None
    _edges: tuple[tuple[int, str], ...] = ()  # the column where each key ends

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, self._bindings_changed)

    def _bindings_changed(self, _: object) -> None:
        self._drawn = None
        self.redraw()

    def draw(self, frame: Frame, width: int, height: int) -> list[Text]:
        if (frame.palette, width) == self._drawn:
            return list(self._lines)
        self._drawn = frame.palette, width
        shown = [each.binding for each in self.screen.active_bindings.values() if each.binding.show]
        by_action = {binding.action: binding for binding in reversed(shown)}
        line, edges = Text(), []
        for action in sorted(dict.fromkeys(binding.action for binding in shown), key=_position):
            entry = self._entry(by_action[action], frame)
            if line.cell_len + entry.cell_len <= width:
                edges.append((line.append_text(entry).cell_len, by_action[action].key))
        self._edges = tuple(edges)
        return [line]

    def _entry(self, binding: Binding, frame: Frame) -> Text:
        key = self.app.get_key_display(binding)
        return Text.assemble((f" {key}", f"bold {frame.palette.primary}"), f" {binding.description} ")

    def on_click(self, event: events.Click) -> None:
        if key := next((key for edge, key in self._edges if event.x < edge), None):
            self.app.simulate_key(key)


def _position(action: str) -> int:
    if action in _FIRST:
        return _FIRST.index(action) - len(_FIRST)
    return _LAST.index(action) + 1 if action in _LAST else 0
