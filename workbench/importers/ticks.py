"""A ticks sweep in the reference file's layout: a JSON array with an object for each B."""

import math
import statistics
from typing import Any

from workbench.importers.builder import EventBuilder
from workbench.importers.documents import Document, Unusable, label, number, positive, whole
from workbench.protocol.events import Event, Ticks

_NODE = "imported"


def read(document: Document) -> list[Event] | None:
    if '"seconds_all"' not in document.text:
        return None
    builder, points = EventBuilder("ticks", "ticks"), []
    values = list(document.json_values())
    entries = [each for _, value in values for each in (value if isinstance(value, list) else [value])]
    for entry in entries:
        if isinstance(entry, dict):
            try:
                points.append(_point(builder, entry))
            except Unusable as error:
                builder.problem(f"The point B = {label(entry.get('B'))} is left out: {error}.")
    if not points:
        raise Unusable("it names a ticks sweep, but no point is whole; copy the raw file again")
    if broken := [line for line, value in values if value is None]:
        builder.problem(f"The JSON from line {broken[-1]} is cut off or broken, so points may be missing.")
    builder.job("ticks", [_NODE], points, gpu=0, ngpu=1)
    return builder.events()


def _point(builder: EventBuilder, entry: dict[str, Any]) -> Ticks:
    streams, ticks = whole(positive(entry.get("B"))), whole(positive(entry.get("ticks")))
    seconds, cpu_seconds = _seconds(entry.get("seconds_all")), _seconds(entry.get("cpu_seconds_all"))
    if not (streams and ticks and seconds):
        raise Unusable("it needs B, ticks and seconds_all, all above 0")
    point = Ticks(
        B=streams,
        mode=label(entry.get("mode") or "eager"),
        legacy=entry.get("legacy") in (True, "true", "True"),
        device=label(entry["device"]) if entry.get("device") else None,
        threads=whole(entry.get("threads")),
        K=whole(entry.get("K")),
        d_model=whole(entry.get("d_model")),
        ticks=ticks,
        repeat=whole(entry.get("repeat")),
        seconds_all=seconds,
        cpu_seconds_all=cpu_seconds,
        ticks_per_s=ticks / min(seconds),
        bytes_per_s=streams * ticks / min(seconds),
        bytes_per_s_median=streams * ticks / statistics.median(seconds),
        bytes_per_cpu_s=streams * ticks / min(cpu_seconds) if cpu_seconds else None,
        peak_rss_mb=number(entry.get("peak_rss_mb")),
        cuda_peak_mb=number(entry.get("cuda_peak_mb")),
    )
    for field in ("ticks_per_s", "bytes_per_s", "bytes_per_s_median", "bytes_per_cpu_s"):
        stated, ours = number(entry.get(field)), getattr(point, field)
        if stated is not None and ours is not None and not math.isclose(stated, ours, rel_tol=1e-6):
            builder.problem(f"B = {streams}: {field} is {stated:g}, but its times give {ours:g}, which is used.")
    return point


def _seconds(value: object) -> tuple[float, ...] | None:
    found = [positive(each) for each in value] if isinstance(value, list) else []
    return tuple(each for each in found if each) if found and all(found) else None
