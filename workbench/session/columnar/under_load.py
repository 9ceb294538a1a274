"""The streaks of each condition while a GPU is under load."""

from collections.abc import Iterator
from itertools import starmap
from typing import NamedTuple

import polars as pl

from workbench.session.columnar.gpu_samples import GpuSamples
from workbench.session.columnar.groups import changes, in_pieces, stretches, tuples
from workbench.state.conditions import MAX_CLOCK_MHZ, ConditionStats, mark
from workbench.state.nodes import GpuState


class _Streak(NamedTuple):
    """A condition's first streak on a GPU also carries the samples of those `left_out`, and the readings of all."""

    group: int
    number: int
    samples: int
    first: float
    last: float
    left_out: int
    clock_sum_mhz: int | None
    temp_c: float | None
    pcie_gen: int | None
    pcie_width: int | None


def add_under_load(states: dict[int, GpuState], samples: GpuSamples, chosen: pl.Expr) -> None:
    """Each GPU's own count of samples under load must not yet include these."""
    clock_mhz = pl.col("sm_clock_mhz")
    known_clock = pl.when(clock_mhz > 0, clock_mhz < MAX_CLOCK_MHZ).then(clock_mhz)
    columns = "group", "time", "temp_c", "pcie_gen", "pcie_width", "reasons", known_clock
    for piece in in_pieces(samples.read("pcie_gen", "pcie_width")):
        _add_piece(states, samples, piece.lazy().filter(chosen).select(columns).collect())


def _add_piece(states: dict[int, GpuState], samples: GpuSamples, frame: pl.DataFrame) -> None:
    index = pl.int_range(pl.len(), dtype=pl.UInt32)
    frame = frame.with_columns(number=index + 1 - pl.when(changes()).then(index).forward_fill())

    for reason in ("any", *sorted({reason for reasons in samples.reason_lists.values() for reason in reasons})):
        rows = frame if reason == "any" else frame.filter(samples.has_reason({reason}))
        for streak in _streaks(rows):
            health = states[streak.group].health
            if stats := _mark(health.under_load, reason, health.loaded, streak):
                stats.add_readings(streak.clock_sum_mhz, streak.temp_c)
    linked = frame.filter(pl.col("pcie_gen") != 0, pl.col("pcie_width") != 0, ~samples.has_reason({"idle"}))
    for streak in _streaks(linked, "pcie_gen", "pcie_width"):
        health = states[streak.group].health
        _mark(health.links, f"{streak.pcie_gen} {streak.pcie_width}", health.loaded, streak)


def _mark(conditions: dict[str, ConditionStats], name: str, before: int, streak: _Streak) -> ConditionStats | None:
    if stats := mark(conditions, name, streak.first, before + streak.number, streak.samples, streak.last):
        stats.count += streak.left_out
    return stats


def _streaks(frame: pl.DataFrame, *steady: str) -> Iterator[_Streak]:
    """The runs of consecutive numbers in which the `steady` columns do not change.

    A GPU at its power cap has thousands, and only the first, the longest and the last leave more than a count.
    """
    starts = changes(*steady, pl.col("number") - pl.int_range(pl.len()))
    readings = pl.col("sm_clock_mhz").sum(), pl.col("temp_c").max()
    found = stretches(frame, starts, pl.col("number", "pcie_gen", "pcie_width").first(), *readings)
    place, count = pl.col("place"), pl.col("count")
    telling = {
        "first_place": place.first(),
        "most_samples": place.get(count.arg_max()),
        "most_time": place.get((pl.col("last") - pl.col("first")).arg_max()),
        "last_place": place.last(),
    }
    totals = found.with_row_index("place").group_by("group", *steady).agg(*readings, total=count.sum(), **telling)
    places = pl.concat_list(*telling).list.unique()
    kept = totals.select("total", "sm_clock_mhz", "temp_c", place=places).with_row_index("key").explode("place")
    kept = kept.hstack(found.drop("sm_clock_mhz", "temp_c")[kept["place"]]).sort("place")
    is_first = pl.col("key").is_first_distinct()
    kept = kept.with_columns(
        left_out=pl.when(is_first).then(pl.col("total") - count.sum().over("key")).otherwise(0),
        sm_clock_mhz=pl.when(is_first).then("sm_clock_mhz"),
    )
    names = "group", "number", "count", "first", "last", "left_out", "sm_clock_mhz", "temp_c", "pcie_gen", "pcie_width"
    return starmap(_Streak, tuples(kept, *names))
