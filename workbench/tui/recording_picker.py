"""Picking a recording to replay."""

import time
from collections.abc import Sequence
from pathlib import Path

from workbench.reports import units
from workbench.tui.app_base import BaseApp
from workbench.tui.dialogs.choice_list import Choose


class Picker(BaseApp[Path | None]):
    def __init__(self, recordings: Sequence[Path]) -> None:
        super().__init__()
        self._recordings = recordings

    def on_mount(self) -> None:
        self.push_screen(
            Choose("Replay a recording", [(path.stem, _about(path)) for path in self._recordings]),
            lambda index: self.exit(None if index is None else self._recordings[index]),
        )


def _about(path: Path) -> str:
    try:
        stat = path.stat()
    except OSError:
        return "unfinished"
    return f"{time.strftime('%b %d %H:%M', time.localtime(stat.st_mtime))} {units.size(stat.st_size):>9}"


def pick_recording(recordings: Sequence[Path]) -> Path | None:
    return Picker(recordings).show()
