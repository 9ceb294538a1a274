"""A whole recording as one state."""

from pathlib import Path

from workbench.analysis.baseline import Baseline
from workbench.recording.files import open_recording, recording_path
from workbench.session.timeline import Timeline
from workbench.state.fold import State


def read_state(recording: Path) -> State:
    return Timeline(open_recording(recording), recording_path(recording)).read_all()


def read_baseline(recording: Path | None) -> Baseline | None:
    return None if recording is None else Baseline(read_state(recording))
