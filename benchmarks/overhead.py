"""Whether measuring disturbs what is measured, and whether the figures are true."""

import os
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from benchmarks.figures import Figure, interleaved
from benchmarks.terminal import cpu_s
from tests.harness import Bench, free_port, nodes, wait_for
from tests.namespaces import Lab
from workbench_agent.jobs.shaping import tbf

BARE = (sys.executable, Path(__file__).with_name("bare.py"))
_CORES = sorted(os.sched_getaffinity(0))
_HALF = max(1, len(_CORES) // 2)
_HALVES = [("taskset", "-c", ",".join(map(str, cores))) for cores in (_CORES[:_HALF], _CORES[-_HALF:])]
# Left to itself, glibc returns memory by a rule that depends on a process's past, and page faults swamp the rate.
_STEADY = {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "OMP_NUM_THREADS": "1",
}


def training(bench: Bench) -> Iterator[Figure]:
    """A machine's speed drifts by far more than 1% from one run to the next, so both sides share one core at once.

    What workbench's other processes take from that core slows both alike, so it is taken off our rate afterwards.
    """
    argv = {"--model": "resnet18", "--batch-size": 8, "--image-size": 64, "--fixed-batch": True}
    suite = bench.suite(
        x={"definition": "torchvision", "argv": argv, "voir": {"options": {"interval": 5, "skip": 2, "stop": 14}}}
    )
    core = ("taskset", "-c", _CORES[-1])

    def both() -> tuple[float, float, float]:
        bare = bench.spawn(*core, *BARE, "training", env=_STEADY)
        wait_for(lambda: bare.out)
        run = bench.start("run", suite, "--json", env=_STEADY, prefix=core)
        run.until("rate")
        ours = psutil.Process(run.popen.pid)
        others = [ours, *(each for each in ours.children(recursive=True) if each.children())]  # all but the worker
        spent_s, since = cpu_s(others), time.monotonic()
        run.until("rate", 14)
        share = (cpu_s(others) - spent_s) / (time.monotonic() - since)
        first, *rates = run.finish().events("rate")
        bare.close()
        steps = [moment for moment in map(float, bare.out) if first["time"] <= moment <= rates[-1]["time"]]
        our_rate = statistics.harmonic_mean(rate["rate"] for rate in rates)
        return our_rate * (1 - share), 8 * (len(steps) - 1) / (steps[-1] - steps[0]), 100 * share

    ours, bare, others_pct = zip(*(both() for _ in range(7)), strict=True)
    yield Figure("Training rate, against a bare loop", "items/s", ours, bare, least=0.99)
    yield Figure("What the workbench, the agent and the reaper use meanwhile", "% of a core", others_pct)


def _bare_allreduce_ms(bench: Bench, iters: int, places: Sequence[Sequence[str]], address: str, nic: str) -> float:
    env = {"MASTER_ADDR": address, "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": nic}
    ranks = [
        bench.spawn(*place, *BARE, "allreduce", iters, env=env | {"RANK": str(rank), "OMP_NUM_THREADS": str(_HALF)})
        for rank, place in enumerate(places)
    ]
    return max(float(rank.finish().stdout) for rank in ranks)


def allreduce(bench: Bench) -> Iterator[Figure]:
    suite = bench.suite(
        x={"definition": "collectives", "argv": {"--minbytes": "16M", "--maxbytes": "16M", "--iters": 100}}
    )
    ours, theirs = interleaved(
        16,
        lambda: bench.run("run", suite, "--json").report["collectives"][0]["time_us"] / 1e3,
        lambda: _bare_allreduce_ms(bench, 100, _HALVES, "127.0.0.1", "lo"),
    )
    yield Figure("Allreduce of 16 MiB, against a bare loop", "ms", ours, theirs, most=1.03)


def links(bench: Bench) -> Iterator[Figure]:
    lab, hosts = Lab(bench), ("host-1", "host-2")
    try:
        addresses = list(map(lab.host, hosts))
        places = [(*lab.inside(name), *pinned) for name, pinned in zip(hosts, _HALVES, strict=True)]
        agents = [
            bench.agent(name, "--allow-shaping", "eth0", listen=address, prefix=place)
            for name, address, place in zip(hosts, addresses, places, strict=True)
        ]
        run = ("run", Path(__file__).with_name("mimic_links.yaml"), "--nodes", nodes(*agents), "--json")

        def ours() -> float:
            report = lab.start(*run, "--select", "allreduce-1Gbit").finish().report
            return float(report["collectives"][0]["busbw_gb_s"] * 8)

        def bare() -> float:
            def tc(verb: str, *shape: str) -> None:
                for name in hosts:
                    bench.spawn(*lab.inside(name), "tc", "qdisc", verb, "dev", "eth0", "root", *shape).finish()

            tc("add", *tbf(10**9))
            time_ms = _bare_allreduce_ms(bench, 20, places, addresses[0], "eth0")
            tc("del")
            return 8 * 2**24 / time_ms / 1e6

        busbw_gbit, bare_gbit = interleaved(3, ours, bare)
        report = lab.start(*run, "--exclude", "allreduce-1Gbit").finish().report
    finally:
        bench.close()
        lab.close()
    yield Figure("Bus bandwidth at 16 MiB on a link of 1 Gbit/s", "Gbit/s", busbw_gbit, least=0.9, most=1.02)
    yield Figure("The same, against a bare loop on that link", "Gbit/s", busbw_gbit, bare_gbit)
    for row in report["mimic"]:
        link = f"{row['link_gbit']:g} Gbit/s" if row["link_gbit"] else "no limit"
        yield Figure(
            f"ResNet-50 under DDP at {link}, against its mimic",
            "ms",
            [row["framework_us"] / 1e3],
            [row["mimic_us"] / 1e3],
        )


def ticks(bench: Bench) -> Iterator[Figure]:
    suite = bench.suite(
        x={"definition": "ticks", "argv": {"--batch-sizes": 64, "--modes": "eager,compiled", "--ticks": 128}}
    )
    runs = [bench.run("run", suite, "--json").report["ticks"] for _ in range(3)]
    eager, compiled = (
        [point["ticks_per_s"] for run in runs for point in run if point["mode"] == mode]
        for mode in ("eager", "compiled")
    )
    yield Figure("Compiled ticks at B = 64, against eager", "ticks/s", compiled, eager, least=1.8)


def helper(bench: Bench) -> Iterator[Figure]:
    script = (
        "import itertools, time\nfrom workbench import measure\n"
        "def step_us(batches):\n    start = time.perf_counter()\n    for _ in batches: pass\n"
        "    return (time.perf_counter() - start) / 0.2\n"
        "batches = [([0] * 8, [0] * 8)] * 200_000\n"
        "for _ in range(5): print(step_us(measure(batches)) - step_us(batches))\nprint('{\"rate\": 1}')"
    )
    run = bench.run("run", bench.suite(x={"command": [sys.executable, "-c", script]}), "--json")
    yield Figure("`measure`, for each step", "µs", [float(log["message"]) for log in run.events("log")], most=5)
