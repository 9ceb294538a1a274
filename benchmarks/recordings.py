"""A recording's size, and the time to open it and to seek in it."""

import itertools
import os
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import zstandard
from msgspec.structs import replace

from benchmarks.figures import Figure, interleaved
from benchmarks.terminal import Terminal
from tests.harness import BIN, Bench
from workbench.protocol.events import Emit, Event, as_row
from workbench.recording.blocks import Block
from workbench.recording.parquet import write_parquet
from workbench.scheduler.run_plan import plan_run
from workbench.scheduler.schedule import NodeResources, schedule
from workbench.session.checkpoint_cache import Indexer
from workbench.session.playback import Playback
from workbench.session.snapshot_worker import SnapshotRequest, SnapshotWorker
from workbench.session.timeline import Timeline
from workbench.suite.loading import load_suite
from workbench_agent.simulation.fleet import SimulatedFleet

_NODES, _START = 64, 1_800_000_000.0


def _suite(seconds: int) -> Iterator[list[Event]]:
    """Second by second, the events of a simulated fleet that runs ao476 at a pace that fills the time."""
    now, plan = (
        _START,
        plan_run(load_suite("ao476", overrides=[f"*.voir.options.interval={(seconds - 100) / 1000:g}s"])),
    )
    fleet, events = SimulatedFleet(_NODES, 8, 1.0, clock=lambda: now), list[Event]()
    machines = {f"sim-{number}": machine for number, machine in enumerate(fleet.machines, 1)}

    def emitter(node: str | None) -> Emit:
        numbers = itertools.count(1)
        return lambda said: events.extend(
            replace(each, time=round(now, 3), node=node, seq=next(numbers), simulated=True) for each in said
        )

    emitter(None)([replace(plan.run, nodes=tuple(machines)), *plan.benchmarks])
    for name, machine in machines.items():
        (node, devices), emit = machine.inventory(), emitter(name)
        emit([replace(node, boot=name), *devices])
        machine.open(emit)
    seats = [NodeResources(name, tuple(range(8)), on_cpu=False) for name in machines]
    rounds = (each for entry in plan.benchmarks if entry.selected for each in schedule(plan.run, entry, seats, 0))
    for _ in range(seconds):
        if not any(machine.running() for machine in machines.values()):
            for order in (order for assignment in next(rounds, ()) for order in assignment.specs):
                machines[order.nodes[order.node_rank]].start(order)
        for _ in range(_NODES):
            now += 1 / _NODES
            fleet.step()
        yield events.copy()
        events.clear()


def _telemetry(seconds: int) -> Iterator[list[Event]]:
    return ([event for event in events if event.kind in ("gpu", "host")] for events in _suite(seconds))


def _record(path: Path, story: Callable[[int], Iterator[list[Event]]], seconds: int) -> Path:
    source, indexer = story(seconds), Indexer()
    # Blocks are loaded in order, so each can be made when it is asked for.
    blocks = [Block(_START + second, _START + second + 1, source.__next__) for second in range(seconds)]
    write_parquet(blocks, path, indexer.add)
    indexer.save(path)
    return path


def size(bench: Bench) -> Iterator[Figure]:
    path = _record(bench.folder / "size.parquet", _telemetry, 300)
    rows = [as_row(event) for events in _telemetry(300) for event in events]
    lines = msgspec.json.Encoder().encode_lines(rows)
    packed = zstandard.compress(lines, 3)
    ours, theirs = path.stat().st_size / len(rows), len(packed) / len(rows)
    yield Figure("Recording's size, against zstd JSON Lines", "bytes an event", [ours], [theirs], most=0.5)


def seeking(bench: Bench) -> Iterator[Figure]:
    os.environ["XDG_CACHE_HOME"] = bench.env["XDG_CACHE_HOME"]
    long, short = (_record(bench.folder / f"{seconds}.parquet", _suite, seconds) for seconds in (7200, 720))

    def opening(path: Path) -> float:
        with Terminal((BIN / "workbench", "replay", path, "--at", 300), bench.env, bench.folder) as terminal:
            return terminal.until("median")

    def seeks(path: Path) -> Iterator[float]:
        timeline, chance = Timeline.of(path), random.Random(0)
        timeline.read_all()
        playback, darkroom = Playback(timeline, live=False), SnapshotWorker(None, lambda: None)
        darkroom.ask(SnapshotRequest(timeline, playback.moment, None), wait_s=600)  # the first frame
        while True:
            playback.go_to(chance.uniform(playback.start, playback.end))
            start = time.perf_counter()
            darkroom.ask(SnapshotRequest(timeline, playback.moment, None), wait_s=600)
            yield 1e3 * (time.perf_counter() - start)

    opened = interleaved(5, lambda: opening(long), lambda: opening(short))
    sought = interleaved(21, seeks(long).__next__, seeks(short).__next__)
    yield Figure("Open 64 nodes × 2 hours, against a tenth as long", "s", *opened, most=2)
    yield Figure("Open 64 nodes × 2 hours, to the first frame", "s", opened[0], most=1)
    yield Figure("Seek in it, against a tenth as long", "ms", *sought, most=2)
    yield Figure("Seek in it", "ms", sought[0], most=100)
