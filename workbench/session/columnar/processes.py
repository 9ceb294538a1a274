"""The processes on each GPU, by the stretches in which the same ones are there."""

import polars as pl

from workbench.session.columnar.groups import changes, hash_of, in_groups, stretches, tuples
from workbench.state.gpu_health import HARMLESS_BYTES
from workbench.state.nodes import GpuState

_LISTS = "process_ids", "process_names", "process_mem_bytes"
_SIZES = pl.col("process_mem_bytes")


def add_processes(states: dict[int, GpuState], samples: pl.LazyFrame) -> None:
    samples = samples.filter(pl.col("process_ids").is_not_null())
    same = hash_of("bench", "process_ids", "process_names", _SIZES.list.eval(pl.element() < HARMLESS_BYTES))
    frame = in_groups(samples.select("group", "row", "time", same=same))
    found = stretches(frame, changes("same"), pl.col("group", "row").first())
    listed = samples.filter(pl.col("row").is_in(found["row"].implode())).select("row", "bench", *_LISTS).collect()
    found = found.join(listed, "row", maintain_order="left")
    # Nearly every stretch has a benchmark's own worker, which came and went with it and leaves no trace.
    ids, is_first = pl.col("process_ids"), changes()
    goes_on = (ids.list.set_intersection(ids.shift()).list.len() > 0).fill_null(value=False) | is_first
    found = found.with_columns(goes_on=goes_on).filter(pl.col("goes_on") | pl.col("goes_on").shift(-1, fill_value=True))
    names = "group", "goes_on", "first", "last", "count", "bench", *_LISTS
    for group, has_earlier, first, last, count, bench, pids, process_names, sizes in tuples(found, *names):
        health = states[group].health
        if not has_earlier:
            health.processes = {}
        health.add_processes(zip(pids, process_names or (), sizes or (), strict=False), bench, first, last, count)
