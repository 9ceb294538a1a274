"""The screens over a playback. A live view and a replay differ only in what feeds it."""

from collections.abc import Iterable
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Footer

from workbench.analysis.baseline import Baseline
from workbench.analysis.snapshot import Photographer, Results
from workbench.protocol.errors import InputError
from workbench.protocol.text import one_line
from workbench.session.playback import Playback, parse_offset
from workbench.tui.dialogs.asking import Ask
from workbench.tui.dialogs.help import Help
from workbench.tui.frame import Frame, Place, Seek, Visit
from workbench.tui.palette import Palette, palette_of
from workbench.tui.shell import Shell
from workbench.tui.views.base import View
from workbench.tui.views.collectives import CollectiveSweeps
from workbench.tui.views.events import Events
from workbench.tui.views.findings import Verdicts
from workbench.tui.views.mimic import MimicResults
from workbench.tui.views.node import NodeDetail
from workbench.tui.views.overview import Overview
from workbench.tui.views.suite import SuiteResults
from workbench.tui.views.ticks import TicksSweeps
from workbench.tui.widgets.masthead import Masthead
from workbench.tui.widgets.scrubber import Scrubber, Transport

VIEWS: tuple[type[View], ...] = (
    Overview,
    NodeDetail,
    SuiteResults,
    TicksSweeps,
    CollectiveSweeps,
    Events,
    Verdicts,
    MimicResults,
)
_FRAME_S = 0.25


