"""Events as a data frame, with one typed column for each field of any kind of event."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
import polars as pl
from msgspec import inspect

from workbench.protocol.events import KINDS, Event

TIME = pl.Datetime("us", "UTC")
_SCALARS: dict[type[inspect.Type], pl.DataType] = {
    inspect.IntType: pl.Int64(),
    inspect.FloatType: pl.Float64(),
    inspect.BoolType: pl.Boolean(),
    inspect.StrType: pl.String(),
    inspect.LiteralType: pl.String(),
}


@cache
def columns() -> dict[str, pl.DataType]:
    found: dict[str, pl.DataType] = {"time": TIME, "kind": pl.String()}
    for kind in KINDS.values():
        for field in msgspec.structs.fields(kind):
            dtype = TIME if field.name == "time" else _dtype(inspect.type_info(field.type))
            if found.setdefault(field.name, dtype) != dtype:
                raise TypeError(f"the column {field.name} has two types")
    return found


def _dtype(info: inspect.Type) -> pl.DataType:
    if isinstance(info, inspect.UnionType):
        return _dtype(next(each for each in info.types if not isinstance(each, inspect.NoneType)))
    if isinstance(info, inspect.VarTupleType):
        return pl.List(_dtype(info.item_type))
    return _SCALARS[type(info)]


def frame_of(events: Sequence[Event]) -> pl.DataFrame:
    """A number that is not finite becomes null, as in JSON."""
    rows_by_type: dict[type[Event], list[int]] = defaultdict(list)
    for row, event in enumerate(events):
        rows_by_type[type(event)].append(row)
    parts = [_of_one_kind([events[row] for row in rows], rows) for rows in rows_by_type.values()]
    frame = pl.concat(parts, how="diagonal").sort("row")
    floats = pl.col(pl.Float64)
    frame = frame.with_columns(pl.when(floats.is_finite()).then(floats))
    frame = frame.with_columns((pl.col("time") * 1e6).round().cast(pl.Int64).cast(TIME))
    return with_every_column(frame)


def with_every_column(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.select(name if name in frame else pl.lit(None, dtype).alias(name) for name, dtype in columns().items())


def _of_one_kind(events: Sequence[Event], rows: Sequence[int]) -> pl.DataFrame:
    fields = zip(events[0].__struct_fields__, zip(*map(msgspec.structs.astuple, events), strict=True), strict=True)
    known = (
        _series(name, values) for name, values in fields if values[0] is not None or values.count(None) < len(values)
    )
    return pl.DataFrame([pl.Series("row", rows), *known]).with_columns(kind=pl.lit(events[0].kind))


def _series(name: str, values: Sequence[Any]) -> pl.Series:
    dtype = pl.Float64() if name == "time" else columns()[name]
    if not isinstance(dtype, pl.List):
        return pl.Series(name, values, dtype)
    # polars is slow to take Python's lists, and most of a column's are alike.
    places = {value: place for place, value in enumerate(dict.fromkeys(values))}
    distinct = pl.Series(name, [msgspec.json.encode(value) for value in places]).cast(pl.String).str.json_decode(dtype)
    return distinct.gather(list(map(places.__getitem__, values)))
