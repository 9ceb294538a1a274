"""Large fleets and long watches."""

import os
import signal
import statistics
import time
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl
import psutil

from benchmarks.figures import Figure, interleaved
from benchmarks.terminal import Terminal, cost
from tests.harness import BIN, Bench, wait_for

_FIRST_PORT = 21000  # below the kernel's ephemeral range
_METRICS = ("Rate against", "Temperature, by", "Power, by", "Memory used, by", "Clock, by", "Utilization, by")
_KEYS = (*(("m", title) for title in _METRICS), ("2", "throttle"), ("1", "Utilization, by"))


class Watch(NamedTuple):
    cpu_pct: float
    pss_mb: float
    key_p95_ms: float
    lost: int


def fleet(bench: Bench) -> Iterator[Figure]:
    def watch(count: int) -> Watch:
        agent = bench.agent("sim", "--simulate", f"{count}x8", listen=f"127.0.0.1:{_FIRST_PORT}")
        path = bench.folder / "fleet.parquet"
        command = (
            BIN / "workbench",
            "--nodes",
            f"127.0.0.1:[{_FIRST_PORT}-{_FIRST_PORT + count - 1}]",
            "--record",
            path,
            "--force",
        )
        with Terminal(command, bench.env, bench.folder) as terminal:
            terminal.until("Utilization, by")
            time.sleep(10)
            [(cpu_pct, _)] = cost([terminal.process.pid], 20)
            waits = []
            for key, text in _KEYS * 25:
                terminal.press(key)
                waits.append(terminal.until(text))
                time.sleep(0.37)
            [(_, pss_mb)] = cost([terminal.process.pid], 1)  # after two minutes, so that any growth shows
            terminal.press("q")
            terminal.process.wait()
        agent.close()
        wait_for(path.exists, "the background process that finishes the recording", timeout=900)
        numbered = pl.scan_parquet(path).filter(pl.col("seq").is_not_null(), pl.col("kind") != "gap")
        holes = pl.col("seq").max() - pl.col("seq").min() + 1 - pl.col("seq").n_unique()
        by_node = numbered.group_by("node").agg(holes=holes).collect()
        assert len(by_node) == count
        return Watch(cpu_pct, pss_mb, 1e3 * statistics.quantiles(waits, n=20)[-1], int(by_node["holes"].sum()))

    large, small = interleaved(3, lambda: watch(1024), lambda: watch(102))
    cpu_pct = [each.cpu_pct for each in large]
    yield Figure("1,024 nodes × 8 GPUs: events lost", "events", [each.lost for each in large], most=0)
    yield Figure(
        "1,024 nodes: CPU, against 102 nodes", "% of a core", cpu_pct, [each.cpu_pct for each in small], most=10
    )
    yield Figure("1,024 nodes: CPU", "% of a core", cpu_pct, most=35)
    yield Figure("1,024 nodes: PSS", "MB", [each.pss_mb for each in large], most=300)
    yield Figure("1,024 nodes: key to paint at p95", "ms", [each.key_p95_ms for each in large], most=100)


def memory(bench: Bench) -> Iterator[Figure]:
    """Sampling twenty times as fast as usual stands for watching twenty times as long."""
    agent = bench.agent("sim", "--simulate", "32x8", "--interval", 0.05, listen=f"127.0.0.1:{_FIRST_PORT}")

    def watch(seconds: float) -> tuple[float, float]:
        command = (BIN / "workbench", "--nodes", f"127.0.0.1:[{_FIRST_PORT}-{_FIRST_PORT + 31}]")
        with Terminal(command, bench.env, bench.folder) as terminal:
            time.sleep(seconds)
            watching_mb = psutil.Process(terminal.process.pid).memory_info().rss / 1e6
            terminal.process.send_signal(signal.SIGINT)
            return watching_mb, os.wait4(terminal.process.pid, 0)[2].ru_maxrss * 1024 / 1e6

    (long,), (short,) = interleaved(1, lambda: watch(120), lambda: watch(12))
    agent.close()
    yield Figure("Memory while watching, against a tenth as long", "MB", [long[0]], [short[0]], most=1.2)
    yield Figure("Peak memory while finishing, against a tenth as long", "MB", [long[1]], [short[1]], most=1.2)
