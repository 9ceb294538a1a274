"""Rows in groups, such as one for each GPU, and the stretches within a group in which some values stay the same."""

from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from typing import Any

import polars as pl

from workbench.recording.rows import seconds

_ROWS_AT_ONCE = 250_000
NODE = pl.col("node").fill_null("")
BENCH = pl.col("bench").fill_null("")


def hash_of(*values: str | pl.Expr) -> pl.Expr:
    """One number for each combination of the values. It is several times quicker than the hash of a struct."""
    columns = (pl.col(value) if isinstance(value, str) else value for value in values)
    return reduce(lambda total, each: total.hash() ^ each, (column.hash() for column in columns))


NODE_JOB = hash_of(BENCH, pl.col("job").fill_null(""), NODE).alias("node_job")  # one node's share of a job


class Grouped:
    """Rows by the value of `key`, and within each group in the order of the file.

    Groups are numbered in the order of their first rows. `frame` has `group`, `row`, `time` and the `columns`.
    """

    def __init__(self, rows: pl.LazyFrame, key: pl.Expr, *columns: str | pl.Expr) -> None:
        self._rows = rows
        found = rows.select(key.alias("key"), "row", "time", *columns).collect()
        keys = found.drop_in_place("key").to_frame().with_row_index("place")
        places = keys.group_by("key", maintain_order=True).agg("place")
        order = places.select("place").with_row_index("group").explode("place")
        self._order = order["place"]
        frame = self._sorted(found)
        self.frame = frame.with_columns(order["group"].set_sorted(), seconds(frame["time"]))

    def read(self, *columns: str | pl.Expr, **named: pl.Expr) -> pl.DataFrame:
        """`frame` with further columns, which take memory only for as long as the caller keeps them."""
        return self.frame.hstack(self._sorted(self._rows.select(*columns, **named).collect()))

    def _sorted(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A column at a time, so that the rows are never in memory twice."""
        columns = map(frame.drop_in_place, frame.columns)
        return pl.DataFrame([each if _is_constant(each) else each.rechunk().gather(self._order) for each in columns])


def _is_constant(column: pl.Series) -> bool:
    """It is far quicker to test for than to sort."""
    return column.null_count() == len(column) or (not column.has_nulls() and column.min() == column.max())


def in_pieces(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Whole groups at a time, so that what is worked out from the rows takes little memory."""
    groups = frame["group"]
    cuts = groups.search_sorted(groups.gather_every(_ROWS_AT_ONCE), side="left").unique(maintain_order=True)
    return (frame[start:stop] for start, stop in pairwise([*cuts, len(frame)]))


def changes(*values: str | pl.Expr) -> pl.Expr:
    """True at the start of each group, and wherever one of the values differs from the row before."""
    columns = [pl.col(value) if isinstance(value, str) else value for value in ("group", *values)]
    return pl.any_horizontal(column.ne_missing(column.shift()) for column in columns)


def stretches(frame: pl.DataFrame, starts: pl.Expr, *aggregates: pl.Expr) -> pl.DataFrame:
    """A row for each stretch, with its `group`, its `first` and `last` times, its `count` of rows, and `aggregates`."""
    time, stretch = pl.col("time"), starts.cum_sum().set_sorted().alias("stretch")
    span = {"first": time.first(), "last": time.last(), "count": pl.len()}
    found = frame.group_by(stretch, maintain_order=True).agg(pl.col("group").first(), *aggregates, **span)
    return found.drop("stretch")


def tuples(frame: pl.DataFrame, *names: str) -> Iterator[tuple[Any, ...]]:
    """In slices, so that few Python objects exist at a time."""
    for piece in frame.select(names).iter_slices(4096):
        yield from zip(*(column.to_list() for column in piece), strict=True)
