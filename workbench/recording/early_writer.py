"""Writes a long live recording's Parquet file while it is still being made, so that ending it takes seconds.

The work is done by a child process, which follows the journal. The journal remains the record: if the child fails,
its draft is thrown away, and the file is written from the journal at the end.
"""

import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from workbench.protocol.events import Event, Host
from workbench.recording.files import draft_path
from workbench.recording.journal import journal_path
from workbench.recording.progress import Progress

_LEAST_EVENTS = 50_000  # fewer are written in about a second
# Rows are in time order, so they wait for the node that is furthest behind, but not for one that has long been silent.
_LONGEST_WAIT_S = 600.0
_MARGIN_S = 5.0
FINISH = b"finish"
_log = logging.getLogger(__name__)


class EarlyWriter:
    def __init__(self, recording: Path) -> None:
        self._recording = recording
        self._events = 0
        self._heard: dict[str | None, float] = {}  # by node, the time of its latest sample
        self._child: subprocess.Popen[bytes] | None = None
        self._given_up = False

    def note(self, events: Sequence[Event]) -> None:
        self._events += len(events)
        self._heard |= {event.node: event.time for event in events if type(event) is Host}

    def follow(self, journal_bytes: int) -> None:
        """The journal has that many bytes on the disk, and they hold every event that was noted."""
        if self._events < _LEAST_EVENTS or self._given_up or not self._heard:
            return
        newest = max(self._heard.values())
        settled = min(time for time in self._heard.values() if time > newest - _LONGEST_WAIT_S) - _MARGIN_S
        try:
            self._child = self._child or self._start()
            assert self._child.stdin
            with suppress(BlockingIOError):  # It is behind, and a later line says all that this one does.
                os.write(self._child.stdin.fileno(), b"%d %r\n" % (journal_bytes, settled))
        except OSError as error:
            _log.warning("The Parquet file is left for the end: %s", error)
            self.give_up()

    def finish(self, journal_bytes: int, on_progress: Progress) -> bool:
        """Whether the recording has been written."""
        if (child := self._child) is None:
            return False
        assert child.stdin
        assert child.stdout
        try:
            os.set_blocking(child.stdin.fileno(), True)
            os.write(child.stdin.fileno(), b"%d %s\n" % (journal_bytes, FINISH))
            for line in child.stdout:
                on_progress(float(line))
            if child.wait() == 0:
                draft_path(self._recording, child.pid).replace(self._recording)
        except OSError as error:
            _log.warning("The Parquet file is written anew: %s", error)
            return False
        finally:
            self.give_up()
        return child.returncode == 0

    def give_up(self) -> None:
        """Ends the child, and frees the space that its draft took."""
        child, self._child, self._given_up = self._child, None, True
        if child:
            with child:
                child.kill()
            with suppress(OSError):
                draft_path(self._recording, child.pid).unlink()

    def _start(self) -> "subprocess.Popen[bytes]":
        # Opened anew, since a copy of our descriptor would hold the journal's lock after we had crashed.
        with journal_path(self._recording).open("rb") as journal:
            child = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "workbench.recording.early_writer_main",
                    str(journal.fileno()),
                    self._recording,
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[journal.fileno()],
                env=os.environ | {"POLARS_MAX_THREADS": "1"},
                start_new_session=True,  # Ctrl+C is for us
            )
        assert child.stdin
        os.set_blocking(child.stdin.fileno(), False)
        return child
