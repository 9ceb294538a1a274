"""Turns a long watch's journal into its Parquet file in a process of its own, so that quitting need not wait.

Nothing depends on that process. Until it is done, or if it fails, the journal is read in the file's place.
"""

import gc
import os
import subprocess
import sys
from pathlib import Path
from typing import BinaryIO

from workbench.recording.journal import journal_path, read_journal
from workbench.recording.recovery import finish_journal


def finish_in_background(recording: Path, journal: BinaryIO) -> None:
    """The process inherits the lock on `journal`, so that no reader does the same work meanwhile."""
    subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, recording],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[journal.fileno()],
        start_new_session=True,  # it outlasts the terminal
    )


def main() -> None:
    gc.set_threshold(50_000, 20, 50)  # as the command does
    os.nice(10)
    recording = Path(sys.argv[1])
    with journal_path(recording).open("rb") as file:
        finish_journal(read_journal(file, journal_path(recording)), recording)


if __name__ == "__main__":
    main()
