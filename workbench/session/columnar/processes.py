"""The processes on each GPU, by the stretches in which the same ones are there."""

import polars as pl

from workbench.session.columnar.gpu_samples import GpuSamples
from workbench.session.columnar.groups import changes, hash_of, stretches, tuples
from workbench.state.gpu_health import HARMLESS_BYTES
from workbench.state.nodes import GpuState

_LISTS = "process_ids", "process_names", "process_mem_bytes"


def add_processes(states: dict[int, GpuState], samples: GpuSamples, chosen: pl.Expr) -> None:
    ids, names, sizes = map(pl.col, _LISTS)
    if samples.has_shared_gpu:
        same = hash_of("bench", ids, names, sizes.list.eval(pl.element() < HARMLESS_BYTES))
    else:
        same = hash_of("bench", ids.list.first(), names.list.first(), sizes.list.first() < HARMLESS_BYTES)
    frame = samples.read(same=same, pid=ids.list.first()).select("group", "row", "time", "same", "pid", "processes")
    frame = frame.filter(chosen, pl.col("processes").is_not_null())
    found = stretches(frame, changes("same"), pl.col("row", "pid", "processes").first())
    # Nearly every stretch has a benchmark's own worker, which came and went with it and leaves no trace.
    has_several, pid = pl.col("processes") > 1, pl.col("pid")
    may_go_on = (has_several | has_several.shift() | (pid == pid.shift())).fill_null(value=False) | changes()
    goes_on = pl.col("goes_on")
    found = found.with_columns(goes_on=may_go_on).filter(goes_on | goes_on.shift(-1, fill_value=True))
    listed = samples.rows.at("gpu", found["row"]).select("row", "bench", *_LISTS).collect()
    found = found.join(listed, "row", maintain_order="left")
    columns = "group", "goes_on", "first", "last", "count", "bench", *_LISTS
    for group, has_earlier, first, last, count, bench, pids, process_names, used in tuples(found, *columns):
        health = states[group].health
        if not has_earlier:
            health.processes = {}
        health.add_processes(zip(pids, process_names or (), used or (), strict=False), bench, first, last, count)
