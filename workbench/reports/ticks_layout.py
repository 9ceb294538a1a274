"""A report's ticks in the layout of the reference file."""

import json

from workbench.analysis.results import Report
from workbench.protocol.errors import InputError

_FIELDS = (
    *("B", "legacy", "device", "threads", "K", "d_model", "ticks", "repeat", "seconds_all", "ticks_per_s"),
    *("bytes_per_s", "bytes_per_s_median", "cpu_seconds_all", "bytes_per_cpu_s", "peak_rss_mb", "cuda_peak_mb"),
)


def render(report: Report) -> str:
    """The layout has no field for a mode or a place, so those are added where the points differ in them."""
    if not report.ticks:
        raise InputError("The recording has no ticks sweep: make one with `workbench run ticks`.")
    extra = [key for key in ("bench", "node", "gpu") if len({getattr(row, key) for row in report.ticks}) > 1]
    if any(row.mode != "eager" for row in report.ticks):
        extra.append("mode")
    marks = {"simulated": True} if report.simulated else {}
    return (
        json.dumps([{key: getattr(row, key) for key in (*_FIELDS, *extra)} | marks for row in report.ticks], indent=2)
        + "\n"
    )
