"""The recordings that `report` is given, as files or as folders of them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from workbench.analysis.sign_off.standing import RecordedRun
from workbench.protocol.errors import InputError
from workbench.recording.files import is_foreign, recording_path, recordings_in
from workbench.recording.journal import journal_path
from workbench.session.reading import read_state

MAX_RUNS = 100


def is_series(given: Sequence[Path]) -> bool:
    return len(given) > 1 or any(recordings_in(each) for each in given)


def read_runs(given: Sequence[Path]) -> list[RecordedRun]:
    """A file that cannot be read is an error even in a folder, since it may hold a fault. A copy counts once."""
    paths = list(dict.fromkeys(path for each in given for path in recordings_in(each) or [recording_path(each)]))
    if len(paths) > MAX_RUNS:
        raise InputError(f"A sign-off takes up to {MAX_RUNS} recordings, and these are {len(paths):,}: name fewer.")
    for path in filter(is_foreign, paths):
        raise InputError(f"{path} is not a recording, and holds none: make it one with `workbench import`.")
    runs: dict[str, RecordedRun] = {}
    for path in paths:
        state = read_state(path)
        if state.start <= 0:
            raise InputError(f"{path} does not say when it was made, so it has no place in the order: leave it out.")
        runs.setdefault(digest := _sha256(path), RecordedRun(str(path), digest, state))
    simulated = [run.path for run in runs.values() if run.state.simulated]
    if 0 < len(simulated) < len(runs):
        raise InputError(f"{simulated[0]} is simulated, and cannot stand beside a measured run: leave it out.")
    return list(runs.values())


def _sha256(path: Path) -> str:
    with (path if path.exists() else journal_path(path)).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
