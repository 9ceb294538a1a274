"""GPU samples, sorted once by GPU, with the columns that most summaries need."""

from collections.abc import Set

import polars as pl

from workbench.recording.rows import Rows
from workbench.session.columnar.groups import NODE, Grouped, hash_of

_SHARED = "util_pct", "power_w", "temp_c", "mem_used_bytes", "sm_clock_mhz"


class GpuSamples(Grouped):
    """A recording has few distinct lists of throttle reasons, so a number stands for each, in the column `reasons`."""

    def __init__(self, rows: Rows) -> None:
        reasons = pl.col("throttle_reasons").hash().alias("reasons")
        processes = pl.col("process_ids").list.len().alias("processes")
        super().__init__(rows.scan("gpu"), hash_of(NODE, "gpu"), *_SHARED, reasons, processes)
        self.rows = rows
        examples = self.frame[self.frame["reasons"].arg_unique()]["row"]
        lists = rows.at("gpu", examples).select(reasons, "throttle_reasons").collect()
        self.reason_lists: dict[int, list[str]] = {key: listed or [] for key, listed in lists.iter_rows()}

    def has_reason(self, wanted: Set[str]) -> pl.Expr:
        keys = [key for key, reasons in self.reason_lists.items() if not wanted.isdisjoint(reasons)]
        return pl.col("reasons").is_in(pl.Series(keys, dtype=pl.UInt64).implode())

    @property
    def has_shared_gpu(self) -> bool:
        """Whether a sample lists several processes. If none does, the first items are far quicker to use than lists."""
        return (self.frame["processes"] > 1).any()
