"""What starting a job costs: the first of a run, which imports torch, and those after it."""

from collections.abc import Iterator

from benchmarks.figures import Figure
from tests.harness import Bench, Process

_ROUNDS = 5
_ENTRIES = {
    "a hardware test": {"definition": "gemm", "argv": {"--dtype": "fp32"}},
    "a training job": {"definition": "torchvision", "argv": {"--model": "resnet18", "--num-workers": 0}},
}


def job_start(bench: Bench) -> Iterator[Figure]:
    for what, entry in _ENTRIES.items():
        suite = bench.suite(first=entry, second=entry)
        runs = [bench.run("run", suite, "--smoke", "--json", "--no-record") for _ in range(_ROUNDS)]
        first, second = ([_start_s(run, name) for run in runs] for name in ("first", "second"))
        yield Figure(f"Starting {what} after another, against the run's first", "s", second, first, most=0.25)


def _start_s(run: Process, bench: str) -> float:
    """From when the agent takes the job until the workload's own code speaks."""
    [taken] = run.events("job", bench=bench, status="running")
    begun = next(phase for phase in run.events("phase", bench=bench) if phase["message"] != "loading PyTorch")
    return float(begun["time"] - taken["time"])
