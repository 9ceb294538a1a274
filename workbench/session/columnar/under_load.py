"""The streaks of each condition while a GPU is under load."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from workbench.session.columnar.groups import changes, in_groups, stretches, tuples
from workbench.session.columnar.throttle_reasons import REASONS_KEY, ReasonLists, has_reason
from workbench.state.conditions import MAX_CLOCK_MHZ, mark
from workbench.state.nodes import GpuState


def add_under_load(states: dict[int, GpuState], loaded: pl.LazyFrame, reason_lists: ReasonLists) -> None:
    """Each GPU's own count of samples under load must not yet include these."""
    clock_mhz = pl.col("sm_clock_mhz")
    known_clock = pl.when(clock_mhz > 0, clock_mhz < MAX_CLOCK_MHZ).then(clock_mhz)
    frame = in_groups(loaded.select("group", "time", "temp_c", "pcie_gen", "pcie_width", REASONS_KEY, known_clock))
    index = pl.int_range(pl.len(), dtype=pl.UInt32)
    frame = frame.with_columns(number=index + 1 - pl.when(changes()).then(index).forward_fill())

    for reason in ("any", *sorted({reason for reasons in reason_lists.values() for reason in reasons})):
        rows = frame if reason == "any" else frame.filter(has_reason(reason_lists, {reason}))
        for group, number, count, first, last, clock_sum_mhz, temp_c in _streaks(rows):
            health = states[group].health
            if stats := mark(health.under_load, reason, first, health.loaded + number, count, last):
                stats.add_readings(clock_sum_mhz, temp_c)
    linked = frame.filter(pl.col("pcie_gen") != 0, pl.col("pcie_width") != 0, ~has_reason(reason_lists, {"idle"}))
    for group, number, count, first, last, _, _, generation, width in _streaks(linked, "pcie_gen", "pcie_width"):
        health = states[group].health
        mark(health.links, f"{generation} {width}", first, health.loaded + number, count, last)


def _streaks(frame: pl.DataFrame, *steady: str) -> Iterator[tuple[Any, ...]]:
    """The runs of consecutive numbers in which the `steady` columns do not change."""
    starts = changes(*steady, pl.col("number") - pl.int_range(pl.len()))
    readings = pl.col("sm_clock_mhz").sum(), pl.col("temp_c").max()
    found = stretches(frame, starts, pl.col("group", "number", *steady).first(), *readings)
    return tuples(found, "group", "number", "count", "first", "last", "sm_clock_mhz", "temp_c", *steady)
