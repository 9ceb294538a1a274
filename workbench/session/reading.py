"""A whole recording as one state."""

from pathlib import Path

from workbench.analysis.compare.baseline import Baseline
from workbench.session.timeline import Timeline
from workbench.state.fold import State


def read_state(recording: Path) -> State:
    return Timeline.of(recording).read_all()


def read_baseline(recording: Path | None) -> Baseline | None:
    return None if recording is None else Baseline(read_state(recording))
