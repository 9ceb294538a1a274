"""The charts' latest readings."""

import numpy as np
import polars as pl

from workbench.recording.rows import Rows
from workbench.session.columnar.groups import NODE, Grouped, changes, hash_of, stretches, tuples
from workbench.state.fold import State
from workbench.state.history import GPU_HISTORY, HOST_HISTORY, TOO_LARGE


def add_histories(state: State, rows: Rows) -> None:
    for kind, layout in (("gpu", GPU_HISTORY), ("host", HOST_HISTORY)):
        samples = rows.scan(kind).with_columns(place=hash_of(NODE, "gpu"))
        row = pl.col("row")
        places = samples.group_by("place").agg(
            NODE.first(), pl.col("gpu").first(), pl.len(), since=row.tail(layout.length).first(), first=row.min()
        )
        found = places.sort("first").collect()
        if found.is_empty():
            continue
        latest = samples.filter(row >= pl.col("place").replace_strict(found["place"], found["since"]))
        frame = Grouped(latest, pl.col("place"), "place", *layout.names).frame
        packed = np.empty(len(frame), [("time", "<f8"), *((name, "<f2") for name in layout.names)])
        packed["time"] = frame["time"].to_numpy()
        for name, scale in zip(layout.names, layout.scales, strict=True):
            values = frame[name].cast(pl.Float64).to_numpy() * scale
            packed[name] = np.where(np.abs(values) < TOO_LARGE, values, np.nan)
        counts = stretches(frame, changes(), pl.col("place").first()).with_columns(stop=pl.col("count").cum_sum())
        found = found.join(counts.select("place", "count", "stop"), "place", maintain_order="left")
        for node, gpu, samples_added, count, stop in tuples(found, "node", "gpu", "len", "count", "stop"):
            layout.extend(state.history((node, gpu)), packed[stop - count : stop].tobytes(), samples_added)
