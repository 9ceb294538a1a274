"""The screens over a playback. A live view and a replay differ only in what feeds it."""

import importlib
import time
from collections.abc import Iterable
from functools import partial
from pkgutil import resolve_name
from typing import ClassVar

from rich.text import Text
from textual import events, on
from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.screen import Screen

from workbench.analysis.compare.baseline import Baseline
from workbench.analysis.outside_jobs.results import OutsideJob
from workbench.analysis.results import CauseCode
from workbench.analysis.views.snapshot import Results
from workbench.protocol.errors import InputError
from workbench.protocol.text import one_line
from workbench.session.input_priority import INPUT_PRIORITY
from workbench.session.replay.playback import Playback, parse_moment
from workbench.session.replay.zoom import WHOLE, next_zoom
from workbench.session.snapshot_worker import SnapshotRequest, SnapshotResult, SnapshotWorker
from workbench.tui.app_base import BaseApp
from workbench.tui.clock import Clock
from workbench.tui.dialogs.help import Help
from workbench.tui.dialogs.prompts import Ask
from workbench.tui.frame import DeviceId, Frame, Seek, SelectDevice, SelectJob
from workbench.tui.palette import Palette, palette_of
from workbench.tui.views import TABS
from workbench.tui.views.base import View
from workbench.tui.widgets.header import Header
from workbench.tui.widgets.key_bar import KeyBar
from workbench.tui.widgets.scrubber import PlaybackStatus, Scrubber

_TABS = {tab.title: tab for tab in TABS}
_HOME = TABS[0].title
_FRAME_S = 0.25
_AFTER_KEY_S = 0.02  # by when a key has been acted on, and what it changed has been drawn
_LAYOUT_S = 0.15  # the first frame takes several refreshes, as its parts find their sizes
_QUICK_S = 0.03  # a snapshot that takes no longer is waited for, which saves a paint
_RECENT_S = 150  # what the charts show unzoomed, at one sample a second
_QUICK_NODES = 32  # that of a larger fleet is not, since a key would wait too


class _SnapshotReady(Message):
    pass


