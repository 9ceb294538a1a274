"""Records a live run. Whatever the disk does, the run goes on."""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from workbench.protocol.errors import InputError
from workbench.protocol.events import Alert, Event, Gap
from workbench.recording.blocks import Block
from workbench.recording.journal import JournalWriter, journal_path, try_lock

_SYNC_EVERY_S = 0.7


class Recorder:
    """With no path it keeps a nameless journal, which a live view needs for rewinding."""

    def __init__(self, path: Path | None, *, force: bool = False, earlier: Sequence[Block] = ()) -> None:
        self.path = path
        self._file = _open(path, force=force) if path else tempfile.TemporaryFile()  # noqa: SIM115
        self._journal = JournalWriter(self._file)
        self._buffer: list[Event] = []
        self._synced = 0.0
        self.failing = False
        self._dropped = 0
        if earlier:
            self._copy(earlier)

    @property
    def blocks(self) -> Sequence[Block]:
        """What has been flushed so far. The sequence grows."""
        return self._journal.blocks

    @property
    def flushed(self) -> bool:
        return not self._buffer

    def add(self, events: Sequence[Event]) -> None:
        self._buffer += events

    def flush(self, *, when_due: bool = False) -> list[Event]:
        """Returns what the user must be told about the disk, to be recorded in turn."""
        if when_due and time.monotonic() - self._synced < _SYNC_EVERY_S:
            return []
        self._synced = time.monotonic()
        if self._buffer and not self._journal.append(self._buffer):
            self._dropped += len(self._buffer)
        self._buffer = []
        try:
            self._journal.sync()
        except OSError as error:
            was_failing, self.failing = self.failing, True
            message = (
                f"Cannot write the recording ({error.strerror}). The run goes on and what was written stays "
                "readable; free some space, and the rest is written too."
            )
            return [] if was_failing or not self.path else [Alert(message=message, level="error", code="disk")]
        self.failing = False
        dropped, self._dropped = self._dropped, 0
        return (
            [Gap(message=f"{dropped} events were not recorded: the disk was full.", count=dropped)] if dropped else []
        )

    def finish(self, observe: Callable[[Sequence[Event]], None] | None = None) -> str | None:
        """Turn the journal into the Parquet file. Returns a warning if that failed."""
        try:
            if self.path is None:
                return None
            self.flush()
            if self.blocks:
                from workbench.recording.parquet import write_parquet

                write_parquet(self.blocks, self.path, observe)
            journal_path(self.path).unlink(missing_ok=True)
        except OSError as error:
            return (
                f"Cannot finish the recording ({error.strerror or error}). What was written is kept in "
                f"{self.path}.journal, and `workbench report {self.path}` reads it."
            )
        finally:
            self._file.close()
        return None

    def _copy(self, earlier: Sequence[Block]) -> None:
        """A journal outranks the file of its name, so it must not have that name until it holds everything."""
        assert self.path
        journal = journal_path(self.path)
        draft = journal.with_name(f".{journal.name}.draft")
        try:
            journal.replace(draft)
            for block in earlier:
                if events := block.load():
                    self._journal.append(events)
                    self._journal.sync()
            draft.replace(journal)
        except OSError as error:
            raise InputError(f"Cannot add to {self.path} ({error.strerror}): free some space first.") from None
        finally:
            draft.unlink(missing_ok=True)


def check_destination(path: Path, *, force: bool) -> None:
    try:
        if path.suffix == ".journal" or (path.exists() and not path.is_file()):
            raise InputError(f"Cannot record to {path}: give the name of a .parquet file.")
        if not force and (path.exists() or journal_path(path).exists()):
            raise InputError(f"{path} already exists: record to another name, or add --force to overwrite it.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot record to {path} ({error.strerror}): choose another place.")


def _open(path: Path, *, force: bool) -> BinaryIO:
    check_destination(path, force=force)
    try:
        file = os.fdopen(os.open(journal_path(path), os.O_RDWR | os.O_CREAT, 0o666), "r+b")
        if not try_lock(file):
            file.close()
            raise InputError(f"{path} is being recorded by another workbench: record to another name.")
        file.truncate()
    except OSError as error:
        raise _unwritable(path, error) from None
    return file
