"""`Peaks.add`, for all of a GPU's samples at once."""

import polars as pl

from workbench.recording.rows import Rows, seconds
from workbench.session.columnar.groups import NODE, group_of, tuples
from workbench.state.fold import State
from workbench.state.peaks import PEAK_FIELDS


def add_peaks(state: State, rows: Rows) -> None:
    samples = rows.scan("gpu").with_columns(group_of(NODE, "gpu"))
    highest = [pl.col(field).max() for field in PEAK_FIELDS]
    times = [pl.col("time").get(pl.col(field).arg_max()).alias(f"{field} time") for field in PEAK_FIELDS]
    found = samples.group_by("group").agg(NODE.first(), pl.col("gpu").first(), *highest, *times).collect()
    for index, field in enumerate(PEAK_FIELDS):
        read = found.drop_nulls(field)
        read = read.with_columns(seconds(read[f"{field} time"]))
        for node, gpu, value, time in tuples(read, "node", "gpu", field, f"{field} time"):
            peaks = state.node(node).gpu(gpu).peaks
            if value > peaks.values[index]:
                peaks.values[index], peaks.times[index] = float(value), time
