"""What an agent costs when it is left running: its CPU, its memory and its history."""

import compileall
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import closing

import msgspec

from benchmarks.figures import Figure
from benchmarks.terminal import cost
from tests.harness import ROOT, Bench
from tests.standin.driver import StandIn, build
from tests.standin.sysfs import add_port
from workbench.protocol.events import Diagnostics, Event, Gpu, Host, Port
from workbench_agent.history.store import HistoryStore
from workbench_agent.telemetry.monitor import DIAGNOSTICS_ROUNDS, PORT_ROUNDS
from workbench_agent.telemetry.rounding import three_digits

_GPUS = 8
_ROUND_S, _ROUNDS, _COPIES = 20, 7, 4
_WEEK_S, _WRITTEN_S = 7 * 86400, 7200


def agent(bench: Bench) -> Iterator[Figure]:
    """All run at once, so that each round meets the same machine."""
    for package in ("agents", "workbench"):
        compileall.compile_dir(ROOT / package, quiet=1)  # compiling at start would leave a larger heap
    for number in range(_GPUS):
        add_port(bench.folder / "sys", f"mlx5_{number}")
    with StandIn(build(bench.folder / "lib"), bench.folder / "nvml", gpus=_GPUS) as nvml:
        env = nvml.variables | {"CUDA_VISIBLE_DEVICES": ",".join(map(str, range(_GPUS)))}
        setups = [(), ("--sysfs", bench.folder / "sys"), ("--history", bench.folder / "history")]
        pids = [bench.agent(f"a{number}", *each, env=env).popen.pid for number, each in enumerate(setups * _COPIES)]
        time.sleep(_ROUND_S)
        rounds = [cost(pids, _ROUND_S) for _ in range(_ROUNDS)]

    def mean_of_copies(setup: int, figure: int) -> list[float]:
        return [statistics.fmean(each[figure] for each in costs[setup :: len(setups)]) for costs in rounds]

    plain, *others = ((mean_of_copies(setup, 0), mean_of_copies(setup, 1)) for setup in range(len(setups)))
    for (kind, most), (cpu, pss) in zip((("eight RDMA ports", 1.1), ("--history", None)), others, strict=True):
        yield Figure(f"Idle agent's CPU with {kind}, against one without", "% of a core", cpu, plain[0], most=most)
        yield Figure(f"Idle agent's PSS with {kind}, against one without", "MB", pss, plain[1], most=most)


def history(bench: Bench) -> Iterator[Figure]:
    """Two hours go through the agent's own store, and its sealed files are scaled to a week."""
    with closing(HistoryStore(bench.folder, "a", 10**9)) as store:
        for second, events in enumerate(busy_node(_WRITTEN_S)):
            stamped = [
                msgspec.structs.replace(event, time=1.8e9 + second + random.random() / 50, node="a", seq=seq)
                for seq, event in enumerate(events, store.last + 1)
            ]
            store.append([msgspec.Raw(msgspec.msgpack.encode(event)) for event in stamped], ())
        sealed = list(store.folder.glob("*.zst"))
        last_sealed_s = max(int(path.name.partition(".")[0].rpartition("-")[2]) for path in sealed) - 1.8e9
        week_bytes = sum(path.stat().st_blocks * 512 for path in sealed) * _WEEK_S / last_sealed_s
        yield Figure("A week of history, eight busy GPUs", "MB", [(week_bytes + store.segment_bytes) / 1e6], most=200)


def busy_node(seconds: int) -> Iterator[list[Event]]:
    """Second by second. Every reading that varies under load is drawn anew each time, which is hard to compress."""
    rng = random.Random(0)
    energy_j, capped_s = [1e8] * _GPUS, [0.0] * _GPUS

    def rate(usual: float) -> float:
        return three_digits(usual * rng.uniform(0.5, 1.5))

    for second in range(seconds):
        events: list[Event] = [
            Host(
                cpu_pct=round(rng.uniform(10, 40), 1),
                cpu_clock_mhz=rng.randrange(2000, 3500),
                temp_c=float(rng.randrange(55, 62)),
                mem_used_bytes=4096 * rng.randrange(50_000_000, 50_500_000),
                mem_total_bytes=2 << 40,
                swap_used_bytes=0,
                net_rx_bytes_s=rate(3e8),
                net_tx_bytes_s=rate(2e6),
                rdma_rx_bytes_s=rate(9e10),
                rdma_tx_bytes_s=rate(9e10),
                disk_read_bytes_s=rate(3e8),
                disk_write_bytes_s=rate(2e6),
            )
        ]
        for gpu in range(_GPUS):
            power_w = round(rng.uniform(500, 700), 1)
            energy_j[gpu] += rng.uniform(550, 650)
            capped_s[gpu] += rng.random()
            events.append(
                Gpu(
                    gpu=gpu,
                    status="ok",
                    util_pct=float(rng.randrange(85, 101)),
                    mem_util_pct=float(rng.randrange(30, 60)),
                    sm_active_pct=round(rng.uniform(70, 95), 1),
                    tensor_active_pct=round(rng.uniform(35, 60), 1),
                    mem_used_bytes=70 << 30,
                    mem_total_bytes=80 << 30,
                    power_w=power_w,
                    power_limit_w=700.0,
                    energy_j=round(energy_j[gpu], 1),
                    temp_c=float(rng.randrange(66, 70)),
                    mem_temp_c=float(rng.randrange(72, 76)),
                    sm_clock_mhz=15 * rng.randrange(110, 133),
                    mem_clock_mhz=2619,
                    throttle_reasons=("power_cap",) if power_w > 620 else (),
                    ecc_corrected=0,
                    ecc_uncorrected=0,
                    pcie_gen=5,
                    pcie_width=16,
                    pcie_replays=0,
                    pcie_rx_bytes_s=rate(9e9),
                    pcie_tx_bytes_s=rate(9e9),
                    nvlink_rx_bytes_s=rate(9e10),
                    nvlink_tx_bytes_s=rate(9e10),
                    process_ids=(41000 + gpu,),
                    process_names=("python",),
                    process_mem_bytes=(69 << 30,),
                    process_users=("ana",),
                    process_jobs=("4711",),
                    process_ages_s=(second,),
                )
            )
            if second % DIAGNOSTICS_ROUNDS == 0:
                margin_c = float(rng.randrange(17, 21))
                events.append(
                    Diagnostics(gpu=gpu, nvlinks_up=18, temp_margin_c=margin_c, power_cap_s=round(capped_s[gpu], 1))
                )
            if second % PORT_ROUNDS == 0:
                events.append(Port(port=f"mlx5_{gpu}:1", status="up", rx_bytes_s=rate(1e10), tx_bytes_s=rate(1e10)))
        yield events
