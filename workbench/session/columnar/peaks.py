"""`Peaks.add`, for all of a GPU's samples at once."""

import polars as pl

from workbench.session.columnar.gpu_samples import GpuSamples
from workbench.session.columnar.groups import tuples
from workbench.state.nodes import GpuState
from workbench.state.peaks import PEAK_FIELDS


def add_peaks(states: dict[int, GpuState], samples: GpuSamples) -> None:
    frame = samples.read(*(field for field in PEAK_FIELDS if field not in samples.frame))
    highest = (pl.col(field).max() for field in PEAK_FIELDS)
    times = {f"{field} time": pl.col("time").get(pl.col(field).arg_max()) for field in PEAK_FIELDS}
    found = frame.group_by("group").agg(*highest, **times)
    for index, field in enumerate(PEAK_FIELDS):
        for group, value, time in tuples(found.drop_nulls(field), "group", field, f"{field} time"):
            if (gpu := states.get(group)) and value > gpu.peaks.values[index]:
                gpu.peaks.values[index], gpu.peaks.times[index] = float(value), time
