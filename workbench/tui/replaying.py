"""The screens over a recording."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from workbench.analysis.baseline import Baseline
from workbench.protocol.errors import InputError
from workbench.recording.blocks import Block
from workbench.recording.files import recording_path
from workbench.session.playback import Playback
from workbench.session.timeline import Timeline
from workbench.tui.glyphs import badge, words
from workbench.tui.palette import Palette
from workbench.tui.viewer import Viewer


class ReplayApp(Viewer):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("plus,equals_sign", "speed(1)", "Speed", key_display="-+"),
        Binding("l", "loop", "Loop"),
        Binding("end", "end", show=False),
    ]

    def __init__(self, playback: Playback, name: str, baseline: Baseline | None = None) -> None:
        super().__init__(playback, baseline)
        self._file_name = name

    def source(self, palette: Palette) -> Text:
        name = words(f"{self._file_name} " if self.size.width >= 120 else "", palette.muted)
        return Text.assemble(name, badge("REPLAY", palette.secondary, palette))

    def action_loop(self) -> None:
        self.playback.looping = not self.playback.looping
        self.playback.playing = self.playback.playing or self.playback.looping


def play(path: Path, blocks: Sequence[Block], *, offset_s: float, speed: float, baseline: Baseline | None) -> int:
    timeline, stop = Timeline(blocks, recording_path(path)), threading.Event()

    def survey() -> None:
        """Reads ahead for the timeline's marks and for checkpoints. Damage is reported when the cursor meets it."""
        with suppress(InputError):
            timeline.read_all(stop)

    playback = Playback(timeline, live=False)
    playback.go_to(playback.start + offset_s)
    playback.speed = speed
    surveyor = threading.Thread(target=survey, name="survey")
    surveyor.start()
    try:
        app = ReplayApp(playback, path.name, baseline)
        app.show()
        return app.return_code or 0
    finally:
        stop.set()
        surveyor.join()
