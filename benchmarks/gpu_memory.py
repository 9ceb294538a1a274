"""The estimate of GPU memory against the peaks that milabench recorded on real H100s and H200s.

python -m benchmarks.gpu_memory SUITE SCALING_FOLDER
"""

import importlib
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import yaml

from workbench.catalog import WORKLOADS
from workbench.catalog.base import BatchedOptions
from workbench.suite.loading import load_suite
from workbench.suite.model import Entry
from workbench.suite.planning import plan
from workbench.suite.settings import is_foreign
from workbench_agent.worker.memory.check import gpu_bytes
from workbench_agent.worker.memory.estimate import JobDevice, MemoryEstimate

# The files do not say how many GPUs ran an entry. Its rate over the single-GPU entry's does.
NODE_GPUS = {"H100": 4, "H200": 8}


class Point(NamedTuple):
    bench: str
    gpu: str
    batch: int
    measured_bytes: int
    estimate: MemoryEstimate
    ranks: int

    @property
    def error(self) -> float:
        return gpu_bytes(self.estimate, self.ranks) / self.measured_bytes - 1


def points(entry: Entry, scaling: Path) -> Iterator[Point]:
    """One for each GPU and batch size. A peak is the largest of its repeats, since a sample may miss it."""
    planned = plan(entry.name, entry.config, on_cpu=False, smoke=False)
    workload = WORKLOADS[str(entry.definition)]
    options = msgspec.convert(planned.work.options, workload.options)
    for gpu, node_gpus in NODE_GPUS.items():
        peaks: dict[int, int] = {}
        for seen in yaml.safe_load((scaling / f"{gpu}.yaml").read_text()).get(entry.name, {}).get("observations", ()):
            peak_bytes = int(seen["memory"].removesuffix(" MiB")) * 2**20
            peaks[seen["batch_size"]] = max(peak_bytes, peaks.get(seen["batch_size"], 0))
        peaks.pop(1, None)  # these runs were so short that several missed their peak altogether
        if not peaks or not isinstance(options, BatchedOptions):
            continue
        target = JobDevice(on_gpu=True, ranks=node_gpus if planned.method == "njobs" else 1)
        estimate = importlib.import_module(f"workbench_agent.workloads.{workload.module}").estimate
        for batch, peak_bytes in sorted(peaks.items()):
            yield Point(entry.name, gpu, batch, peak_bytes, estimate(options.with_batch(batch), target), target.ranks)


def main(suite: str, scaling: str) -> None:
    errors = []
    for entry in load_suite(suite).entries:
        own = [] if is_foreign(entry.config) else [point.error for point in points(entry, Path(scaling))]
        if own:
            errors += own
            print(f"{entry.name:26} {len(own):3} points  {min(own):+5.0%} to {max(own):+5.0%}", flush=True)
    print(f"{len(errors)} points, with a median absolute error of {statistics.median(map(abs, errors)):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
