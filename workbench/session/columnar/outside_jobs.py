"""What each GPU did for other people's jobs, and what each host did meanwhile."""

import polars as pl

from workbench.protocol.events import Gpu
from workbench.protocol.throttling import LOADED_PCT
from workbench.recording.rows import Rows
from workbench.session.columnar.buckets import Samples, percent
from workbench.session.columnar.groups import NODE, changes, group_of, hash_of, in_groups, stretches, tuples
from workbench.state import outside_jobs
from workbench.state.fold import State
from workbench.state.gpu_health import HARMLESS_BYTES
from workbench.state.nodes import GpuState
from workbench.state.outside_jobs import HOST_BUCKETS, IDLE_PCT, JOB_BUCKETS

_MEMORY = percent("mem_used_bytes", "mem_total_bytes").alias("mem_used_pct")


def add_outside_jobs(states: dict[int, GpuState], samples: pl.LazyFrame, rows: Rows, most_processes: int) -> None:
    """The first sample of each stretch with the same processes is applied as an event, which finds its job."""
    util_pct, clock_mhz = pl.col("util_pct"), pl.col("sm_clock_mhz")
    samples = samples.filter(
        pl.col("bench").is_null(), pl.col("process_ids").list.len() > 0, util_pct.is_between(0, 100)
    )
    lists = pl.col("process_ids"), pl.col("process_names"), pl.col("process_users"), pl.col("process_jobs")
    # Which process a sample counts for: see `outside_jobs.add_sample`.
    sizes = pl.col("process_mem_bytes").list.eval(pl.element().fill_null(HARMLESS_BYTES))
    if most_processes == 1:  # as on most GPUs; an item is several times quicker to compare than a list
        same = hash_of(*(each.list.first() for each in lists), sizes.list.first() < HARMLESS_BYTES)
    else:
        same = hash_of(*lists, sizes.list.arg_max(), sizes.list.max().clip(HARMLESS_BYTES - 1, HARMLESS_BYTES + 1))
    frame = in_groups(
        samples.select(
            *("group", "row", "time", "util_pct", "mem_util_pct", "power_w", _MEMORY),
            idle_pct=100 * (util_pct < IDLE_PCT),
            clock_mhz=pl.when(util_pct >= LOADED_PCT, clock_mhz != 0).then(clock_mhz),
            same=same,
        )
    )
    found = stretches(frame, changes("same"), pl.col("group", "row").first())
    firsts, readings, start = rows.events("gpu", found["row"]), Samples(JOB_BUCKETS, frame), 0
    for group, row, count in tuples(found, "group", "row", "count"):
        sample = firsts[row]
        assert isinstance(sample, Gpu)
        if job := outside_jobs.add_sample(states[group].outside_jobs, sample):
            readings.add(job.buckets, start + 1, start + count)
        start += count


def add_host_buckets(state: State, rows: Rows) -> None:
    plain = [field.name for field in HOST_BUCKETS.fields if field.name != "mem_used_pct"]
    frame = in_groups(rows.scan("host").select(group_of(NODE), NODE, "time", _MEMORY, *plain))
    readings, start = Samples(HOST_BUCKETS, frame), 0
    for name, first, count in tuples(stretches(frame, changes(), NODE.first()), "node", "first", "count"):
        readings.add(state.buckets_of(name, first), start, start + count)
        start += count
