"""Opening a large recording with an empty cache, and quitting a long watch."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl
import psutil

from benchmarks.figures import Figure, interleaved
from benchmarks.simulated import fleet_events, record
from benchmarks.terminal import Terminal, cpu_s
from tests.harness import BIN, Bench, wait_for
from workbench.scheduler.run_plan import plan_run
from workbench.suite.loading import load_suite

_FIRST_PORT = 21000  # below the kernel's ephemeral range
_END_KEY = "\x1b[F"
_GROUPING = """
import sys, polars as pl
rows = pl.scan_parquet(sys.argv[1])
readings = pl.len(), pl.col("util_pct", "power_w").mean(), pl.col("temp_c", "mem_used_bytes").max()
rows.filter(kind="gpu").group_by("node", "gpu", "job").agg(*readings).collect()
rows.filter(kind="rate").group_by("job").agg(pl.len(), pl.col("rate").mean(), std=pl.col("rate").std()).collect()
"""


class Cost(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_mb: float


def cost_of(bench: Bench, *command: object) -> Cost:
    shutil.rmtree(Path(bench.env["XDG_CACHE_HOME"]) / "workbench", ignore_errors=True)
    start = time.perf_counter()
    # A child's peak memory starts from its parent's, so a small process stands between.
    launcher = (
        "import os, resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)"
    )
    usage = "u = resource.getrusage(resource.RUSAGE_CHILDREN); print(u.ru_utime + u.ru_stime, u.ru_maxrss)"
    words = [sys.executable, "-c", f"{launcher}; {usage}", *map(str, command)]
    spent_s, peak_kib = map(float, subprocess.check_output(words, env=bench.env).split())
    return Cost(spent_s, time.perf_counter() - start, peak_kib * 1024 / 1e6)


def grouping_cost(bench: Bench, path: Path) -> Cost:
    return cost_of(bench, sys.executable, "-c", _GROUPING, path)


def _report_and_grouping(bench: Bench, path: Path) -> tuple[list[Cost], list[Cost]]:
    return interleaved(
        7,  # The baseline is so short that its time varies by a third.
        lambda: cost_of(bench, BIN / "workbench", "report", path),
        lambda: grouping_cost(bench, path),
    )


def _cpu_seconds(costs: list[Cost]) -> list[float]:
    return [each.cpu_s for each in costs]


def large_run(bench: Bench) -> Iterator[Figure]:
    path = record(bench.folder / "demo.parquet", fleet_events(1024, plan_run(load_suite("demo"))))
    reports, groupings = _report_and_grouping(bench, path)
    title = "`report` of the demo on 1,024 nodes"
    yield Figure(f"{title}, against polars", "CPU s", _cpu_seconds(reports), _cpu_seconds(groupings), most=10)
    yield Figure(f"{title}: peak memory", "MB", [each.peak_mb for each in reports], most=500)

    def replay_to_end() -> float:
        shutil.rmtree(Path(bench.env["XDG_CACHE_HOME"]) / "workbench", ignore_errors=True)
        with Terminal((BIN / "workbench", "replay", path), bench.env, bench.folder) as terminal:
            terminal.until("REPLAY")
            terminal.press(_END_KEY)
            terminal.until("demo finished")
            return cpu_s([psutil.Process(terminal.process.pid)])

    replays = [replay_to_end() for _ in reports]
    yield Figure(
        "First replay of it, to the end, against that `report`", "CPU s", replays, _cpu_seconds(reports), most=1.5
    )


def long_watch(bench: Bench) -> Iterator[Figure]:
    path = record(bench.folder / "watch.parquet", fleet_events(64, None, 7200))
    reports, groupings = _report_and_grouping(bench, path)
    title = "`report` of a watch of 64 nodes × 2 hours, against polars"
    yield Figure(title, "CPU s", _cpu_seconds(reports), _cpu_seconds(groupings), most=5)


def quitting(bench: Bench) -> Iterator[Figure]:
    """Sampling twenty times as fast as usual stands for watching twenty times as long."""
    agent = bench.agent("sim", "--simulate", "64x8", "--interval", 0.05, listen=f"127.0.0.1:{_FIRST_PORT}")
    path = bench.folder / "watch.parquet"

    def quit_after(seconds: float) -> float:
        nodes = f"127.0.0.1:[{_FIRST_PORT}-{_FIRST_PORT + 63}]"
        with Terminal(
            (BIN / "workbench", "--nodes", nodes, "--record", path, "--force"), bench.env, bench.folder
        ) as shown:
            time.sleep(seconds)
            start = time.perf_counter()
            os.kill(shown.process.pid, signal.SIGINT)
            shown.process.wait()
            took_s = time.perf_counter() - start
        wait_for(path.exists, "the background process that finishes the recording", timeout=900)
        samples = pl.scan_parquet(path).filter(kind="host").select(pl.len()).collect().item()
        assert samples > 0.9 * 64 * 20 * (seconds - 3), "the simulator did not keep up"
        return took_s

    long, short = interleaved(1, lambda: quit_after(360), lambda: quit_after(36))
    agent.close()
    yield Figure("Quitting a watch of 64 nodes × 2 hours, against a tenth as long", "s", long, short, most=2)
