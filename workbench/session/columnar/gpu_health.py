"""`GpuState.add_sample`, for all of a GPU's samples at once.

A GPU is steady in these rows if it always answers in full, is never in a hardware slowdown or held back, and its error
counts, power limit and idle link width do not change. Its first sample is applied as an event, and the rest as counts
and streaks. Any other GPU is applied sample by sample.
"""

import polars as pl

from workbench.protocol.events import Gpu
from workbench.protocol.throttling import EARLY_CAP_MHZ, EARLY_CAP_SHARE, HARDWARE_SLOWDOWNS, LOADED_PCT, LOW_CLOCK_MHZ
from workbench.recording.rows import Rows, seconds
from workbench.session.columnar.groups import NODE, group_of, hash_of, tuples
from workbench.session.columnar.outside_jobs import add_outside_jobs
from workbench.session.columnar.processes import add_processes
from workbench.session.columnar.throttle_reasons import REASONS_KEY, ReasonLists, has_reason
from workbench.session.columnar.under_load import add_under_load
from workbench.state.conditions import mark
from workbench.state.fold import State
from workbench.state.nodes import GpuState

_EVENTS_AT_ONCE = 100_000
_LOADED = (pl.col("util_pct") >= LOADED_PCT).fill_null(value=False)


def add_gpu_health(state: State, rows: Rows, reason_lists: ReasonLists) -> None:
    samples = rows.scan("gpu").with_columns(group_of(NODE, "gpu"))
    gpus = _summaries(samples, reason_lists)
    steady, unsteady = gpus.filter("steady"), gpus.filter(~pl.col("steady"))
    if not unsteady.is_empty():
        wanted = samples.filter(pl.col("group").is_in(unsteady["group"].implode())).select("row").collect()
        for piece in wanted.iter_slices(_EVENTS_AT_ONCE):
            for sample in rows.events("gpu", piece["row"]).values():
                assert isinstance(sample, Gpu)
                state.node(sample.node).gpu(sample.gpu).add_sample(sample)
    if not steady.is_empty():
        _add_steady(state, steady, samples, rows, reason_lists)


def _summaries(samples: pl.LazyFrame, reason_lists: ReasonLists) -> pl.DataFrame:
    is_sound = (pl.col("status") == "ok") & (pl.col("ecc_uncorrected").fill_null(0) == 0)
    is_sound &= pl.col("failed_readings").list.len().fill_null(0) == 0
    is_sound &= ~_is_held_back(reason_lists)
    narrow = samples.with_columns(REASONS_KEY).select(
        "group",
        "row",
        sound=is_sound.fill_null(value=False) & ~has_reason(reason_lists, HARDWARE_SLOWDOWNS),
        counts=hash_of("ecc_corrected", "pcie_replays", "power_limit_w"),
        loaded=_LOADED,
        idle_time=pl.when(~_LOADED).then("time"),
        idle_width=pl.when(~_LOADED).then(pl.col("pcie_width").fill_null(0)),
        processes=pl.col("process_ids").list.len(),
        outside=pl.when(pl.col("bench").is_null()).then(pl.col("process_ids").list.len()),
    )
    counts, width, idle_time = pl.col("counts"), pl.col("idle_width"), pl.col("idle_time")
    found = narrow.group_by("group").agg(
        pl.len(),
        pl.col("loaded").sum(),
        pl.col("idle_width", "processes", "outside").max(),
        first=pl.col("row").min(),
        last=pl.col("row").max(),
        first_idle=idle_time.first(ignore_nulls=True),
        last_idle=idle_time.last(ignore_nulls=True),
        steady=pl.col("sound").all() & (counts.min() == counts.max()) & width.min().eq_missing(width.max()),
    )
    frame = found.sort("first").collect()
    return frame.with_columns(seconds(frame["first_idle"]), seconds(frame["last_idle"]))


def _is_held_back(reason_lists: ReasonLists) -> pl.Expr:
    clock_mhz = pl.col("sm_clock_mhz")
    draws_little = pl.col("power_w") < EARLY_CAP_SHARE * pl.col("power_limit_w")
    early_cap = (clock_mhz < EARLY_CAP_MHZ) & draws_little & has_reason(reason_lists, {"power_cap"})
    is_working = _LOADED & (clock_mhz > 0) & ~has_reason(reason_lists, {"idle"})
    return (is_working & ((clock_mhz < LOW_CLOCK_MHZ) | early_cap)).fill_null(value=False)


def _add_steady(state: State, gpus: pl.DataFrame, samples: pl.LazyFrame, rows: Rows, reason_lists: ReasonLists) -> None:
    ends = rows.events("gpu", pl.concat([gpus["first"], gpus["last"]]))
    states: dict[int, GpuState] = {}
    later_loaded: dict[int, int] = {}
    for group, first, last, loaded, processes in tuples(gpus, "group", "first", "last", "loaded", "processes"):
        sample, latest = ends[first], ends[last]
        assert isinstance(sample, Gpu)
        assert isinstance(latest, Gpu)
        gpu = states[group] = state.node(sample.node).gpu(sample.gpu)
        gpu.add_sample(sample)
        gpu.sample = latest
        later_loaded[group] = loaded - ((sample.util_pct or 0) >= LOADED_PCT)
        if processes == 0:
            gpu.health.processes = {}

    def later_samples(of: pl.DataFrame, *conditions: pl.Expr) -> pl.LazyFrame:
        first_rows = pl.col("group").replace_strict(of["group"], of["first"], default=None)
        return samples.filter(*conditions, pl.col("row") > first_rows)

    if any(later_loaded.values()):
        add_under_load(states, later_samples(gpus, _LOADED), reason_lists)
    if not (in_use := gpus.filter(pl.col("processes") > 0)).is_empty():
        add_processes(states, later_samples(in_use))
    if not (in_outside_use := gpus.filter(pl.col("outside") > 0)).is_empty():
        add_outside_jobs(states, later_samples(in_outside_use), rows, max(in_outside_use["outside"]))

    for group, count, width, first, last in tuples(gpus, "group", "len", "idle_width", "first_idle", "last_idle"):
        gpu, loaded = states[group], later_loaded[group]
        health = gpu.health
        if width and (idle := count - 1 - loaded):
            mark(health.idle_widths, str(width), first, health.answered - health.loaded + 1, idle, last)
        assert gpu.sample
        health.count_steady(gpu.sample, count - 1, loaded)
