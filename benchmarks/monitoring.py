"""`workbench monitor` on a large fleet, and over a long time."""

import gc
import itertools
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from benchmarks.figures import Figure
from benchmarks.simulated import fleet_events
from benchmarks.terminal import cost
from tests.harness import Bench, wait_for
from workbench.protocol.events import Event, Gpu, Node, Port
from workbench.protocol.xids import xid_alert
from workbench.session.monitor.verdicts import FleetVerdicts

_FIRST_PORT = 21000  # below the kernel's ephemeral range
_NODES, _FAULTS = 1024, ("thermal@sim-3:5", "port@sim-70:0", "power@sim-500", "lost@sim-900:2")
_ROUND_S = 60
_DAY_ROUNDS = 86400 // _ROUND_S
_SAMPLES_A_ROUND = 6


def monitor(bench: Bench) -> Iterator[Figure]:
    """With every default, and real links. Each measurement spans one round."""
    faults = itertools.chain.from_iterable(("--fault", fault) for fault in _FAULTS)
    bench.agent("sim", "--simulate", f"{_NODES}x8", *faults, listen=f"127.0.0.1:{_FIRST_PORT}")
    nodes = f"127.0.0.1:[{_FIRST_PORT}-{_FIRST_PORT + _NODES - 1}]"
    process = bench.start("monitor", "--nodes", nodes, "--prometheus", "127.0.0.1:0", "--json")
    wait_for(lambda: "Judging" in process.stderr, "the first round")
    costs = [cost([process.popen.pid], _ROUND_S)[0] for _ in range(3)]
    status = Path(f"/proc/{process.popen.pid}/status").read_text().splitlines()
    peak_mb = next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024 / 1e6
    changed = {change["node"] for change in process.events("verdict_change")}
    assert changed == {fault.partition("@")[2].partition(":")[0] for fault in _FAULTS}, changed
    yield Figure("`monitor` of 1,024 nodes: CPU", "% of a core", [cpu_pct for cpu_pct, _ in costs], most=10)
    yield Figure("`monitor` of 1,024 nodes: peak memory", "MB", [peak_mb], most=300)


def monitor_week(_bench: Bench) -> Iterator[Figure]:
    """Four nodes on a clock of our own, with a slowdown, a flap, an Xid and a restart every hour."""
    opening, *seconds = fleet_events(4, None, 30)
    start = opening[0].time
    tracemalloc.start()
    verdicts, held_kb, changes = FleetVerdicts(None, _ROUND_S, start), [], 0
    verdicts.add(opening)
    samples = itertools.cycle(seconds)
    for number in range(1, 7 * _DAY_ROUNDS + 1):
        now = start + number * _ROUND_S
        for step in range(_SAMPLES_A_ROUND):
            verdicts.add(_troubled(event, number, now - _SAMPLES_A_ROUND + step) for event in next(samples))
        if number % 60 == 0:
            restarted = (replace(each, time=now, boot=str(number)) for each in opening if isinstance(each, Node))
            verdicts.add([*restarted, replace(xid_alert(number % 8, 13), time=now, node="sim-3")])
        changes += len(verdicts.judge(now).changes)
        if number % _DAY_ROUNDS == 0:
            gc.collect()
            held_kb.append(tracemalloc.get_traced_memory()[0] / 1e3)
    tracemalloc.stop()
    assert changes, "the faults changed no verdict"
    yield Figure("`monitor`: Python's memory after a week, against a day", "kB", held_kb[-1:], held_kb[:1], most=1.1)


def _troubled(event: Event, number: int, time: float) -> Event:
    if isinstance(event, Gpu) and event.node == "sim-1" and number % 60 == 0:
        return replace(event, time=time, throttle_reasons=("hw_slowdown", "hw_thermal"))
    if isinstance(event, Port) and event.node == "sim-2":
        return replace(event, time=time, link_downed=number // 60)
    return replace(event, time=time)
