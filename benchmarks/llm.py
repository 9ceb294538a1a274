"""The `llm` suite's compiled mode beside its eager mode."""

import os
import shutil
import time
from collections.abc import Iterator
from typing import Any

import pytest

from benchmarks.figures import Figure
from benchmarks.llm_targets import EAGER, target_figures
from tests.harness import Bench

_PATIENCE_S = 1800


def _report(bench: Bench, *arguments: str) -> Any:
    # A new cache, so that compiling takes what it does on a new machine.
    env = {"TORCHINDUCTOR_CACHE_DIR": str(bench.folder / "inductor")}
    return bench.start("run", "llm", *arguments, "--json", "--no-record", env=env).finish(timeout=_PATIENCE_S).report


def llm(bench: Bench) -> Iterator[Figure]:
    if not shutil.which("nvidia-smi"):
        pytest.skip("its targets are for a GPU, and this machine has none")
    # Other benchmarks hide the hardware.
    bench.env = {"CUDA_VISIBLE_DEVICES": "0"} | dict(os.environ)
    started = time.monotonic()
    compiled = _report(bench)
    suite_s = time.monotonic() - started
    is_whole = all(result["status"] in ("ok", "skipped") for result in compiled["benchmarks"].values())
    yield from target_figures(compiled, _report(bench, *EAGER), suite_s if is_whole else None)


def llm_cpu(bench: Bench) -> Iterator[Figure]:
    """Decoding a model so small that launching its operations is nearly all the time."""
    compiled, eager = (
        {
            row["metric"]: row["value"]
            for row in _report(bench, "--select", "generate-1", "--set", f"generate-1.argv.--mode={mode}")["metrics"]
        }
        for mode in ("compiled", "eager")
    )
    between = "time_between_tokens_ms"
    yield Figure("Between tokens on a CPU, compiled against eager", "ms", [compiled[between]], [eager[between]])
    yield Figure("Compiling its two passes with g++", "s", [compiled["compile_s"]])
