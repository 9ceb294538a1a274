"""The screens over a live session."""

from collections.abc import Iterable
from typing import ClassVar

from rich.text import Text
from textual.app import SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from workbench.analysis.compare.baseline import Baseline
from workbench.protocol.errors import InputError
from workbench.reports import units
from workbench.scheduler.run_plan import plan_run
from workbench.session.live import LiveSession
from workbench.session.playback import Playback
from workbench.suite.loading import bundled_suites, load_suite
from workbench.tui.dialogs.choice_list import Choose
from workbench.tui.dialogs.prompts import Ask, Confirm
from workbench.tui.glyphs import badge, safe_text
from workbench.tui.palette import Palette
from workbench.tui.viewer import Viewer

_QUIT = "Stop the run and quit?"


class LiveApp(Viewer):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("end", "end", "Now"),
        Binding("r", "run_suite", "Run"),
        Binding("s", "stop_suite", "Stop"),
    ]

    def __init__(
        self, session: LiveSession, *, leave_after_run: bool = False, baseline: Baseline | None = None
    ) -> None:
        super().__init__(Playback(session.timeline, live=True), baseline)
        self._session = session
        self._leave_after_run = leave_after_run
        self._offered: object = None

    @property
    def can_run(self) -> bool:
        return not self._session.running

    def source(self, palette: Palette) -> Text:
        recorder, playback = self._session.recorder, self.playback
        if recorder.path is None:
            recording = Text("not recording ", palette.muted)
        elif recorder.failing:
            recording = Text("✗ cannot record ", f"bold {palette.bad}")
        else:
            name = f" {recorder.path.name}" if self.size.width >= 120 else ""
            recording = Text.assemble(("● ", palette.bad), safe_text(f"rec{name} ", palette.muted))
        if playback.following:
            return recording + badge("LIVE", palette.good, palette)
        behind = f"{'REWOUND' if playback.playing else 'PAUSED'} −{units.clock(playback.end - playback.time)}"
        return recording + badge(behind, palette.primary, palette)

    def advance(self) -> None:
        session = self._session
        if session.timeline is not self.playback.timeline:
            self.playback = Playback(session.timeline, live=True)
        super().advance()
        while not session.ended and not session.notices.empty():
            self.warn(session.notices.get())
        if (offered := (session.running, self.playback.following)) != self._offered:
            self._offered, self._drawn = offered, None
            self.refresh_bindings()
        if self._leave_after_run and not session.running:
            self._leave_after_run = False
            # Someone who is looking back, or is in a dialog, is not thrown out.
            if self.playback.following and len(self.screen_stack) == 1:
                self.exit()
            else:
                self.notify("The run has ended. Press q for the report.")
        if session.ended:
            self.exit()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        offered = {"run_suite": self.can_run, "stop_suite": not self.can_run, "end": not self.playback.following}
        return offered.get(action, True)

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        if self.can_run:
            yield SystemCommand("Run a suite", "Pick one, and start it on every node (r)", self.action_run_suite)
        else:
            yield SystemCommand("Stop the suite", "What has finished is kept (s)", self.action_stop_suite)
        yield from super().get_system_commands(screen)

    async def action_quit(self) -> None:
        asked = isinstance(self.screen, Confirm) and self.screen.question == _QUIT
        if asked or not self._session.running:
            self.exit()
        else:
            question = Confirm(_QUIT, "What has finished is kept, and the report is printed.")
            self.push_screen(question, lambda yes: self.exit() if yes else None)

    def action_stop_suite(self) -> None:
        def stop(yes: bool | None) -> None:
            if yes:
                self._leave_after_run = False
                self._session.stop("Stopped by the user.")

        self.push_screen(Confirm("Stop the suite?", "What has finished is kept."), stop)

    def action_run_suite(self) -> None:
        names = sorted(bundled_suites(), key=lambda name: name != "quick")

        def chosen(index: int | None) -> None:
            if index == len(names):
                self.push_screen(Ask("Suite file", "path/to/suite.yaml"), self._start)
            elif index is not None:
                self._start(str(bundled_suites()[names[index]]))

        choices = [(name, _contents(name)) for name in names]
        self.push_screen(Choose("Run a suite", [*choices, ("a file…", "a suite of your own")]), chosen)

    def _start(self, suite: str | None) -> None:
        try:
            if suite:
                self._session.start(plan_run(load_suite(suite)))
                self.playback.go_to_end()
        except InputError as error:
            self.warn(str(error))


def _contents(suite: str) -> str:
    names = [entry.name for entry in load_suite(str(bundled_suites()[suite])).entries if entry.selected]
    return f"{units.counted(len(names), 'benchmark')}: {', '.join(names[:3])}{', …' * (len(names) > 3)}"
