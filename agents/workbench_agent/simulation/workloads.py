"""What each kind of benchmark does over time: a script of steps."""

import math
from collections.abc import Callable, Iterator
from random import Random
from statistics import median

import msgspec

from workbench.catalog import CollectivesOptions, TicksOptions, options_of
from workbench.protocol.events import Collective, Phase, Rate, Ticks
from workbench.protocol.jobs import JobSpec
from workbench_agent.simulation.gpu import MEMORY_BYTES, MODEL, Load
from workbench_agent.simulation.hardware_tests import hardware_test
from workbench_agent.simulation.healthy_rates import HealthyRate, at_speed, healthy_rate
from workbench_agent.simulation.steps import MIB, STARTING, NotSimulated, SimHardware, SimStep
from workbench_agent.simulation.storage import storage

NVLINK_BYTES_S = 235e9


def training(spec: JobSpec, hardware: SimHardware, random: Random) -> Iterator[SimStep]:
    character = Random(spec.bench)  # the same on every node, in every run
    base = math.exp(character.uniform(math.log(120), math.log(2400)))
    load = Load(
        busy=character.uniform(0.93, 0.99),
        effort=character.uniform(0.78, 1.0),
        mem_bytes=character.randrange(9_000, 62_000) * MIB,
        pcie_bytes_s=character.uniform(2e8, 1.6e9),
        nvlink_bytes_s=18e9 if len(spec.devices) > 1 else 0.0,
        network_bytes_s=6e9 if len(spec.nodes) > 1 else 0.0,
    )
    healthy = healthy_rate(spec.work) or HealthyRate(base, "items/s")
    if not healthy.rate:
        raise NotSimulated("The simulated A100 has no units for this type.")
    load = msgspec.structs.replace(load, mem_bytes=min(healthy.mem_bytes or load.mem_bytes, MEMORY_BYTES))
    scale = spec.ngpu * 0.985 ** math.log2(max(1, spec.ngpu))
    windows = spec.work.windows
    window_s = windows.interval_s if windows.interval_steps is None else 0.1 * windows.interval_steps
    yield SimStep(Phase(message="building the model"), STARTING, 1.0)
    yield SimStep(Phase(message="warming up"), load, 1.0)
    yield SimStep(Phase(message="training"), load, window_s)
    for number in range(1, windows.observations + 1):
        speed = scale * hardware.speed * random.gauss(1, 0.006)
        for metric in healthy.metrics:
            yield SimStep(at_speed(metric, speed / spec.ngpu), load, 0.0)
        loss = round(1.5 + 5.4 * math.exp(-number / 25) + random.gauss(0, 0.03), 4)
        rate = Rate(
            rate=round(healthy.rate * speed, 2),
            unit=healthy.unit,
            loss=loss if healthy.has_loss else None,
            progress=number / windows.observations,
        )
        yield SimStep(rate, load, window_s if number < windows.observations else 0.0)


