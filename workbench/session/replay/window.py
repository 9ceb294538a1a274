"""The state of a stretch of a recording."""

from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import chain
from pathlib import Path

import msgspec
from msgspec.structs import replace

from workbench.analysis.checks.site.expectation import stored_expectation
from workbench.analysis.outside_jobs.results import AFTERMATH_S
from workbench.protocol.errors import InputError
from workbench.protocol.events import (
    KINDS,
    Alert,
    Benchmark,
    Device,
    Event,
    Job,
    Node,
    Run,
    Site,
    SlowSignal,
    signal_source,
)
from workbench.protocol.times import local_time, parse_window
from workbench.recording.blocks import Block, in_time_order
from workbench.recording.progress import progress_on_stderr
from workbench.session.replay.folding import apply_blocks
from workbench.session.replay.job_span import job_span
from workbench.state.fold import State
from workbench.state.nodes import DRIVER_ALERTS

_TICK_S = 1e-6  # the least by which two times in a recording differ


def state_between(
    recording: Path, blocks: Sequence[Block], since: str | None, until: str | None, job: str | None = None
) -> State:
    """Durations count back from the recording's end, and a time of day is the last such before it.

    With a `job`, it is of that job's nodes while it ran.
    """
    first, last = min(block.start for block in blocks), max(block.end for block in blocks)
    start, end = parse_window(since, until, last, earliest=first, now_is=f"the end of {recording}")
    end = last if end is None else end
    if end < first:
        raise InputError(f"{recording} runs from {local_time(first)} to {local_time(last)}: give times within that.")
    nodes = None
    if job is not None:
        nodes, start, last_seen = job_span(recording, blocks, job, start, end)
        end = min(end, last_seen + AFTERMATH_S)
    state = State()
    earlier = [_part(block, first, start - _TICK_S, nodes) for block in blocks if block.start < start]
    state.apply(_still_held(_without_samples(earlier), start))
    inside = [_part(block, start, end, nodes) for block in blocks if block.end >= start and block.start <= end]
    with progress_on_stderr(f"Reading {recording}") as on_progress:
        apply_blocks(state, inside, on_progress, charts=False)
    if state.run and nodes is not None:
        state.run = replace(state.run, nodes=tuple(node for node in state.run.nodes if node in nodes))
    if start > first or end < last or nodes is not None:
        _leave_out_plan(state)
    return state


def _leave_out_plan(state: State) -> None:
    """A stretch is judged as by a viewer who saw only that: it owes none of the suite's tests or expected figures."""
    state.benchmarks = {
        name: replace(entry, config=None, selected=name in state.bench_jobs) for name, entry in state.benchmarks.items()
    }
    if state.run and state.run.purpose == "accept":
        state.run = replace(state.run, purpose=None)
    if state.run and (expected := stored_expectation(state.run)):
        without_figures = replace(expected, score=None, rates={}, busbw_gb_s={}, metrics={})
        state.run = replace(state.run, expect=msgspec.json.encode(without_figures).decode())


def _part(block: Block, start: float, end: float, nodes: Set[str] | None) -> Block:
    if block.rows:
        rows = block.rows.within(start, end, nodes)
        return Block(block.start, block.end, rows.load, rows)

    def load() -> list[Event]:
        timely = (event for event in block.load() if start <= event.time <= end)
        return [event for event in timely if nodes is None or event.node is None or event.node in nodes]

    return Block(block.start, block.end, load)


def _without_samples(blocks: Sequence[Block]) -> Iterable[Event]:
    """The events in order. From a finished recording, only those that `_still_held` may keep are decoded."""
    if not blocks or not (first := blocks[0].rows) or not (last := blocks[-1].rows):
        return chain.from_iterable(in_time_order(blocks))
    import polars as pl

    from workbench.recording.rows import reading

    rows = first.through(last)
    by_row: dict[int, Event] = {}
    with reading(rows.path):
        for kind, event_type in KINDS.items():
            if issubclass(event_type, SlowSignal):
                latest = (
                    rows.scan(kind).group_by("node", "gpu", "port", "role", "part").agg(pl.col("row").max()).collect()
                )
                by_row |= rows.events(kind, latest["row"])
            elif issubclass(event_type, Run | Site | Benchmark | Node | Device | Alert | Job):
                by_row |= rows.events(kind)
    return [by_row[row] for row in sorted(by_row)]


def _still_held(events: Iterable[Event], start: float) -> Iterator[Event]:
    """Of what came before `start`, it keeps what still held then: the fleet, its slow signals, the run and its jobs."""
    setting: list[Event] = []
    running: dict[tuple[str, str | None], Job] = {}
    signals: dict[tuple[object, ...], Event] = {}
    for event in events:
        if isinstance(event, Run | Site | Benchmark | Node | Device) or (
            isinstance(event, Alert) and event.code in (*DRIVER_ALERTS, "allocation")
        ):
            setting.append(event)
        elif isinstance(event, SlowSignal):
            signals[signal_source(event)] = event
        elif isinstance(event, Job) and event.status == "running":
            running[event.job, event.node] = event
        elif isinstance(event, Job):
            running.pop((event.job, event.node), None)
    yield from (replace(event, time=start) for event in (*setting, *signals.values(), *running.values()))
