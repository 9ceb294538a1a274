"""Records a live run. Whatever the disk does, the run goes on."""

import logging
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from workbench.protocol.errors import InputError, WorkbenchError
from workbench.protocol.events import Alert, Event, Gap, Gpu, Host, JobEvent, Log, Phase
from workbench.recording.blocks import Block
from workbench.recording.files import data_folder, unused
from workbench.recording.finisher import finish_in_background
from workbench.recording.journal import JournalWriter, journal_path
from workbench.recording.locking import lock_journal
from workbench.recording.progress import Progress, no_progress
from workbench.recording.recovery import set_aside

_SYNC_EVERY_S = 0.7
_QUICK_EVENTS = 50_000  # their Parquet file is written in about a second
_EXPENDABLE = (Gpu, Host, Log, Phase)  # dropped before results are
_log = logging.getLogger(__name__)


class RecordingLost(WorkbenchError):
    """Part of a run could not be saved anywhere."""


@dataclass(frozen=True)
class Finished:
    """`path` is the Parquet file, if one was written."""

    path: Path | None = None
    warning: str | None = None


class Recorder:
    """With no path it keeps a temporary journal, which a live view needs for rewinding."""

    def __init__(self, path: Path | None, *, force: bool = False, earlier: Sequence[Block] = ()) -> None:
        self.path = path
        self.failing = False
        self._buffer: list[Event] = []
        self._synced = 0.0
        self._dropped = 0
        self._events = 0
        if path is None:
            self._use(tempfile.TemporaryFile())  # noqa: SIM115
            return
        check_destination(path, force=force)
        try:
            if earlier:
                self._start_with(earlier, path)
            else:
                self._use(_open_locked(journal_path(path), path))
                self._file.truncate()
        except OSError as error:
            if earlier:
                raise InputError(
                    f"Cannot add to {path} ({error.strerror}): free some space, or name another file with --record."
                ) from None
            raise _unwritable(path, error) from None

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
        self._queue_buffer()
        try:
            self._journal.sync()
        except OSError as error:
            was_failing, self.failing = self.failing, True
            if was_failing or not self.path:
                return []
            _log.error("Cannot write the journal of %s: %s", self.path, error)
            message = (
                f"Cannot write the recording ({error.strerror}). The run goes on and what was written stays "
                "readable; free some space, and the rest is written too."
            )
            return [Alert(message=message, level="error", code="disk")]
        self.failing = False
        return self._take_gap()

    def finish(self, on_progress: Progress = no_progress, *, wait: bool = True) -> Finished:
        """Turn the journal into the Parquet file. Raises RecordingLost if some events could be saved nowhere.

        Without `wait`, a long recording is left to a background process.
        """
        with closing(self._file):
            if self.path is None:
                return Finished()
            self._queue_buffer()
            if gap := self._take_gap():
                self._journal.append(gap, even_if_full=True)
            self.flush()
            try:
                if not wait and self._events > _QUICK_EVENTS and not self.failing:
                    return self._leave_to_background(self.path)
                return self._write_parquet(self.path, on_progress)
            except OSError as error:
                failure = f"Cannot finish the recording {self.path} ({error.strerror or error})."
            if self.failing:
                return self._save_elsewhere(self.path, failure)
            return Finished(warning=f"{failure} Its journal is whole, and `workbench report {self.path}` reads it.")

    def _use(self, file: BinaryIO) -> None:
        self._file = file
        self._journal = JournalWriter(file)

    def _start_with(self, earlier: Sequence[Block], path: Path) -> None:
        """The copy is made under another name, since `earlier` may be read from the journal that it replaces."""
        journal = journal_path(path)
        draft = journal.with_name(f".{journal.name}.draft")
        if journal.exists():
            _open_locked(journal, path).close()
        self._use(_open_locked(draft, path))
        try:
            self._file.truncate()
            for block in earlier:
                if events := block.load():
                    self._journal.append(events, even_if_full=True)
                    self._journal.sync()
            draft.replace(journal)
        except BaseException:
            self._file.close()
            draft.unlink()
            raise

    def _queue_buffer(self) -> None:
        events, self._buffer = self._buffer, []
        self._events += len(events)
        if events and not self._journal.append(events):
            results = [event for event in events if not isinstance(event, _EXPENDABLE)]
            self._dropped += len(events) - len(results)
            if results:
                self._journal.append(results, even_if_full=True)

    def _take_gap(self) -> list[Event]:
        dropped, self._dropped = self._dropped, 0
        if not dropped:
            return []
        message = f"{dropped} samples and log lines were not recorded: the disk was full."
        return [Gap(time=self.blocks[-1].end if self.blocks else 0.0, message=message, count=dropped, code="damaged")]

    def _leave_to_background(self, path: Path) -> Finished:
        path.unlink(missing_ok=True)  # a file that --force replaces must not be taken for this one meanwhile
        finish_in_background(path, self._file)
        return Finished(
            warning=f"{path} is being finished in the background. Until it is there, `workbench` reads its journal."
        )

    def _write_parquet(self, path: Path, on_progress: Progress) -> Finished:
        if self.blocks:
            from workbench.recording.parquet import write_parquet

            write_parquet(self.blocks, path, on_progress)
        if self._journal.damaged:
            return Finished(path, set_aside(journal_path(path)))
        journal_path(path).unlink(missing_ok=True)
        return Finished(path if self.blocks else None)

    def _save_elsewhere(self, path: Path, failure: str) -> Finished:
        from workbench.recording.parquet import write_parquet

        for folder in _other_folders():
            try:
                folder.mkdir(parents=True, exist_ok=True)
                other = unused(folder / path.name)
                write_parquet(self.blocks, other)
            except OSError as error:
                _log.warning("Cannot save the recording in %s either: %s", folder, error)
            else:
                with suppress(OSError):
                    journal_path(path).unlink()  # It has only the start, which must not be taken for the whole.
                    path.unlink(missing_ok=True)
                return Finished(other, f"{failure} It is saved as {other}.")
        if self._journal.hides_a_loss:
            with suppress(OSError):
                path.unlink(missing_ok=True)
                kept = journal_path(path).rename(journal_path(unused(path.with_stem(f"{path.stem}-start-only"))))
                failure += f" Its start is in {kept}."
        raise RecordingLost(f"{failure} No other folder had room, so {_describe_loss(self._journal.unwritten)}.")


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


def _open_locked(journal: Path, recording: Path) -> BinaryIO:
    file = os.fdopen(os.open(journal, os.O_RDWR | os.O_CREAT, 0o666), "r+b")
    if lock_journal(file) == "in use":
        file.close()
        raise InputError(f"{recording} is being recorded by another workbench: record to another name.")
    return file


def _other_folders() -> Iterator[Path]:
    yield data_folder()
    yield Path()
    with suppress(OSError):  # Python looks for a temporary folder that it can write to.
        yield Path(tempfile.gettempdir())


def _describe_loss(unwritten: Sequence[Block]) -> str:
    events = [event for block in unwritten for event in block.load()]
    if not events:
        return "the end of its journal may not have reached the disk"
    loss = f"its last {len(events):,} events are lost, from {time.strftime('%H:%M:%S', time.localtime(events[0].time))}"
    results = (event for event in events if isinstance(event, JobEvent) and not isinstance(event, _EXPENDABLE))
    if benchmarks := dict.fromkeys(event.bench for event in results):
        return f"{loss}, with results of {', '.join(benchmarks)}: free some space, and repeat them with --resume"
    return f"{loss}: free some space before the next run"
