"""`GpuState.add_sample`, for all of a GPU's samples at once.

A GPU is steady in these rows if it always answers, and its error counts and power limit do not change. Its first sample
is applied as an event, and of the rest only the streaks of each condition. Any other GPU is applied sample by sample.
"""

from collections.abc import Iterator
from typing import Any

import polars as pl

from workbench.protocol.events import Gpu
from workbench.protocol.throttling import HARDWARE_SLOWDOWNS, LOADED_PCT
from workbench.recording.rows import Rows
from workbench.session.columnar.groups import NODE, changes, group_of, hash_of, in_groups, stretches, tuples
from workbench.session.columnar.processes import add_outside_jobs, add_processes
from workbench.session.columnar.throttle_reasons import REASONS_KEY, ReasonLists
from workbench.state.conditions import MAX_CLOCK_MHZ, ConditionStats, mark
from workbench.state.fold import State
from workbench.state.nodes import GpuState

GPU = group_of(NODE, "gpu")
_EVENTS_AT_ONCE = 100_000
_LOADED = (pl.col("util_pct") >= LOADED_PCT).fill_null(value=False)


def add_gpu_health(state: State, rows: Rows, reason_lists: ReasonLists) -> None:
    samples = rows.scan("gpu").with_columns(GPU)
    gpus = _summaries(samples)
    steady, unsteady = gpus.filter("steady"), gpus.filter(~pl.col("steady"))
    if not unsteady.is_empty():
        wanted = samples.filter(pl.col("group").is_in(unsteady["group"].implode())).select("row").collect()
        for piece in wanted.iter_slices(_EVENTS_AT_ONCE):
            for sample in rows.events("gpu", piece["row"]).values():
                assert isinstance(sample, Gpu)
                state.node(sample.node).gpu(sample.gpu).add_sample(sample)

    ends = rows.events("gpu", pl.concat([steady["first"], steady["last"]]))
    states: dict[int, GpuState] = {}
    for group, first, last in tuples(steady, "group", "first", "last"):
        sample, latest = ends[first], ends[last]
        assert isinstance(sample, Gpu)
        assert isinstance(latest, Gpu)
        gpu = states[group] = state.node(sample.node).gpu(sample.gpu)
        gpu.add_sample(sample)
        gpu.sample = latest
    later = samples.filter(
        pl.col("row") > pl.col("group").replace_strict(steady["group"], steady["first"], default=None)
    )
    if states:
        _add_conditions(states, later, reason_lists)
        add_processes(states, later)
        add_outside_jobs(states, later, rows)


def _summaries(samples: pl.LazyFrame) -> pl.DataFrame:
    is_sound = (pl.col("status") == "ok") & (pl.col("ecc_uncorrected").fill_null(0) == 0)
    counts = hash_of("ecc_corrected", "pcie_replays", "power_limit_w")
    narrow = samples.select("group", "row", sound=is_sound.fill_null(value=False), counts=counts)
    steady = pl.col("sound").all() & (pl.col("counts").min() == pl.col("counts").max())
    found = narrow.group_by("group").agg(first=pl.col("row").min(), last=pl.col("row").max(), steady=steady)
    return found.sort("first").collect()


def _add_conditions(states: dict[int, GpuState], samples: pl.LazyFrame, reason_lists: ReasonLists) -> None:
    clock_mhz = pl.col("sm_clock_mhz")
    frame = in_groups(
        samples.select(
            "group",
            "time",
            "temp_c",
            "pcie_gen",
            "pcie_width",
            loaded=_LOADED,
            clock_mhz=pl.when(clock_mhz > 0, clock_mhz < MAX_CLOCK_MHZ).then(clock_mhz.cast(pl.Int32, strict=False)),
            reasons=REASONS_KEY,
        )
    )
    keys_with: dict[str, list[int]] = {}
    for key, reasons in reason_lists.items():
        for reason in reasons:
            keys_with.setdefault(reason, []).append(key)

    def has(reason: str) -> pl.Expr:
        return pl.col("reasons").is_in(pl.Series(keys_with.get(reason, []), dtype=pl.UInt64).implode())

    width, generation, loaded = pl.col("pcie_width"), pl.col("pcie_gen"), pl.col("loaded")
    busy, idle = _numbered(frame.filter(loaded)), _numbered(frame.filter(~loaded))
    for reason in HARDWARE_SLOWDOWNS & keys_with.keys():
        for group, *streak in _streaks(_numbered(frame).filter(has(reason)), pl.lit(reason)):
            health = states[group].health
            _mark(health.slowdowns, health.answered, *streak)
    for reason in ("any", *keys_with):
        for group, *streak in _streaks(busy if reason == "any" else busy.filter(has(reason)), pl.lit(reason)):
            health = states[group].health
            _mark(health.under_load, health.loaded, *streak)
    linked = busy.filter(generation != 0, width != 0, ~has("idle"))
    for group, name, number, count, first, last, *_ in _streaks(
        linked, pl.format("{} {}", generation, width), "pcie_gen", "pcie_width"
    ):
        health = states[group].health
        mark(health.links, name, first, health.loaded + number, count, last)
    for group, name, number, count, first, last, *_ in _streaks(
        idle.filter(width != 0), width.cast(pl.String), "pcie_width"
    ):
        health = states[group].health
        mark(health.idle_widths, name, first, health.answered - health.loaded + number, count, last)

    for group, count, loaded_count in tuples(
        frame.group_by("group").agg(pl.len(), loaded.sum()), "group", "len", "loaded"
    ):
        gpu = states[group]
        assert gpu.sample
        gpu.health.count_steady(gpu.sample, count, loaded_count)


def _numbered(frame: pl.DataFrame) -> pl.DataFrame:
    """`number` counts each group's rows from 1."""
    index = pl.int_range(pl.len(), dtype=pl.UInt32)
    return frame.with_columns(number=index + 1 - pl.when(changes()).then(index).forward_fill())


def _streaks(frame: pl.DataFrame, name: pl.Expr, *by: str) -> Iterator[tuple[Any, ...]]:
    """The runs of consecutive numbers in which the columns `by` do not change: a group, and arguments of `_mark`."""
    starts = changes(*by, pl.col("number") - pl.int_range(pl.len()))
    readings = pl.col("clock_mhz").cast(pl.Int64).sum(), pl.col("temp_c").max()
    found = stretches(frame, starts, pl.col("group", "number", *by).first(), *readings).with_columns(name=name)
    return tuples(found, "group", "name", "number", "count", "first", "last", "clock_mhz", "temp_c")


def _mark(
    conditions: dict[str, ConditionStats],
    numbered_before: int,
    name: str,
    number: int,
    count: int,
    first: float,
    last: float,
    clock_sum_mhz: int,
    temp_c: float | None,
) -> None:
    if stats := mark(conditions, name, first, numbered_before + number, count, last):
        stats.add_readings(clock_sum_mhz, temp_c)
