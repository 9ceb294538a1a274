"""Saves a window of the agents' past as a recording."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import polars as pl

from workbench.fleet.fleet import Fleet
from workbench.fleet.recall import Window
from workbench.protocol.errors import InputError
from workbench.protocol.events import Event
from workbench.recording.columns import frame_of, with_every_column
from workbench.recording.parquet import replace_with_frames
from workbench.recording.progress import Progress
from workbench.session.history.reading import Piece, pieces

_EVENTS_AT_ONCE = 50_000
_ROWS_SORTED_AT_ONCE = 250_000
_ROWS_WRITTEN_AT_ONCE = 16384
_COMPRESSION_LEVEL = 3  # The user waits. A run's level takes four times as long, for a file that is 7% smaller.
_READING_SHARE = 0.3  # of the time; the rest is writing
_MICROSECONDS = pl.col("time").dt.epoch("us")


class _Part(NamedTuple):
    """A temporary file. Times are in microseconds."""

    path: Path
    start: int
    end: int
    rows: int


def save_window(fleet: Fleet, window: Window, opening: list[Event], path: Path, on_progress: Progress) -> None:
    """Nodes are read at their own pace and a recording is in time order, so the rows wait on disk to be sorted."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".workbench-", dir=path.parent) as folder:
            read = pieces(fleet, window, lambda share: on_progress(_READING_SHARE * share))
            frames = _frames(chain([opening], read))
            parts = [_part(frame, Path(folder) / str(n)) for n, frame in enumerate(frames) if not frame.is_empty()]
            ordered = _in_time_order(parts, lambda share: on_progress(_READING_SHARE + (1 - _READING_SHARE) * share))
            replace_with_frames(ordered, path, _COMPRESSION_LEVEL)
    except OSError as error:
        raise InputError(f"Cannot record to {path} ({error.strerror or error}): choose another place.") from None


def _frames(read: Iterable[Piece]) -> Iterator[pl.DataFrame]:
    events: list[Event] = []
    for piece in read:
        if isinstance(piece, dict):
            yield from piece.values()
            continue
        events += piece
        if len(events) >= _EVENTS_AT_ONCE:
            yield frame_of(events)
            events = []
    if events:
        yield frame_of(events)


def _part(frame: pl.DataFrame, path: Path) -> _Part:
    present = frame.select(column.name for column in frame if column.null_count() < len(frame) or column.name == "seq")
    with path.open("wb") as file:
        present.write_ipc(file, compression="lz4")
    start, end = frame.select(start=_MICROSECONDS.min(), end=_MICROSECONDS.max()).row(0)
    return _Part(path, start, end, len(frame))


def _in_time_order(parts: list[_Part], on_progress: Progress) -> Iterator[pl.DataFrame]:
    start, end = min(part.start for part in parts), max(part.end for part in parts) + 1
    count = math.ceil(sum(part.rows for part in parts) / _ROWS_SORTED_AT_ONCE)
    for number, (low, high) in enumerate(pairwise(start + (end - start) * each // count for each in range(count + 1))):
        on_progress(number / count)
        files = (pl.read_ipc(part.path.read_bytes()) for part in parts if part.start < high and part.end >= low)
        if found := [each.filter(_MICROSECONDS.is_between(low, high, closed="left")) for each in files]:
            # An inventory has no number, and goes before the samples of its time.
            ordered = pl.concat(found, how="diagonal").sort("time", "seq", maintain_order=True)
            yield from map(with_every_column, ordered.iter_slices(_ROWS_WRITTEN_AT_ONCE))
