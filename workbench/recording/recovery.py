"""Decides between a journal and the Parquet file of the same name, and finishes a journal that a crash left."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from workbench.protocol.errors import InputError, InputWarning
from workbench.recording.blocks import Block
from workbench.recording.journal import Journal, journal_path, read_journal
from workbench.recording.locking import lock_journal
from workbench.recording.progress import progress_on_stderr

_log = logging.getLogger(__name__)


def recover(path: Path) -> list[Block] | None:
    """The journal's blocks, or None if the Parquet file is the one to read."""
    journal = journal_path(path)
    if not journal.is_file():
        return None
    file = journal.open("rb")
    size = journal.stat().st_size
    contents = read_journal(file, journal)
    if not contents.blocks:
        file.close()
        if not path.exists() or journal.stat().st_mtime > path.stat().st_mtime:
            raise InputError(f"{journal} ends before its first event, so there is nothing to recover: delete it.")
        return None
    if path.exists():
        finished = _finished_blocks(path)
        if finished and _end(contents.blocks) <= _end(finished):
            file.close()
            _warn(f"{journal} is older than the finished recording, so it is ignored: you can delete it.")
            return None
        if not finished or not set(_identities(finished)) <= set(_identities(contents.blocks)):
            _warn(f"Reading {journal}, which is newer than {path} but does not continue it: rename one of them.")
            return contents.blocks
    try:
        with journal.open("r+b") as locked:
            # Without a lock, a run in progress cannot be ruled out. One that has just ended has written more.
            if lock_journal(locked) != "taken" or journal.stat().st_size != size:
                return contents.blocks
            finish_journal(contents, path)
    except OSError as error:
        _log.info("Reading %s in place: %s", journal, error)
        return contents.blocks
    file.close()
    return None


def set_aside(journal: Path) -> str:
    """Renames a damaged journal so that it is kept, and gives the sentence that says so."""
    names = (f"{journal.name}.damaged" if n == 1 else f"{journal.name}.damaged-{n}" for n in count(1))
    kept = next(path for path in map(journal.with_name, names) if not path.exists())
    journal.rename(kept)
    return f"{journal} was damaged. The recording has all that could be read, and the file is kept as {kept.name}."


def finish_journal(contents: Journal, path: Path) -> None:
    """Writes the Parquet file, and removes the journal. The caller holds its lock."""
    from workbench.recording.parquet import write_parquet

    with progress_on_stderr(f"Finishing {path}") as on_progress:
        write_parquet(contents.blocks, path, on_progress)
    _log.info("Finished %s from its journal", path)
    if contents.damaged:
        _warn(set_aside(journal_path(path)))
    else:
        journal_path(path).unlink()


def _finished_blocks(path: Path) -> list[Block]:
    """Empty if the file is not a recording that this version can read."""
    from workbench.recording.parquet import read_parquet

    try:
        return read_parquet(path)
    except InputError:
        return []


def _end(blocks: Sequence[Block]) -> int:
    return _microseconds(max(block.end for block in blocks))


def _identities(blocks: Sequence[Block]) -> Iterator[int]:
    for block in blocks:
        for event in block.load():
            yield hash((_microseconds(event.time), type(event), event.node, event.seq))


def _microseconds(time: float) -> int:
    """Times as Parquet stores them."""
    return round(time * 1e6)


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)
