"""The `llm` suite's targets on one GPU. The GPU visit reads this too, so it needs only the standard library."""

import statistics
from collections.abc import Iterator, Mapping
from typing import Any

from benchmarks.figures import Figure

EAGER = ("--select", "train-gpu,generate-1,generate-64", "--set", "*.argv.--mode=eager")
_MOST_OF_READING_TIME = {"generate-1": 1.6, "generate-64": 2}


def target_figures(
    compiled: Mapping[str, Any], eager: Mapping[str, Any] | None, suite_s: float | None
) -> Iterator[Figure]:
    """From the reports of both modes. A benchmark that gave no figure has no row."""
    for mode, report in (("compiled", compiled), ("eager", eager)):
        is_judged = mode == "compiled"
        for bench, most in _MOST_OF_READING_TIME.items():
            between_ms = _median(report, bench, "time_between_tokens_ms", mode)
            share = _median(report, bench, "bandwidth_share", mode)
            if between_ms and share:
                what = f"`{bench}`, {mode}: between tokens, against the time to read the weights and the cache"
                yield Figure(what, "ms", [between_ms], [between_ms * share / 100], most=most if is_judged else None)
        if mfu := _median(report, "train-gpu", "mfu", mode):
            yield Figure(f"`train-gpu`, {mode}: MFU", "%", [mfu], least=45 if is_judged else None)
    if suite_s is not None:
        yield Figure("The whole `llm` suite, compiling included", "s", [suite_s], most=300)


def _median(report: Mapping[str, Any] | None, bench: str, metric: str, mode: str) -> float | None:
    rows = report["metrics"] if report else ()
    values = [
        row["value"]
        for row in rows
        if (row["bench"], row["metric"], row["labels"].get("mode")) == (bench, metric, mode)
    ]
    return statistics.median(values) if values else None
