"""The screens over a live session."""

import gc
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from workbench.analysis.compare.baseline import Baseline
from workbench.protocol.errors import InputError
from workbench.reports import units
from workbench.scheduler.run_plan import IfBusy, RunPlan, plan_run
from workbench.session.live import LiveSession
from workbench.session.replay.playback import Playback
from workbench.suite.loading import load_suite
from workbench.tui.dialogs.busy_nodes import BusyQuestion
from workbench.tui.dialogs.choice_list import Choice, Choose
from workbench.tui.dialogs.prompts import Ask, Confirm
from workbench.tui.glyphs import badge, safe_text
from workbench.tui.palette import Palette
from workbench.tui.suite_choices import OTHER, suite_choice, suites_by_task, timed_suite_choice
from workbench.tui.viewer import Viewer

_QUIT = "Stop the run and quit?"
_OWN_SUITE = Choice("a file…", about="A suite of your own.", group=OTHER)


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

    def show(self) -> None:
        # A key waits for any collection that is under way. These are more frequent than a command's, and shorter.
        before = gc.get_threshold()
        gc.set_threshold(10_000, 4, 1_250)
        try:
            super().show()
        finally:
            gc.set_threshold(*before)

    @property
    def can_run(self) -> bool:
        return not (self._session.running or self._session.only_watches)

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
        if (offered := (session.running, self.can_run, self.playback.following)) != self._offered:
            self._offered, self._requested = offered, None
            self.refresh_bindings()
        if self._leave_after_run and not session.running:
            self._leave_after_run = False
            # Someone who is looking back, or is in a dialog, stays on the screen.
            if self.playback.following and len(self.screen_stack) == 1:
                self.exit()
            else:
                self.notify("The run has ended. Press q for the report.")
        if session.ended:
            self.exit()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        offered = {"run_suite": self.can_run, "stop_suite": self._session.running, "end": not self.playback.following}
        return offered.get(action, True)

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        if self.can_run:
            yield SystemCommand("Run a suite", "Pick one, and start it on every node (r)", self.action_run_suite)
        elif self._session.running:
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
        paths = suites_by_task()
        choices, nodes = [*map(suite_choice, paths), _OWN_SUITE], self._session.resources()

        def complete(index: int) -> Choice:
            return timed_suite_choice(paths[index], nodes) if index < len(paths) else _OWN_SUITE

        def chosen(index: int | None) -> None:
            if index == len(paths):
                self.push_screen(Ask("Suite file", "path/to/suite.yaml"), self._prepare)
            elif index is not None:
                self._prepare(str(paths[index]))

        self.push_screen(Choose("Run a suite", choices, complete), chosen)

    def _prepare(self, suite: str | None) -> None:
        if not suite:
            return
        try:
            plan = plan_run(load_suite(suite))
        except InputError as error:
            self.warn(str(error))
            return
        if busy := self._session.busy_nodes():
            self.push_screen(BusyQuestion(busy, len(self._session.resources())), partial(self._start, plan))
        else:  # For a node that is taken at this very moment, the command line's default holds.
            self._start(plan, "skip" if plan.run.purpose == "accept" else "run")

    def _start(self, plan: RunPlan, if_busy: IfBusy | None) -> None:
        if if_busy:
            self._session.start(replace(plan, if_busy=if_busy))
            self.playback.go_to_end()
