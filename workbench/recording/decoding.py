"""Rows of a recording as events, which are built a column at a time."""

import sys
from collections import deque
from functools import cache
from itertools import repeat
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import FieldInfo, force_setattr

from workbench.protocol.events import KINDS, Event


def decode(kind: str, rows: pl.DataFrame) -> list[Event]:
    """Equal values share one object. Each node of a job lists all its nodes, which would otherwise take gigabytes."""
    floats = pl.col(pl.Float64)
    rows = rows.with_columns(pl.when(floats.is_finite()).then(floats), pl.col("time").dt.epoch("us"))
    fields = (field for field in _fields(kind) if field.required or rows[field.name].null_count() < len(rows))
    columns = {field.name: _values(field, rows[field.name]) for field in fields}
    first = KINDS[kind](**{name: values[0] for name, values in columns.items()})
    events = list(map(msgspec.structs.replace, repeat(first, len(rows))))
    for name, values in columns.items():
        if len(values) > 1:
            deque(map(force_setattr, events, repeat(name), values), maxlen=0)
    return events


def _values(field: FieldInfo, column: pl.Series) -> list[Any]:
    """One for each row, or only one if all are the same."""
    if isinstance(column.dtype, pl.List):
        # Lists are slow to convert, so each is converted once. The hash of long ones takes several times their memory.
        hashes = (column.list.join("\0") if column.name == "nodes" else column).hash()
        firsts = hashes.arg_unique()
        keys = hashes.to_list()
        return _for_each_row(keys, hashes.gather(firsts).to_list(), _checked(field, column.gather(firsts)))
    distinct = column.unique()
    if 2 * len(distinct) > len(column) and column.dtype != pl.String:
        return _checked(field, column)
    values = _checked(field, distinct)
    return values if len(values) == 1 else _for_each_row(column.to_list(), distinct.to_list(), values)


def _checked(field: FieldInfo, column: pl.Series) -> list[Any]:
    values = column.to_list()
    if field.name == "time":
        return [microseconds / 1e6 for microseconds in values]
    if not field.required and column.has_nulls():
        values = [field.default if value is None else value for value in values]
    values = msgspec.convert(values, list[field.type])  # type: ignore[name-defined]
    return [value and sys.intern(value) for value in values] if column.dtype == pl.String else values


def _for_each_row(keys: list[Any], distinct: list[Any], values: list[Any]) -> list[Any]:
    return list(map(dict(zip(distinct, values, strict=True)).__getitem__, keys))


@cache
def _fields(kind: str) -> tuple[FieldInfo, ...]:
    return msgspec.structs.fields(KINDS[kind])
