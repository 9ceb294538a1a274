"""Sealed samples as data frames with a recording's columns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from workbench.fleet.sealed_samples import SealedSamples
from workbench.protocol.events import KINDS
from workbench.protocol.sealed import Choices, Column, Numbers, Table
from workbench.recording.columns import TIME, columns, with_every_column
from workbench.recording.rows import Rows

SOURCE = Path("An agent's history")  # what an error calls it
_UNKNOWN = Choices("B", b"", b"[null]")
_SET_HERE = ("node", "job", "simulated")  # A job of a run that is over is left out, as its other events are.


@dataclass(frozen=True)
class FrameRows(Rows):
    """Rows in memory, with a frame for each kind. Those of one GPU, host or port are in time order."""

    frames: dict[str, pl.DataFrame] = field(default_factory=dict)

    @classmethod
    def of(cls, frames: dict[str, pl.DataFrame]) -> "FrameRows":
        numbered, count = {}, 0
        for kind, frame in frames.items():
            numbered[kind] = with_every_column(frame).with_row_index("row", count)
            count += len(frame)
        return cls(SOURCE, pl.DataFrame(schema=columns()).with_row_index("row").lazy(), 0, count, frames=numbered)

    def scan(self, *kinds: str) -> pl.LazyFrame:
        return pl.concat([self.frames[kind].lazy() for kind in kinds if kind in self.frames] or [self.table])


def frames_of(segments: Sequence[SealedSamples]) -> dict[str, pl.DataFrame]:
    """By kind, with only the columns that the agents sent."""
    by_kind: dict[str, list[tuple[SealedSamples, Table]]] = defaultdict(list)
    for segment in segments:
        for kind, tables in segment.tables.items():
            by_kind[kind] += ((segment, table) for table in tables)
    return {kind: _frame(kind, *zip(*own, strict=True)) for kind, own in by_kind.items()}


def _frame(kind: str, segments: Sequence[SealedSamples], tables: Sequence[Table]) -> pl.DataFrame:
    """`segments` has each table's own."""
    lengths = np.array([table.length for table in tables])
    present = set().union(*(table.columns for table in tables))
    names = [name for name in KINDS[kind].__struct_fields__ if name in present and name not in _SET_HERE]
    found = {name: _series(name, [table.columns.get(name, _UNKNOWN) for table in tables], lengths) for name in names}
    shift_s, since, until = np.array([(each.shift_s, each.time, each.until) for each in segments]).T
    milliseconds = np.rint((found["time"].to_numpy() + shift_s.repeat(lengths)) * 1000)
    found["time"] = pl.Series(milliseconds.astype(np.int64) * 1000).cast(TIME)
    table_of_row = np.arange(len(tables), dtype=np.uint32).repeat(lengths)
    found["node"] = pl.Series([each.node for each in segments]).gather(table_of_row)
    found["simulated"] = pl.Series([each.simulated for each in segments]).gather(table_of_row)
    is_wanted = (milliseconds >= np.rint(since * 1000).repeat(lengths)) & (
        milliseconds <= (until * 1000).repeat(lengths)
    )
    frame = pl.DataFrame(found).with_columns(kind=pl.lit(kind))
    return frame if is_wanted.all() else frame.filter(is_wanted)


def _series(name: str, parts: Sequence[Column], lengths: np.ndarray) -> pl.Series:
    """Tables that store the column in the same way are decoded together."""
    dtype = pl.Float64() if name == "time" else columns()[name]
    ways = np.array([-1 if isinstance(part, Choices) else part.items for part in parts])
    decoded, places = [], []
    for way in np.unique(ways):
        chosen = np.flatnonzero(ways == way)
        own: list[Any] = [parts[index] for index in chosen.tolist()]
        decoded.append(_choices(own, lengths[chosen], dtype) if way < 0 else _numbers(own, lengths[chosen]).cast(dtype))
        if len(chosen) == len(parts):
            return decoded[0]
        places.append(np.flatnonzero((ways == way).repeat(lengths)))
    return pl.concat(decoded).gather(np.concatenate(places).argsort())


def _numbers(parts: Sequence[Numbers], lengths: np.ndarray) -> pl.Series:
    items = parts[0].items
    counts = lengths * (items or 1)
    base, step, divisor = np.array([(part.base, part.step, part.divisor) for part in parts], np.int64).T
    whole = base.repeat(counts)
    if any(part.data for part in parts):
        whole += step.repeat(counts) * _unpacked(parts, counts)
    for part, stop, count in zip(parts, counts.cumsum().tolist(), counts.tolist(), strict=True):
        if part.first is not None:
            whole[stop - count : stop] = part.first + whole[stop - count : stop].cumsum()
    values = pl.Series(whole if (divisor == 1).all() else whole / divisor.repeat(counts))
    return values.reshape((-1, items)).arr.to_list() if items else values


def _choices(parts: Sequence[Choices], lengths: np.ndarray, dtype: pl.DataType) -> pl.Series:
    places = {text: place for place, text in enumerate(dict.fromkeys(part.values for part in parts))}
    offered = pl.Series(list(places)).cast(pl.String).str.json_decode(pl.List(dtype))
    sizes = offered.list.len().to_numpy()
    firsts = (sizes.cumsum() - sizes)[[places[part.values] for part in parts]].astype(np.int64).repeat(lengths)
    return offered.explode().gather(firsts + _unpacked(parts, lengths) if any(part.data for part in parts) else firsts)


def _unpacked(parts: Sequence[Column], counts: np.ndarray) -> np.ndarray:
    pairs = zip(parts, counts.tolist(), strict=True)
    arrays = [np.frombuffer(part.data or bytes(8 * count), f"<{part.code}", count) for part, count in pairs]
    return np.concatenate(arrays, dtype=np.int64, casting="unsafe")
