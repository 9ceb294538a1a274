"""`GpuState.add_sample`, for all of a GPU's samples at once.

A GPU is steady in these rows if it always answers in full, is never in a hardware slowdown or held back, and its error
counts, power limit and idle link width do not change. Its first sample is applied as an event, and the rest as counts
and streaks. Any other GPU is applied sample by sample.
"""

import polars as pl

from workbench.protocol.events import Gpu
from workbench.protocol.throttling import EARLY_CAP_MHZ, EARLY_CAP_SHARE, HARDWARE_SLOWDOWNS, LOADED_PCT, LOW_CLOCK_MHZ
from workbench.session.columnar.gpu_samples import GpuSamples
from workbench.session.columnar.groups import changes, hash_of, tuples
from workbench.session.columnar.outside_jobs import add_outside_jobs
from workbench.session.columnar.peaks import add_peaks
from workbench.session.columnar.processes import add_processes
from workbench.session.columnar.under_load import add_under_load
from workbench.state.conditions import mark
from workbench.state.fold import State
from workbench.state.nodes import GpuState

_EVENTS_AT_ONCE = 100_000
_LOADED = (pl.col("util_pct") >= LOADED_PCT).fill_null(value=False)


def add_gpu_health(state: State, samples: GpuSamples) -> None:
    gpus = _summaries(samples)
    is_steady = pl.lit(gpus["steady"]).gather(pl.col("group"))
    for piece in samples.frame.select(pl.col("row").filter(~is_steady).sort()).iter_slices(_EVENTS_AT_ONCE):
        for sample in samples.rows.events("gpu", piece["row"]).values():
            assert isinstance(sample, Gpu)
            state.node(sample.node).gpu(sample.gpu).add_sample(sample)
    if gpus["steady"].any():
        _add_steady(state, gpus.filter("steady"), samples, is_steady & ~changes())


def _summaries(samples: GpuSamples) -> pl.DataFrame:
    is_sound = (pl.col("status") == "ok") & (pl.col("ecc_uncorrected").fill_null(0) == 0)
    is_sound &= pl.col("failed_readings").list.len().fill_null(0) == 0
    frame = samples.read(
        sound=is_sound.fill_null(value=False),
        draws_little=pl.col("power_w") < EARLY_CAP_SHARE * pl.col("power_limit_w"),
        counts=hash_of("ecc_corrected", "pcie_replays", "power_limit_w"),
        idle_width=pl.when(~_LOADED).then(pl.col("pcie_width").fill_null(0)),
        outside=pl.col("bench").is_null(),
    )
    frame = frame.with_columns(
        sound=pl.col("sound") & ~_is_held_back(samples) & ~samples.has_reason(HARDWARE_SLOWDOWNS),
        loaded=_LOADED,
        idle_time=pl.when(~_LOADED).then("time"),
        outside=pl.col("outside") & (pl.col("processes") > 0),
    )
    counts, width, idle_time = pl.col("counts"), pl.col("idle_width"), pl.col("idle_time")
    return frame.group_by("group", maintain_order=True).agg(
        pl.len(),
        pl.col("loaded").sum(),
        pl.col("idle_width", "processes").max(),
        pl.col("outside").any(),
        first=pl.col("row").first(),
        last=pl.col("row").last(),
        first_idle=idle_time.first(ignore_nulls=True),
        last_idle=idle_time.last(ignore_nulls=True),
        steady=pl.col("sound").all() & (counts.min() == counts.max()) & width.min().eq_missing(width.max()),
    )


def _is_held_back(samples: GpuSamples) -> pl.Expr:
    clock_mhz = pl.col("sm_clock_mhz")
    early_cap = (clock_mhz < EARLY_CAP_MHZ) & pl.col("draws_little") & samples.has_reason({"power_cap"})
    is_working = _LOADED & (clock_mhz > 0) & ~samples.has_reason({"idle"})
    return (is_working & ((clock_mhz < LOW_CLOCK_MHZ) | early_cap)).fill_null(value=False)


def _add_steady(state: State, gpus: pl.DataFrame, samples: GpuSamples, is_later: pl.Expr) -> None:
    """`is_later` chooses the samples of these GPUs, but for the first of each."""
    ends = samples.rows.events("gpu", pl.concat([gpus["first"], gpus["last"]]))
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

    add_peaks(states, samples)
    if any(later_loaded.values()):
        add_under_load(states, samples, is_later & _LOADED)
    if (gpus["processes"] > 0).any():
        add_processes(states, samples, is_later)
    if gpus["outside"].any():
        add_outside_jobs(states, samples, is_later)

    for group, count, width, first, last in tuples(gpus, "group", "len", "idle_width", "first_idle", "last_idle"):
        gpu, loaded = states[group], later_loaded[group]
        health = gpu.health
        if width and (idle := count - 1 - loaded):
            mark(health.idle_widths, str(width), first, health.answered - health.loaded + 1, idle, last)
        assert gpu.sample
        health.count_steady(gpu.sample, count - 1, loaded)