def ticks(spec: JobSpec, hardware: SimHardware, random: Random) -> Iterator[SimStep]:
    options = msgspec.convert(spec.work.options, TicksOptions)
    yield SimStep(Phase(message="building the model"), STARTING, 1.0)
    for number, streams in enumerate(options.batch_sizes, 1):
        # Launching kernels takes the same time at any B, until the kernels take longer than that.
        launch_s, compute_s = 1 / 90, streams * 7e-6
        tick_s = (launch_s**4 + compute_s**4) ** 0.25
        busy = min(1.0, 0.12 + 0.88 * compute_s / tick_s)
        peak_mib = min(40 + 14 * streams, MEMORY_BYTES // MIB - 900)
        load = Load(busy=busy, effort=0.7 * busy, mem_bytes=(900 + peak_mib) * MIB, pcie_bytes_s=2e7)
        yield SimStep(Phase(message=f"B = {streams}"), load, 1.5)
        ideal_s = options.ticks * tick_s / hardware.speed
        seconds = tuple(round(ideal_s * random.gauss(1, 0.006), 6) for _ in range(min(options.repeat, 100)))
        moved = streams * options.ticks
        point = Ticks(
            B=streams,
            mode="eager",
            ticks_per_s=options.ticks / min(seconds),
            device=MODEL,
            threads=options.threads or None,
            K=options.window,
            d_model=options.d_model,
            ticks=options.ticks,
            repeat=len(seconds),
            seconds_all=seconds,
            cpu_seconds_all=seconds,  # waiting for CUDA spins
            bytes_per_s=moved / min(seconds),
            bytes_per_s_median=moved / median(seconds),
            bytes_per_cpu_s=moved / min(seconds),
            peak_rss_mb=1650.0,
            cuda_peak_mb=float(peak_mib),
            loss=round(random.gauss(3.1, 0.05), 4),
            progress=number / len(options.batch_sizes),
        )
        yield SimStep(point, load, 0.0)


def collectives(spec: JobSpec, hardware: SimHardware, random: Random) -> Iterator[SimStep]:
    """Only a float32 allreduce is simulated, whatever else the entry lists."""
    options = msgspec.convert(spec.work.options, CollectivesOptions)
    sizes = [options.minbytes]
    while sizes[-1] * options.stepfactor <= options.maxbytes:
        sizes.append(sizes[-1] * options.stepfactor)
    ranks, nodes = max(2, spec.world_size), max(1, len(spec.nodes))
    factor = 2 * (ranks - 1) / ranks
    latency_us = 9 + 1.5 * min(ranks, 8) + 18 * math.log2(nodes)
    yield SimStep(Phase(message="joining the ranks"), STARTING, 1.0)
    yield SimStep(Phase(message="all_reduce"), STARTING, 0.0)
    for number, size in enumerate(sizes, 1):
        bus_bytes_s = hardware.link_share * min(NVLINK_BYTES_S, math.inf if nodes == 1 else hardware.link_bytes_s)
        time_us = round((latency_us + 1e6 * size * factor / bus_bytes_s) * random.gauss(1, 0.008), 2)
        algbw_gb_s = size / time_us / 1000
        traffic_bytes_s = 1e9 * algbw_gb_s * factor
        load = Load(
            busy=0.97,
            effort=0.12 + 0.2 * traffic_bytes_s / NVLINK_BYTES_S,
            mem_bytes=min(MEMORY_BYTES, 1400 * MIB + 2 * size),
            pcie_bytes_s=traffic_bytes_s / 8 if nodes > 1 else 1e7,
            nvlink_bytes_s=traffic_bytes_s if len(spec.devices) > 1 else 0.0,
            network_bytes_s=traffic_bytes_s if nodes > 1 else 0.0,
        )
        yield SimStep(None, load, 0.6)
        row = Collective(
            op="all_reduce",
            ranks=ranks,
            bytes=size,
            time_us=time_us,
            p99_us=round(time_us * random.uniform(1.03, 1.15), 2),
            algbw_gb_s=algbw_gb_s,
            busbw_gb_s=algbw_gb_s * factor,
            wrong=0,
            iters=options.iters,
            dtype="float32",
            in_place=True,
            backend="nccl",
            transport="simulated",
            nodes=spec.nodes,
            progress=number / len(sizes),
        )
        yield SimStep(row, load, 0.0)


SCRIPTS: dict[str | None, Callable[[JobSpec, SimHardware, Random], Iterator[SimStep]]] = {
    "ticks": ticks,
    "collectives": collectives,
    "storage": storage,
}


def script(spec: JobSpec, hardware: SimHardware, random: Random) -> Iterator[SimStep]:
    declared = options_of(spec.work.definition)
    default = training if declared and declared.gives_rate else hardware_test
    return SCRIPTS.get(spec.work.definition, default)(spec, hardware, random)
