"""A whole recording as one state, for results and not for a screen."""

from pathlib import Path

from workbench.analysis.compare.baseline import Baseline
from workbench.recording.progress import progress_on_stderr
from workbench.session.replay.timeline import Timeline
from workbench.state.fold import State


def read_state(recording: Path, timeline: Timeline | None = None) -> State:
    """`timeline` is the recording's, if it is already open."""
    timeline = timeline or Timeline.of(recording)
    with progress_on_stderr(f"Reading {recording}") as on_progress:
        return timeline.read_all(on_progress, charts=False)


def read_baseline(recording: Path | None) -> Baseline | None:
    return None if recording is None else Baseline(read_state(recording))
