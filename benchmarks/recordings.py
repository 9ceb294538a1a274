"""A recording's size, and the time to open it and to seek in it."""

import os
import random
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
import zstandard

from benchmarks.figures import Figure, interleaved
from benchmarks.simulated import fleet_events, record
from benchmarks.terminal import Terminal
from tests.harness import BIN, Bench
from workbench.protocol.events import Event, as_row
from workbench.scheduler.run_plan import plan_run
from workbench.session.replay.playback import Playback
from workbench.session.replay.timeline import Timeline
from workbench.session.snapshot_worker import SnapshotRequest, SnapshotWorker
from workbench.suite.loading import load_suite

_NODES = 64


def _suite(seconds: int) -> Iterator[list[Event]]:
    """ao476, at a pace that fills the time."""
    plan = plan_run(load_suite("ao476", overrides=[f"*.voir.options.interval={(seconds - 100) / 1000:g}s"]))
    return fleet_events(_NODES, plan, seconds)


def _telemetry(seconds: int) -> Iterator[list[Event]]:
    return ([event for event in events if event.kind in ("gpu", "host")] for events in _suite(seconds))


def size(bench: Bench) -> Iterator[Figure]:
    path = record(bench.folder / "size.parquet", _telemetry(300))
    rows = [as_row(event) for events in _telemetry(300) for event in events]
    lines = msgspec.json.Encoder().encode_lines(rows)
    packed = zstandard.compress(lines, 3)
    ours, theirs = path.stat().st_size / len(rows), len(packed) / len(rows)
    yield Figure("Recording's size, against zstd JSON Lines", "bytes an event", [ours], [theirs], most=0.5)


def seeking(bench: Bench) -> Iterator[Figure]:
    os.environ["XDG_CACHE_HOME"] = bench.env["XDG_CACHE_HOME"]
    long, short = (record(bench.folder / f"{seconds}.parquet", _suite(seconds)) for seconds in (7200, 720))
    for path in (long, short):  # as a first replay does
        timeline = Timeline.of(path)
        timeline.read_all()
        timeline.build_index()

    def opening(path: Path) -> float:
        with Terminal((BIN / "workbench", "replay", path, "--at", 300), bench.env, bench.folder) as terminal:
            return terminal.until("median")

    def seeks(path: Path) -> Iterator[float]:
        timeline, chance = Timeline.of(path), random.Random(0)
        timeline.read_all()
        playback, worker = Playback(timeline, live=False), SnapshotWorker(None, lambda: None)
        worker.ask(SnapshotRequest(timeline, playback.moment, None), wait_s=600)  # the first frame
        while True:
            playback.go_to(chance.uniform(playback.start, playback.end))
            start = time.perf_counter()
            worker.ask(SnapshotRequest(timeline, playback.moment, None), wait_s=600)
            yield 1e3 * (time.perf_counter() - start)

    opened = interleaved(5, lambda: opening(long), lambda: opening(short))
    sought = interleaved(21, seeks(long).__next__, seeks(short).__next__)
    yield Figure("Open 64 nodes × 2 hours, against a tenth as long", "s", *opened, most=2)
    yield Figure("Open 64 nodes × 2 hours, to the first frame", "s", opened[0], most=1)
    yield Figure("Seek in it, against a tenth as long", "ms", *sought, most=2)
    yield Figure("Seek in it", "ms", sought[0], most=100)
