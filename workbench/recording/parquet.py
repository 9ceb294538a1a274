"""The finished recording: one row an event, in time order, one typed column a field."""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, BinaryIO, cast

import msgspec
import polars as pl
from msgspec import inspect
from polars.io.plugins import register_io_source

from workbench.protocol import VERSION
from workbench.protocol.errors import InputError
from workbench.protocol.events import KINDS, Event, as_row
from workbench.recording.blocks import FORMAT_VERSION, Block, Span, in_time_order

FORMAT_KEY = "workbench.format_version"
_GROUP_ROWS = 65536  # larger groups compress better, and take more memory to write
_BLOCK_ROWS = 4096
_TIME = pl.Datetime("us", "UTC")
_SCALARS: dict[type[inspect.Type], pl.DataType] = {
    inspect.IntType: pl.Int64(),
    inspect.FloatType: pl.Float64(),
    inspect.BoolType: pl.Boolean(),
    inspect.StrType: pl.String(),
    inspect.LiteralType: pl.String(),
}
_MICROSECONDS = pl.col("time").dt.epoch("us")
_UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


@cache
def columns() -> dict[str, pl.DataType]:
    found: dict[str, pl.DataType] = {"time": _TIME, "kind": pl.String()}
    for kind in KINDS.values():
        for field in msgspec.structs.fields(kind):
            dtype = _TIME if field.name == "time" else _dtype(inspect.type_info(field.type))
            if found.setdefault(field.name, dtype) != dtype:
                raise TypeError(f"the column {field.name} has two types")
    return found


def _dtype(info: inspect.Type) -> pl.DataType:
    if isinstance(info, inspect.UnionType):
        return _dtype(next(each for each in info.types if not isinstance(each, inspect.NoneType)))
    if isinstance(info, inspect.VarTupleType):
        return pl.List(_dtype(info.item_type))
    return _SCALARS[type(info)]


def write_parquet(
    blocks: Sequence[Block], path: Path, observe: Callable[[Sequence[Event]], None] | None = None
) -> None:
    """Stream the blocks into a new file, which then takes the name. On any error the name is left as it was.

    `observe` is shown each block that reading the file will give.
    """
    simulated = False

    def frames(*_: object) -> Iterator[pl.DataFrame]:
        nonlocal simulated
        events = chain.from_iterable(in_time_order(blocks))
        while rows := list(islice(events, _BLOCK_ROWS)):
            simulated = simulated or any(event.simulated for event in rows)
            if observe:
                observe(rows)
            yield frame_of(rows)

    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    failures: list[OSError] = []
    try:
        with draft.open("wb") as file:
            register_io_source(frames, schema=columns()).sink_parquet(
                cast(IO[bytes], _Sink(file, failures)),
                row_group_size=_GROUP_ROWS,
                compression_level=13,
                metadata=lambda context: {
                    "ARROW:schema": context.arrow_schema,
                    FORMAT_KEY: str(FORMAT_VERSION),
                    "workbench.version": VERSION,
                    "workbench.simulated": str(simulated).lower(),
                },
            )
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except pl.exceptions.PolarsError as error:
        raise (failures[0] if failures else OSError(str(error).partition("\n")[0])) from error
    finally:
        draft.unlink(missing_ok=True)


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


def frame_of(events: Sequence[Event]) -> pl.DataFrame:
    lines = msgspec.json.Encoder().encode_lines(map(as_row, events))
    frame = pl.read_ndjson(io.BytesIO(lines), schema=columns() | {"time": pl.Float64()})
    return frame.with_columns((pl.col("time") * 1e6).round().cast(pl.Int64).cast(_TIME))


def read_parquet(path: Path, spans: Sequence[Span] | None = None) -> list[Block]:
    """`spans` are the blocks' times, if they are known from an earlier reading."""
    # Made absolute and not globbed, so that a name with brackets or a colon is only a name.
    table = pl.scan_parquet(path.absolute(), glob=False)
    try:
        with path.open("rb") as file:
            _check_format(path, pl.read_parquet_metadata(file).get(FORMAT_KEY))
        return [Block(*span, partial(_load, table, path, group)) for group, span in enumerate(spans or _spans(table))]
    except (*_UNREADABLE, TypeError) as error:
        raise _damaged(path, error) from None


def _spans(table: pl.LazyFrame) -> list[Span]:
    found = (
        table.select(_MICROSECONDS)
        .with_row_index()
        .group_by(group=pl.col("index") // _BLOCK_ROWS)
        .agg(start=pl.col("time").min(), end=pl.col("time").max())
        .sort("group")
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


def _load(table: pl.LazyFrame, path: Path, group: int) -> list[Event]:
    try:
        frame = (
            table.slice(group * _BLOCK_ROWS, _BLOCK_ROWS).with_columns(_MICROSECONDS).collect().with_row_index("_row")
        )
        events: list[Event | None] = [None] * len(frame)
        for (kind,), rows in frame.partition_by("kind", as_dict=True).items():
            if kind not in KINDS:  # A later version may add kinds without changing the format.
                continue
            fields = (rows[name] for name in KINDS[kind].__struct_fields__ if name in rows.columns)
            present = pl.DataFrame([column for column in fields if column.null_count() < len(column)])
            # Divided here because polars multiplies by the reciprocal, which is off in the last bit.
            seconds = pl.Series("time", [microseconds / 1e6 for microseconds in rows["time"].to_list()])
            # Twice as fast through JSON as through Python's lists and dicts.
            present.with_columns(seconds).write_ndjson(lines := io.BytesIO())
            decoded = _decoder(kind).decode_lines(lines.getbuffer())
            for row, event in zip(rows["_row"].to_list(), decoded, strict=True):
                events[row] = event
    except (*_UNREADABLE, msgspec.DecodeError, TypeError, KeyError) as error:
        raise _damaged(path, error) from None
    return [event for event in events if event is not None]


@cache
def _decoder(kind: str) -> msgspec.json.Decoder[Event]:
    return msgspec.json.Decoder(KINDS[kind])


def _damaged(path: Path, error: BaseException) -> InputError:
    cause = str(error).partition("\n")[0][:120]
    return InputError(f"{path} is damaged ({cause}): copy it again from where it was recorded.")
