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
    has_long_lists = field.name == "nodes"
    # The hash of long lists takes several times their memory.
    hashes = (column.list.join("\0") if has_long_lists else column).hash()
    if hashes.min() == hashes.max():
        return _checked(field, column[:1])
    firsts = hashes.arg_unique()
    if 2 * len(firsts) > len(column) and not has_long_lists:
        return _checked(field, column)
    by_hash = dict(zip(hashes.gather(firsts).to_list(), _checked(field, column.gather(firsts)), strict=True))
    return list(map(by_hash.__getitem__, hashes.to_list()))


def _checked(field: FieldInfo, column: pl.Series) -> list[Any]:
    values = column.to_list()
    if field.name == "time":
        return [microseconds / 1e6 for microseconds in values]
    if not field.required and column.has_nulls():
        values = [field.default if value is None else value for value in values]
    values = msgspec.convert(values, list[field.type])  # type: ignore[name-defined]
    return [value and sys.intern(value) for value in values] if column.dtype == pl.String else values


@cache
def _fields(kind: str) -> tuple[FieldInfo, ...]:
    return msgspec.structs.fields(KINDS[kind])
