"""Whether the hardware tests read what a bare loop does, and what a link of known speed carries."""

import os
from collections.abc import Iterator

from benchmarks.figures import Figure, interleaved
from benchmarks.overhead import BARE
from tests.harness import Bench, nodes
from tests.namespaces import Lab

_ROUNDS, _SECONDS = 9, 2
_ONE_CORE = ("taskset", "-c", str(max(os.sched_getaffinity(0))))
_ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def _against_bare(
    bench: Bench, definition: str, argv: dict[str, object], scale: float
) -> tuple[list[float], list[float]]:
    suite = bench.suite(x={"definition": definition, "argv": argv | {"--seconds": _SECONDS}})

    def ours() -> float:
        rows = bench.run("run", suite, "--json", env=_ONE_THREAD, prefix=_ONE_CORE).report["metrics"]
        [value] = (row["value"] for row in rows if row["higher_is_better"])
        return scale * float(value)

    def bare() -> float:
        return float(bench.spawn(*_ONE_CORE, *BARE, definition, _SECONDS, env=_ONE_THREAD).finish().stdout)

    return interleaved(_ROUNDS, ours, bare)


def gemm(bench: Bench) -> Iterator[Figure]:
    ours, bare = _against_bare(bench, "gemm", {"--dtype": "fp32", "--size": 512}, 1000)
    yield Figure("`gemm` in fp32 at 512³, against a bare loop", "GFLOP/s", ours, bare, least=0.97)


def copy(bench: Bench) -> Iterator[Figure]:
    ours, bare = _against_bare(bench, "memory", {"--size": "64M"}, 1)
    yield Figure("`memory` at 64 MiB, against a bare loop", "GB/s", ours, bare, least=0.97)


def rails(bench: Bench) -> Iterator[Figure]:
    lab = Lab(bench)
    try:
        agents = [lab.agent(name, "--allow-shaping", "eth0") for name in ("host-1", "host-2")]
        suite = bench.suite(x={"definition": "rails", "link_limit": "1Gbit", "argv": {"--seconds": _SECONDS}})
        reports = [lab.start("run", suite, "--nodes", nodes(*agents), "--json").finish().report for _ in range(3)]
    finally:
        bench.close()
        lab.close()
    gbit = [8 * report["metrics"][0]["value"] for report in reports]
    yield Figure("`rails` on a link of 1 Gbit/s", "Gbit/s", gbit, least=0.9, most=1.02)
