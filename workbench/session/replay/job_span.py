"""Where and when an outside job ran, in a recording."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.analysis.node_names import join_truncated
from workbench.protocol.errors import InputError
from workbench.protocol.events import Gpu
from workbench.recording.blocks import Block


class JobSpan(NamedTuple):
    nodes: frozenset[str]
    start: float
    end: float


def job_span(recording: Path, blocks: Sequence[Block], job: str, start: float, end: float) -> JobSpan:
    """Between these times."""
    wanted = [block for block in blocks if block.end >= start and block.start <= end]
    seen = list((_in_rows if wanted and wanted[0].rows else _in_events)(wanted, start, end))
    if own := [(node, time) for name, node, time in seen if name == job]:
        times = [time for _, time in own]
        return JobSpan(frozenset(node for node, _ in own), min(times), max(times))
    if others := sorted({name for name, _, _ in seen}):
        raise InputError(f"{recording} has no job {job[:80]!r} in that time. It has {join_truncated(others)}.")
    raise InputError(
        f"{recording} names no job in that time: its GPUs ran none, or its agents could not see their owners."
    )


def _in_events(blocks: Sequence[Block], start: float, end: float) -> Iterator[tuple[str, str, float]]:
    """Each job's first and last time on each node."""
    spans: dict[tuple[str, str], tuple[float, float]] = {}
    for event in (event for block in blocks for event in block.load()):
        if isinstance(event, Gpu) and start <= event.time <= end:
            for key in ((job, event.node or "") for job in event.process_jobs or () if job):
                spans[key] = spans.get(key, (event.time,))[0], event.time
    return ((*key, time) for key, span in spans.items() for time in span)


def _in_rows(blocks: Sequence[Block], start: float, end: float) -> Iterator[tuple[str, str, float]]:
    import polars as pl

    from workbench.recording.rows import reading

    first, last = blocks[0].rows, blocks[-1].rows
    assert first
    assert last
    time = pl.col("time").dt.epoch("us")
    samples = first.through(last).within(start, end).scan("gpu").select("process_jobs", "node", "time")
    spans = (
        samples.explode("process_jobs").drop_nulls().group_by("process_jobs", "node").agg(time.min(), last=time.max())
    )
    with reading(first.path):
        found = spans.collect(engine="streaming")
    return ((job, node, each / 1e6) for job, node, *span in found.iter_rows() for each in span)
