"""The screens over a recording."""

import threading
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from workbench.analysis.compare.baseline import Baseline
from workbench.analysis.views.snapshot import Results
from workbench.session.replay.playback import Playback
from workbench.session.replay.survey import indexing_in_background
from workbench.session.replay.timeline import Timeline
from workbench.tui.glyphs import badge, safe_text
from workbench.tui.palette import Palette
from workbench.tui.viewer import Viewer


class ReplayApp(Viewer):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("plus,equals_sign", "speed(1)", "Speed", key_display="-+"),
        Binding("l", "loop", "Loop"),
        Binding("end", "end", show=False),
    ]

    def __init__(self, playback: Playback, name: str, baseline: Baseline | None = None, job: str | None = None) -> None:
        """With a `job`, it opens on that one."""
        super().__init__(playback, baseline)
        self._job = job
        self._file_name = name
        self.shown = threading.Event()

    def after_first_frame(self) -> None:
        super().after_first_frame()
        self.shown.set()

    def opening_view(self, whole: Results) -> str | None:
        """An imported sweep or table has nothing to play, so it opens at its end, on its own view."""
        report = whole.report
        if self._job:
            if job := next((each for each in report.outside_jobs if each.job == self._job), None):
                self._view("Jobs").pick(job)
            return "Jobs" if job else None
        if report.source == "workbench" or report.status == "running" or any(whole.rates.values()):
            return super().opening_view(whole)
        self.playback.playing = False
        self.playback.go_to_end()
        views = {"Collectives": whole.collectives, "Ticks": whole.ticks, "Mimic": whole.mimic}
        return next((title for title, results in views.items() if results), "Suite")

    def source(self, palette: Palette) -> Text:
        name = safe_text(f"{self._file_name} " if self.size.width >= 120 else "", palette.muted)
        return Text.assemble(name, badge("REPLAY", palette.secondary, palette))

    def action_loop(self) -> None:
        self.playback.looping = not self.playback.looping
        self.playback.playing = self.playback.playing or self.playback.looping


def play(
    name: str, timeline: Timeline, *, offset_s: float, speed: float, baseline: Baseline | None, job: str | None = None
) -> int:
    playback = Playback(timeline, live=False)
    playback.go_to(playback.start + offset_s)
    playback.speed = speed
    app = ReplayApp(playback, name, baseline, job)
    with indexing_in_background(timeline, app.shown):
        app.show()
    return app.return_code or 0
