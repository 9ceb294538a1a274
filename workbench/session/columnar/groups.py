"""Rows in groups, such as one for each GPU, and the stretches within a group in which some values stay the same."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import polars as pl

from workbench.recording.rows import seconds

NODE = pl.col("node").fill_null("")
BENCH = pl.col("bench").fill_null("")


def group_of(*keys: str | pl.Expr) -> pl.Expr:
    """One number for each combination of the keys, which is far cheaper to sort by and to keep."""
    return hash_of(*keys).alias("group")


def hash_of(*values: str | pl.Expr) -> pl.Expr:
    """Several times quicker than the hash of a struct."""
    columns = (pl.col(value) if isinstance(value, str) else value for value in values)
    return reduce(lambda total, each: total.hash() ^ each, (column.hash() for column in columns))


def in_groups(rows: pl.LazyFrame) -> pl.DataFrame:
    """By `group`, and within each in the order of the file. `time` becomes Unix time."""
    frame = rows.collect()
    order = frame.select(pl.arg_sort_by("group", maintain_order=True)).to_series()
    # A column at a time, so that the rows are never in memory twice.
    columns = [frame.drop_in_place(name).gather(order) for name in frame.columns]
    return pl.DataFrame([seconds(column) if column.name == "time" else column for column in columns])


def changes(*values: str | pl.Expr) -> pl.Expr:
    """True at the start of each group, and wherever one of the values differs from the row before."""
    columns = [pl.col(value) if isinstance(value, str) else value for value in ("group", *values)]
    return pl.any_horizontal(column.ne_missing(column.shift()) for column in columns)


def stretches(frame: pl.DataFrame, starts: pl.Expr, *aggregates: pl.Expr) -> pl.DataFrame:
    """A row for each stretch, with its `first` and `last` times, its `count` of rows, and the `aggregates`."""
    span = pl.col("time").first().alias("first"), pl.col("time").last().alias("last"), pl.len().alias("count")
    stretch = starts.cum_sum().set_sorted().alias("stretch")
    return frame.group_by(stretch, maintain_order=True).agg(*span, *aggregates).drop("stretch")


def tuples(frame: pl.DataFrame, *names: str) -> Iterator[tuple[Any, ...]]:
    """In slices, so that few Python objects exist at a time."""
    for piece in frame.select(names).iter_slices(4096):
        yield from zip(*(column.to_list() for column in piece), strict=True)
