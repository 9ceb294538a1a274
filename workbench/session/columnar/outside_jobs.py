"""What each GPU did for other people's jobs, and what each host did meanwhile."""

import polars as pl

from workbench.protocol.events import Gpu, Host
from workbench.protocol.throttling import LOADED_PCT
from workbench.recording.rows import Rows
from workbench.session.columnar.buckets import Samples, percent
from workbench.session.columnar.gpu_samples import GpuSamples
from workbench.session.columnar.groups import NODE, Grouped, changes, hash_of, stretches, tuples
from workbench.state import outside_jobs
from workbench.state.fold import State
from workbench.state.gpu_health import HARMLESS_BYTES
from workbench.state.nodes import GpuState
from workbench.state.outside_jobs import HOST_BUCKETS, IDLE_PCT, JOB_BUCKETS

_MEMORY = percent("mem_used_bytes", "mem_total_bytes").alias("mem_used_pct")


def add_outside_jobs(states: dict[int, GpuState], samples: GpuSamples, chosen: pl.Expr) -> None:
    """The first sample of each stretch with the same processes is applied as an event, which finds its job."""
    util_pct, clock_mhz = pl.col("util_pct"), pl.col("sm_clock_mhz")
    lists = pl.col("process_ids"), pl.col("process_names"), pl.col("process_users"), pl.col("process_jobs")
    # Which process a sample counts for: see `outside_jobs.add_sample`.
    sizes = pl.col("process_mem_bytes").list.eval(pl.element().fill_null(HARMLESS_BYTES))
    if samples.has_shared_gpu:
        same = hash_of(*lists, sizes.list.arg_max(), sizes.list.max().clip(HARMLESS_BYTES - 1, HARMLESS_BYTES + 1))
    else:
        same = hash_of(*(each.list.first() for each in lists), sizes.list.first() < HARMLESS_BYTES)
    frame = samples.read("mem_util_pct", _MEMORY, same=same, outside=pl.col("bench").is_null())
    frame = frame.filter(chosen, "outside", pl.col("processes") > 0, util_pct.is_between(0, 100)).with_columns(
        idle_pct=100 * (util_pct < IDLE_PCT), clock_mhz=pl.when(util_pct >= LOADED_PCT, clock_mhz != 0).then(clock_mhz)
    )
    found = stretches(frame, changes("same"), pl.col("row").first())
    firsts, readings, start = samples.rows.events("gpu", found["row"]), Samples(JOB_BUCKETS, frame), 0
    for group, row, count in tuples(found, "group", "row", "count"):
        sample = firsts[row]
        assert isinstance(sample, Gpu)
        if job := outside_jobs.add_sample(states[group].outside_jobs, sample):
            readings.add(job.buckets, start + 1, start + count)
        start += count


def add_hosts(state: State, rows: Rows) -> None:
    plain = [field.name for field in HOST_BUCKETS.fields if field.name != "mem_used_pct"]
    frame = Grouped(rows.scan("host"), hash_of(NODE), _MEMORY, *plain).frame
    found = stretches(frame, changes(), pl.col("row").last())
    latest, readings, start = rows.events("host", found["row"]), Samples(HOST_BUCKETS, frame), 0
    for row, first, count in tuples(found, "row", "first", "count"):
        host = latest[row]
        assert isinstance(host, Host)
        state.node(host.node).host = host
        readings.add(state.buckets_of(host.node or "", first), start, start + count)
        start += count