class Viewer(Shell[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit", "Quit"),
        Binding("question_mark", "help", "Help"),
        Binding("space", "toggle_play", "Pause"),
        Binding("left,less_than_sign", "jump(-10)", "Back", key_display="←"),
        Binding("right,greater_than_sign", "jump(10)", show=False),
        Binding("shift+left", "jump(-60)", show=False),
        Binding("shift+right", "jump(60)", show=False),
        Binding("comma", "step(-1)", show=False),
        Binding("full_stop", "step(1)", show=False),
        Binding("left_square_bracket", "benchmark(-1)", show=False),
        Binding("right_square_bracket", "benchmark(1)", show=False),
        Binding("home", "jump(-1e12)", show=False),
        Binding("minus", "speed(-1)", show=False),
        Binding("plus,equals_sign", "speed(1)", show=False),
        Binding("g", "go_to", "Time"),
        Binding("slash", "filter", "Filter"),
        Binding("escape", "leave", show=False),
        Binding("t", "toggle_dark", show=False),
        *(Binding(str(index + 1), f"view({index})", show=False) for index in range(len(VIEWS))),
    ]

    def __init__(self, playback: Playback, baseline: Baseline | None) -> None:
        super().__init__()
        self.playback = playback
        self._photographer, self._surveyor = Photographer(baseline), Photographer()
        self._views = [view() for view in VIEWS]
        self._masthead, self._scrubber = Masthead([view.TITLE for view in VIEWS]), Scrubber()
        self._footer = Footer(show_command_palette=False)
        self._place = Place()
        self._filter = ""
        self._drawn: object = None

    def source(self, palette: Palette) -> Text:
        """Where the events come from, for the top right corner."""
        raise NotImplementedError

    def advance(self) -> None:
        """Called before each frame."""
        self.playback.tick()

    @property
    def can_run(self) -> bool:
        return False

    def compose(self) -> ComposeResult:
        yield self._masthead
        for index, view in enumerate(self._views):
            view.display = index == 0
            yield view
        yield self._scrubber
        yield self._footer

    def on_mount(self) -> None:
        self.theme_changed_signal.subscribe(self, lambda _: self.paint())
        self.set_interval(_FRAME_S, self._tick)
        self.action_view(0)

    async def on_event(self, event: events.Event) -> None:
        await super().on_event(event)
        if isinstance(event, events.Key | events.MouseUp) and self.is_running:
            self._drawn = None
            self.call_after_refresh(self._tick)

    def on_resize(self, event: events.Resize) -> None:
        self._footer.compact = event.size.width < 100

    def _tick(self) -> None:
        self.advance()
        playback = self.playback
        # A live view changes when events come, and otherwise only as its clock turns.
        moment = int(playback.time - playback.start) if playback.following else playback.time
        shown = playback.timeline.head.events, moment, playback.playing
        if shown != self._drawn:
            self._drawn = shown
            self.paint()

    def paint(self) -> None:
        playback, palette = self.playback, palette_of(self.current_theme)
        ongoing = playback.live or playback.time < playback.end
        try:
            with playback.state() as state:
                snapshot = self._photographer.take(
                    state, start=playback.start, now=playback.time, focus=self._place.node, ongoing=ongoing
                )
        except InputError as error:
            self.exit(return_code=error.exit_code, message=Text(one_line(f"workbench: {error}")))
            return
        frame = Frame(snapshot, palette, self._place, self._filter, self.can_run)
        whole = snapshot.results if playback.following else self._whole()
        self._scrubber.transport = Transport(
            playback.end, whole.spans, whole.report.findings, playback.playing, playback.speed, playback.looping
        )
        self._masthead.source = self.source(palette)
        for part in (self._masthead, self._scrubber, self._views[self._masthead.active]):
            part.show(frame)

    def warn(self, message: str) -> None:
        self.notify(one_line(message), severity="warning", markup=False, timeout=12)

    def _whole(self) -> Results:
        """The results at the end of the timeline, wherever the cursor is."""
        timeline = self.playback.timeline
        with timeline.lock:
            return self._surveyor.results(timeline.head, ongoing=True)

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        for index, view in enumerate(VIEWS):
            yield SystemCommand(
                view.TITLE, f"Show this view ({index + 1})", lambda index=index: self.action_view(index)
            )
        yield SystemCommand("Pause or play", "Recording goes on (Space)", self.action_toggle_play)
        yield SystemCommand("Go to a time", "Seconds or minutes from the start (g)", self.action_go_to)
        yield SystemCommand("Keys", "List the keys (?)", self.action_help)
        yield from (
            each for each in super().get_system_commands(screen) if each.title in ("Theme", "Screenshot", "Quit")
        )

    def on_masthead_picked(self, message: Masthead.Picked) -> None:
        self.action_view(message.index)

    def on_visit(self, message: Visit) -> None:
        self._place = message.place
        self.action_view(VIEWS.index(NodeDetail)) if message.enter else self.paint()

    def on_seek(self, message: Seek) -> None:
        self.playback.playing = False
        self.playback.go_to(message.moment)
        self.paint()

    def action_view(self, index: int) -> None:
        self._masthead.active = index
        for position, view in enumerate(self._views):
            view.display = position == index
        self.paint()
        self._views[index].take_focus()

    def action_leave(self) -> None:
        if self._filter:
            self._filter = ""
        else:
            self.action_view(0)

    def action_help(self) -> None:
        view = self._views[self._masthead.active]
        self.push_screen(Help(view.TITLE, view.KEYS))

    def action_filter(self) -> None:
        def apply(text: str | None) -> None:
            self._filter = self._filter if text is None else text
            self.paint()

        self.push_screen(Ask("Filter", "part of a node, a benchmark or a line", self._filter), apply)

    def action_toggle_play(self) -> None:
        self.playback.toggle()

    def action_jump(self, seconds: float) -> None:
        self.playback.go_to(self.playback.time + seconds)

    def action_step(self, seconds: float) -> None:
        self.playback.step(seconds)

    def action_speed(self, steps: int) -> None:
        if not self.playback.following:
            self.playback.change_speed(steps)

    def action_end(self) -> None:
        self.playback.go_to_end()

    def action_benchmark(self, step: int) -> None:
        playback = self.playback
        starts = [span.start for span in self._whole().spans]
        if step > 0:
            playback.go_to(next((start for start in starts if start > playback.time), playback.end))
        else:  # Just after a benchmark's start, "previous" means the one before it.
            playback.go_to(max((start for start in starts if start < playback.time - 2), default=playback.start))

    def action_go_to(self) -> None:
        def go(text: str | None) -> None:
            try:
                if text:
                    self.on_seek(Seek(self.playback.start + parse_offset(text)))
            except InputError as error:
                self.warn(str(error))

        self.push_screen(Ask("Go to a time", "90, 12:30 or 1:02:30"), go)
