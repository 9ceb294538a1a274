"""Usage: python -m benchmarks [NAME...]. Prints a Markdown table; run it on a machine that is otherwise idle."""

import gc
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks import (
    hardware,
    job_start,
    kubernetes,
    lightness,
    llm,
    monitoring,
    night,
    opening,
    overhead,
    recordings,
    scale,
    standing_agent,
    storage,
)
from tests.harness import Bench

_ALL = (
    *(overhead.training, overhead.allreduce, overhead.links, overhead.ticks, overhead.helper),
    *(hardware.gemm, hardware.copy, hardware.rails),
    *(job_start.job_start, storage.storage),
    *(lightness.idle, scale.fleet, scale.memory, recordings.size, recordings.seeking),
    *(opening.large_run, opening.long_watch, opening.quitting),
    *(standing_agent.agent, standing_agent.history, night.night),
    *(monitoring.monitor, monitoring.monitor_week),
    kubernetes.pods,
    *(llm.llm, llm.llm_cpu),
)


def main(names: list[str]) -> None:
    gc.set_threshold(50_000, 20, 50)  # as the command does
    known = {each.__name__: each for each in _ALL}
    if unknown := set(names) - set(known):
        sys.exit(f"There is no benchmark {', '.join(sorted(unknown))}: choose from {', '.join(known)}.")
    print("| What | Median (range) | Baseline | Ratio | Target | |\n|---|---|---|---|---|---|")
    for name in names or known:
        with tempfile.TemporaryDirectory() as folder, closing(Bench(Path(folder), Path(folder) / "cache")) as bench:
            try:
                for figure in known[name](bench):
                    print(figure.row(), flush=True)
            except (pytest.skip.Exception, FileNotFoundError) as lack:
                print(f"| {name} | not measured: {lack} | | | | |", flush=True)


main(sys.argv[1:])
