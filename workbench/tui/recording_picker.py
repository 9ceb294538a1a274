"""Picking a recording to replay."""

import time
from collections.abc import Sequence
from pathlib import Path

from workbench.protocol.times import spoken_duration
from workbench.recording.contents import Contents, read_contents
from workbench.reports import units
from workbench.tui.app_base import BaseApp
from workbench.tui.dialogs.choice_list import Choice, Choose


class Picker(BaseApp[Path | None]):
    def __init__(self, recordings: Sequence[Path]) -> None:
        super().__init__()
        self._recordings = recordings

    def on_mount(self) -> None:
        paths = self._recordings
        self.push_screen(
            Choose(
                "Replay a recording",
                [Choice(path.stem) for path in paths],
                lambda index: recording_choice(paths[index]),
            ),
            lambda index: self.exit(None if index is None else paths[index]),
        )


def recording_choice(path: Path) -> Choice:
    try:
        size = units.size(path.stat().st_size)
    except OSError:
        return Choice(path.stem, "unfinished", "Still being recorded, or left by a crash")
    if (contents := read_contents(path)) is None:
        return Choice(path.stem, size, "Not a recording that can be read")
    when = time.strftime("%b %d %H:%M", time.localtime(contents.start)) if contents.start > 0 else None
    length = spoken_duration(contents.end - contents.start) if contents.end > contents.start else None
    return Choice(path.stem, " · ".join(filter(None, (when, length, size))), _in_words(contents))


def _in_words(contents: Contents) -> str:
    what = contents.suite or "watch"
    if contents.suite and not contents.finished:
        what += ", interrupted"
    parts = (
        "SIMULATED" if contents.simulated else None,
        what,
        f"from {contents.source}" if contents.source not in (None, "workbench") else None,
        units.counted(contents.nodes, "node") if contents.nodes else None,
        f"{contents.gpus:,} × {contents.gpu_model or 'GPU'}" if contents.gpus else None,
    )
    return " · ".join(filter(None, parts))


def pick_recording(recordings: Sequence[Path]) -> Path | None:
    return Picker(recordings).show()
