"""The state of a stretch of a recording."""

from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from workbench.analysis.checks.site.expectation import stored_expectation
from workbench.protocol.errors import InputError
from workbench.protocol.events import Alert, Benchmark, Device, Event, Job, Node, Run, SlowSignal, signal_source
from workbench.protocol.times import local_time, parse_window
from workbench.recording.blocks import Block, in_time_order
from workbench.state.fold import State
from workbench.state.nodes import DRIVER_ALERTS


def state_between(recording: Path, blocks: Sequence[Block], since: str | None, until: str | None) -> State:
    """Durations count back from the recording's end, and a time of day is the last such before it."""
    first, last = min(block.start for block in blocks), max(block.end for block in blocks)
    start, end = parse_window(since, until, last, earliest=first, now_is=f"the end of {recording}")
    end = last if end is None else end
    if end < first:
        raise InputError(f"{recording} runs from {local_time(first)} to {local_time(last)}: give times within that.")
    state = State()
    events = (event for batch in in_time_order([block for block in blocks if block.start <= end]) for event in batch)
    state.apply(_between(events, start, end))
    if start > first or end < last:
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


def _between(events: Iterator[Event], start: float, end: float) -> Iterator[Event]:
    """Of what came before `start`, it keeps what still held then: the fleet, its slow signals, the run and its jobs."""
    setting: list[Event] = []
    running: dict[tuple[str, str | None], Job] = {}
    signals: dict[tuple[object, ...], Event] = {}
    following: list[Event] = []
    for event in events:
        if event.time >= start:
            following.append(event)
            break
        if isinstance(event, Run | Benchmark | Node | Device) or (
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
    yield from takewhile(lambda event: event.time <= end, chain(following, events))
