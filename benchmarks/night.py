"""A night of 32 busy nodes: reading it from their agents' history, and zooming its charts."""

import asyncio
import random
import shutil
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.figures import Figure, interleaved
from benchmarks.opening import cost_of, grouping_cost
from benchmarks.standing_agent import busy_node
from tests.harness import BIN, Bench
from workbench.protocol.events import Device, Node
from workbench.session.replay.playback import Playback
from workbench.session.replay.timeline import Timeline
from workbench.session.replay.zoom import ZOOMS
from workbench.tui.replay_app import ReplayApp
from workbench_agent.history.store import HistoryStore

_NODES, _SECONDS = 32, 8 * 3600
_FIRST_PORT = 21000


def night(bench: Bench) -> Iterator[Figure]:
    write_history(bench.folder / "history")
    history = ("--history", bench.folder / "history", "--history-mb", 1000, "--interval", 1)
    agent = bench.agent("sim", "--simulate", f"{_NODES}x8", *history, listen=f"127.0.0.1:{_FIRST_PORT}")
    nodes, path = ("--nodes", f"127.0.0.1:[{_FIRST_PORT}-{_FIRST_PORT + _NODES - 1}]"), bench.folder / "night.parquet"
    saving = cost_of(bench, BIN / "workbench", *nodes, "--since", "10h", "--until", "1s", "--record", path)
    report = partial(cost_of, bench, BIN / "workbench", "report")
    reports, groupings = interleaved(3, lambda: report(*nodes, "--since", "10h"), lambda: grouping_cost(bench, path))
    of_job, of_file = report(*nodes, "--job", 4711), report(path, "--job", 4711)
    agent.close()
    title, cpu_s = f"`report --nodes` of {_NODES} busy nodes × 8 hours", [each.cpu_s for each in reports]
    yield Figure(title, "CPU s", cpu_s, most=30)
    yield Figure(f"{title}, against polars", "CPU s", cpu_s, [each.cpu_s for each in groupings])
    yield Figure(f"{title}: peak memory", "MB", [each.peak_mb for each in reports])
    yield Figure("The same with `--job`", "CPU s", [of_job.cpu_s])
    yield Figure("Saving it as a recording", "CPU s", [saving.cpu_s])
    yield Figure("`report --job` of that recording", "CPU s", [of_file.cpu_s])
    first, *later = asyncio.run(zoom_ms(path))
    yield Figure("Node view of it: a node's first chart of the whole night", "CPU ms", [first])
    yield Figure("Node view of it: each further zoom, with siblings", "CPU ms", later, most=200)


def write_history(folder: Path) -> None:
    """One node's night goes through the agent's own store, and the other nodes get copies of its files."""
    start = time.time() - _SECONDS - 60
    inventory = [Node(status="up", boot="b", gpu_count=8), *(Device(gpu=gpu, model="H100") for gpu in range(8))]
    with closing(HistoryStore(folder, "sim-1", 10**9)) as store:
        for second, events in enumerate(busy_node(_SECONDS)):
            moment = start + second + random.random() / 50
            stamped = [
                msgspec.structs.replace(event, time=moment, node="sim-1", seq=seq, simulated=True)
                for seq, event in enumerate(events, store.last + 1)
            ]
            store.append([msgspec.Raw(msgspec.msgpack.encode(event)) for event in stamped], inventory)
    for number in range(2, _NODES + 1):
        shutil.copytree(folder / "sim-1", folder / f"sim-{number}")


async def zoom_ms(path: Path) -> list[float]:
    """From asking for a zoom until its charts are drawn, at 160×50."""
    timeline = Timeline.of(path)
    timeline.read_all()
    playback = Playback(timeline, live=False)
    playback.go_to(playback.end - 120)  # while the job still ran
    playback.playing = False
    app, spent = ReplayApp(playback, path.name), []
    async with app.run_test(size=(160, 50)) as pilot:
        app.action_zoom(-1)
        app.request_snapshot(wait_s=600)
        app.after_first_frame()
        await pilot.press("2", "b")
        app.request_snapshot(wait_s=600)
        await pilot.pause()
        for _ in range(2 * len(ZOOMS)):
            start = time.process_time()
            app.action_zoom(-1)
            app.request_snapshot(wait_s=600)
            app.paint()
            spent.append(1e3 * (time.process_time() - start))
            await pilot.pause()
    return spent
