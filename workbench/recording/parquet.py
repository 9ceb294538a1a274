"""The finished recording: one row an event, in time order, one typed column a field."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, BinaryIO, cast

import polars as pl
from polars.io.plugins import register_io_source

from workbench.protocol import VERSION
from workbench.protocol.errors import InputError
from workbench.protocol.events import Event
from workbench.recording.blocks import FORMAT_VERSION, Block, Span, in_time_order
from workbench.recording.columns import columns, frame_of
from workbench.recording.progress import Progress, no_progress
from workbench.recording.rows import Rows, reading

FORMAT_KEY = "workbench.format_version"
_GROUP_ROWS = 65536  # larger groups compress better, and take more memory to write
_FRAME_ROWS = 16384
_BLOCK_ROWS = 4096
_COMPRESSION_LEVEL = 13


def write_parquet(blocks: Sequence[Block], path: Path, on_progress: Progress = no_progress) -> None:
    """Stream the blocks into a new file, which then takes the name. On any error the name is left as it was."""

    def batches() -> Iterator[list[Event]]:
        start, end = min(block.start for block in blocks), max(block.end for block in blocks)
        for events in in_time_order(blocks):
            on_progress((events[0].time - start) / (end - start or 1))
            yield events

    replace_with_frames(_frames_of(batches()), path)


def replace_with_frames(
    frames: Iterable[pl.DataFrame], path: Path, compression_level: int = _COMPRESSION_LEVEL
) -> None:
    """The frames must have every column, and be in time order. On any error the name is left as it was."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        _write_frames(frames, draft, compression_level)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_batches(batches: Iterable[Sequence[Event]], path: Path) -> None:
    """The events must be in time order. They are taken as they are written."""
    _write_frames(_frames_of(batches), path, _COMPRESSION_LEVEL)


def _frames_of(batches: Iterable[Sequence[Event]]) -> Iterator[pl.DataFrame]:
    events = chain.from_iterable(batches)
    while rows := list(islice(events, _FRAME_ROWS)):
        yield frame_of(rows)


def _write_frames(source: Iterable[pl.DataFrame], path: Path, compression_level: int) -> None:
    simulated = False

    def frames(*_: object) -> Iterator[pl.DataFrame]:
        nonlocal simulated
        for frame in source:
            simulated = simulated or frame["simulated"].any()
            yield frame

    failures: list[OSError] = []
    try:
        with path.open("wb") as file:
            register_io_source(frames, schema=columns()).sink_parquet(
                cast(IO[bytes], _Sink(file, failures)),
                row_group_size=_GROUP_ROWS,
                compression_level=compression_level,
                metadata=lambda context: {
                    "ARROW:schema": context.arrow_schema,
                    FORMAT_KEY: str(FORMAT_VERSION),
                    "workbench.version": VERSION,
                    "workbench.simulated": str(simulated).lower(),
                },
            )
            file.flush()
            os.fsync(file.fileno())
    except pl.exceptions.PolarsError as error:
        raise (failures[0] if failures else OSError(str(error).partition("\n")[0])) from error


class _Sink:
    """Keeps the errors of writing, since polars reports a full disk as "Invalid thrift"."""

    def __init__(self, file: BinaryIO, failures: list[OSError]) -> None:
        self._file = file
        self._failures = failures

    def write(self, data: bytes) -> int:
        try:
            return self._file.write(data)
        except OSError as error:
            self._failures.append(error)
            raise

    def flush(self) -> None:
        """The file's owner flushes it."""


def read_parquet(path: Path, spans: Sequence[Span] | None = None, *, masked: bool = False) -> list[Block]:
    """`spans` are the blocks' times, if they are known from an earlier reading."""
    with reading(path):
        with path.open("rb") as file:
            _check_format(path, pl.read_parquet_metadata(file).get(FORMAT_KEY))
        whole = Rows.of_file(path)
        whole = whole.with_secrets_masked() if masked else whole
        spans = spans or _spans(whole)
    pieces = (whole.between(start, start + _BLOCK_ROWS) for start in range(0, whole.stop, _BLOCK_ROWS))
    return [Block(*span, rows.load, rows) for span, rows in zip(spans, pieces, strict=False)]


def _spans(whole: Rows) -> list[Span]:
    microseconds = pl.col("time").dt.epoch("us")
    found = (
        whole.table.group_by(block=pl.col("row") // _BLOCK_ROWS)
        .agg(start=microseconds.min(), end=microseconds.max())
        .sort("block")
        .collect(engine="streaming")
    )
    return [(start / 1e6, end / 1e6) for _, start, end in found.iter_rows()]


def _check_format(path: Path, version: str | None) -> None:
    if version is None or not (version.isascii() and version.isdigit()):
        raise InputError(f"{path} is a Parquet file but not a workbench recording: give a file that `workbench` wrote.")
    if int(version) > FORMAT_VERSION:
        raise InputError(
            f"{path} has recording format {version}, newer than this version's {FORMAT_VERSION}: upgrade workbench."
        )
