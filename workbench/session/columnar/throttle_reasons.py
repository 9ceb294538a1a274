"""A recording has few distinct lists of throttle reasons, so a number stands for each."""

from collections.abc import Set
from typing import TypeAlias

import polars as pl

from workbench.recording.rows import Rows

REASONS_KEY = pl.col("throttle_reasons").hash().alias("reasons")
ReasonLists: TypeAlias = dict[int, list[str]]  # by key


def reason_lists_of(rows: Rows) -> ReasonLists:
    lists = rows.scan("gpu").select(REASONS_KEY, "throttle_reasons").collect()
    return {key: reasons or [] for key, reasons in lists[lists["reasons"].arg_unique()].iter_rows()}


def has_reason(reason_lists: ReasonLists, wanted: Set[str]) -> pl.Expr:
    """Whether a row's `REASONS_KEY` stands for a list with any of these."""
    keys = [key for key, reasons in reason_lists.items() if not wanted.isdisjoint(reasons)]
    return pl.col("reasons").is_in(pl.Series(keys, dtype=pl.UInt64).implode())