class Viewer(BaseApp[None]):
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
        Binding("g", "go_to", "Go to"),
        Binding("slash", "filter", "Filter"),
        Binding("escape", "leave", show=False),
        Binding("t", "toggle_dark", show=False),
        Binding("w", "toggle_clock", "Clock"),
        *(Binding(tab.key, f"view({tab.title!r})", show=False) for tab in TABS),
    ]

    def __init__(self, playback: Playback, baseline: Baseline | None) -> None:
        super().__init__()
        self.playback = playback
        self._snapshots = SnapshotWorker(baseline, lambda: self.post_message(_SnapshotReady()))
        self._painted: SnapshotResult | None = None
        self._frame: Frame | None = None
        self._views: dict[str, View] = {}
        self._header, self._scrubber, self._key_bar = Header(), Scrubber(), KeyBar()
        self._place = DeviceId()
        self._cause: CauseCode | None = None
        self._filter = ""
        self._local_time: bool | None = None  # until the user chooses, a watch has it and a run does not
        self._zoom_s: float | None = None
        self._zoom_chosen = playback.live  # A replay of a watch opens on the whole of it.
        self._view_chosen = False  # by the user or for what is shown
        self._requested: object = None
        self._behind_since: float | None = None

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
        yield self._header
        yield self._view(_HOME)
        yield self._scrubber
        yield self._key_bar

    async def on_mount(self) -> None:
        self.theme_changed_signal.subscribe(self, lambda _: self.paint())
        self.set_interval(_FRAME_S, self._tick)
        self._tick()
        await self._show_view(_HOME)

    def on_unmount(self) -> None:
        self._snapshots.close()

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key) and not event.is_forwarded:
            INPUT_PRIORITY.claim()
        await super().on_event(event)
        if isinstance(event, events.Key | events.MouseUp) and self.is_running:
            self.set_timer(_AFTER_KEY_S, self._react)

    def _react(self) -> None:
        self._tick()
        self.paint()
        self.call_after_refresh(INPUT_PRIORITY.release)

    def _tick(self) -> None:
        self.advance()
        playback, latest = self.playback, self._snapshots.latest
        # A live view is drawn as its clock turns: samples come once a second, and more paints would show nothing new.
        when = int(playback.time - playback.start) if playback.following else playback.time
        has_data = (
            bool(playback.timeline.head.nodes) and all(node.host for node in latest.snapshot.nodes[:1])
            if latest
            else None
        )
        read = None if playback.following and has_data else playback.timeline.head.events
        shown = playback.timeline, when, read, playback.following, self._place.node, self._in_sight
        if shown != self._requested or (latest and not latest.settled and not playback.following):
            self._requested = shown
            is_large = latest is not None and len(latest.snapshot.nodes) > _QUICK_NODES
            self.request_snapshot(0 if self._snapshots.busy or is_large else _QUICK_S)
        elif self._behind_since:
            self.paint()

    def request_snapshot(self, wait_s: float) -> None:
        request = SnapshotRequest(self.playback.timeline, self.playback.moment, self._place.node, *self._in_sight)
        self._snapshots.ask(request, wait_s=wait_s)

    @property
    def _in_sight(self) -> tuple[float | None, OutsideJob | None, str | None]:
        """The zoom, the job and the node's check records that the open view needs."""
        view, latest = self._view(self._header.active), self._snapshots.latest
        node = latest.snapshot.node(self._place.node) if latest and view.shows_checks else None
        return self._zoom_s if view.ZOOMS else None, view.job, node.name if node else None

    @on(_SnapshotReady)
    def _show_snapshot(self) -> None:
        error = self._snapshots.error
        if isinstance(error, InputError):
            self.exit(return_code=error.exit_code, message=Text(one_line(f"workbench: {error}")))
        elif error:
            raise error
        elif self._snapshots.latest is not self._painted:
            self.paint()

    def paint(self) -> None:
        playback, palette = self.playback, palette_of(self.current_theme)
        view = self._views.get(self._header.active)
        if (latest := self._snapshots.latest) is None or view is None or not view.ready:
            return
        if self._painted is None:
            self.set_timer(_LAYOUT_S, partial(self.call_after_refresh, self.after_first_frame))
        self._painted = latest
        frame = Frame(
            snapshot=latest.snapshot,
            palette=palette,
            place=self._place,
            filter=self._filter,
            can_run=self.can_run,
            clock=Clock(latest.snapshot.start, self._shows_local_time),
            following=playback.following,
            loading=self._loading(latest),
            cause=self._cause,
            is_replay=not playback.live,
            ending=latest.ending,
            share_read=latest.share_read,
            zoomed=latest.zoomed,
            job_series=latest.job_series,
        )
        if self._frame and self._frame.snapshot is frame.snapshot and self._frame == frame:
            frame = self._frame  # which tells the widgets that nothing has changed
        self._frame = frame
        self._scrubber.status = PlaybackStatus(
            playback.time,
            playback.end,
            latest.whole.spans,
            latest.whole.report.findings,
            playback.playing,
            playback.speed,
            playback.looping,
            playback.following,
        )
        self._header.source = self.source(palette)
        for part in (self._header, self._scrubber, self._key_bar, view):
            part.show(frame)
        if not self._zoom_chosen and latest.snapshot.nodes:
            is_long_watch = latest.whole.report.suite is None and playback.end - playback.start > _RECENT_S
            self._zoom_s, self._zoom_chosen = WHOLE if is_long_watch else None, True
        if not self._view_chosen and (title := self.opening_view(latest.whole)):
            self._view_chosen = True
            self.call_later(self._show_view, title)

    def _loading(self, latest: SnapshotResult) -> float | None:
        """A seek that reports no progress counts too, once it has lasted long enough to notice."""
        playback = self.playback
        is_behind = not playback.following and abs(latest.snapshot.time - playback.time) > 2 * max(1, playback.speed)
        self._behind_since = (self._behind_since or time.monotonic()) if is_behind else None
        if latest.loading is None and self._behind_since and time.monotonic() - self._behind_since > _FRAME_S:
            return 0.0
        return latest.loading

    def opening_view(self, whole: Results) -> str | None:
        """The view to show in place of the overview, for as long as the user has picked none."""
        return "Hardware" if whole.report.purpose == "accept" else None

    @property
    def _shows_local_time(self) -> bool:
        if self._local_time is None:
            return (
                self._painted is not None
                and self._painted.whole.report.suite is None
                and (self._painted.snapshot.results.report.suite is None)
            )
        return self._local_time

    def after_first_frame(self) -> None:
        """plotext takes as long to import as Textual does, so the first frame goes out without its charts."""
        importlib.import_module("plotext")
        self.paint()
        for tab in TABS:  # so that no key waits for an import
            resolve_name(f"workbench.tui.views.{tab.view}")

    def warn(self, message: str) -> None:
        self.notify(one_line(message), severity="warning", markup=False, timeout=12)

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        for tab in TABS:
            yield SystemCommand(tab.title, f"Show this view ({tab.key})", partial(self.action_view, tab.title))
        yield SystemCommand("Pause or play", "Recording goes on (Space)", self.action_toggle_play)
        yield SystemCommand("Go to a time", "On the clock, or from the start (g)", self.action_go_to)
        yield SystemCommand("Local or elapsed time", "On axes, findings and the timeline (w)", self.action_toggle_clock)
        yield SystemCommand("Keys", "List the keys (?)", self.action_help)
        yield from (
            each for each in super().get_system_commands(screen) if each.title in ("Theme", "Screenshot", "Quit")
        )

    async def on_header_picked(self, message: Header.Picked) -> None:
        await self.action_view(message.title)

    async def on_select_device(self, message: SelectDevice) -> None:
        self._place, self._cause = message.place, message.cause
        self._tick()
        if message.enter:
            await self.action_view("Node")
        self.paint()

    async def on_select_job(self, message: SelectJob) -> None:
        self._view("Jobs").pick(message.job)
        await self.action_view("Jobs")

    def on_seek(self, message: Seek) -> None:
        self.playback.playing = False
        self.playback.go_to(message.moment)
        self._react()

    def _view(self, title: str) -> View:
        if title not in self._views:
            self._views[title] = resolve_name(f"workbench.tui.views.{_TABS[title].view}")()
        return self._views[title]

    async def action_view(self, title: str) -> None:
        self._view_chosen = True
        await self._show_view(title)

    async def _show_view(self, title: str) -> None:
        chosen = self._view(title)
        with self.batch_update():
            if not chosen.is_attached:
                await self._scrubber.screen.mount(chosen, before=self._scrubber)
            self._header.active = title
            for view in self._views.values():
                view.display = view is chosen
                if view is not chosen:
                    view.release_frame()
            self.paint()
            chosen.take_focus()

    async def action_leave(self) -> None:
        if self._filter:
            self._filter = ""
        else:
            await self.action_view(_HOME)

    def action_help(self) -> None:
        view = self._views[self._header.active]
        self.push_screen(Help(self._header.active, view.KEYS, view.TERMS))

    def action_toggle_clock(self) -> None:
        self._local_time = not self._shows_local_time
        self.paint()

    def action_zoom(self, step: int) -> None:
        self._zoom_s, self._zoom_chosen = next_zoom(self._zoom_s, step, self.playback.end - self.playback.start), True

    def action_filter(self) -> None:
        def apply(text: str | None) -> None:
            self._filter = self._filter if text is None else text
            self.paint()

        self.push_screen(Ask("Filter", "part of a node, a benchmark, a user or a line", self._filter), apply)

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
        starts = [span.start for span in self._painted.whole.spans] if self._painted else []
        if step > 0:
            playback.go_to(next((start for start in starts if start > playback.time), playback.end))
        else:  # Just after a benchmark's start, "previous" means the one before it.
            playback.go_to(max((start for start in starts if start < playback.time - 2), default=playback.start))

    def action_go_to(self) -> None:
        local = self._shows_local_time

        def go(text: str | None) -> None:
            try:
                if text:
                    self.on_seek(Seek(parse_moment(text, self.playback.start, self.playback.end, clock_first=local)))
            except InputError as error:
                self.warn(str(error))

        example = "17:52, 17:52:50 or 2026-03-01T17:52" if local else "90, 12:30 or 1:02:30 in; T17:52 on the clock"
        self.push_screen(Ask("Go to a time", example), go)
