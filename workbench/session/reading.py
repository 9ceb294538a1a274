"""A whole recording as one state."""

from pathlib import Path

from workbench.analysis.baseline import Baseline
from workbench.recording.files import open_recording
from workbench.state.fold import State


def read_state(recording: Path) -> State:
    state = State()
    for block in open_recording(recording):
        state.apply(block.load())
    return state


def read_baseline(recording: Path | None) -> Baseline | None:
    return None if recording is None else Baseline(read_state(recording))
