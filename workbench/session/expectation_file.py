"""The file that `--expect` reads and `--write-expect` writes."""

from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
import yaml

from workbench.analysis.checks.site.expectation import Expectation
from workbench.catalog import options_of
from workbench.catalog.collectives import OPERATIONS
from workbench.protocol.errors import InputError
from workbench.protocol.events import Benchmark
from workbench.suite.errors import nearest
from workbench.suite.reading import read_mapping

_SWEEP_METRICS = {"ticks": ("ticks_per_s",), "mimic": ("mimic_us", "framework_us"), "collectives": ("busbw_gb_s",)}


def expectation_text(expected: Expectation, margin: float) -> str:
    header = f"# What each node must reach: a known-good run's worst node, less {margin:.0%}. Use it with --expect.\n"
    return header + yaml.safe_dump(msgspec.to_builtins(expected), sort_keys=False)


def read_expectation(path: Path) -> Expectation:
    fields = read_mapping(path)
    known = Expectation.__struct_fields__
    for key in fields:
        if key not in known:
            raise InputError(f"{path} has the key {key!r}, which nothing checks; {nearest(str(key), known)}.")
        if fields[key] is None:
            raise InputError(f"{path} gives {key} no value: fill it in, or remove it.")
    try:
        expected = msgspec.convert(fields, Expectation, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} cannot be used ({error}): correct that value.") from None
    if not (expected.gpu_count or expected.gpu_model or expected.has_figures):
        raise InputError(f"{path} expects nothing, so nothing could fail: add gpu_count, score, rates or metrics.")
    return expected


def check_names(expected: Expectation, benchmarks: Sequence[Benchmark]) -> None:
    """A misspelt name would fail every node, and only after the whole run."""
    definitions = {entry.bench: entry.definition for entry in benchmarks}
    for key in expected.rates:
        _require(key, definitions, key, "the suite has no such benchmark")
    for key in expected.busbw_gb_s:
        bench, operation = _split(key, definitions)
        if operation and definitions[bench] == "collectives":
            _require(operation, OPERATIONS, key, "there is no such operation")
    for key in expected.metrics:
        bench, rest = _split(key, definitions)
        if not rest:
            raise InputError(f"The expectation {key!r} names no metric: write BENCHMARK/METRIC.")
        if options := options_of(definitions[bench]):  # A command's metrics are known only once it has run.
            known = [*(spec.name for spec in options.metrics), *_SWEEP_METRICS.get(definitions[bench] or "", ())]
            _require(rest.partition("/")[0], known, key, f"{bench} has no such metric")


def _split(key: str, benchmarks: Collection[str]) -> tuple[str, str]:
    """A benchmark's own name may hold a slash."""
    bench = max((name for name in benchmarks if f"{key}/".startswith(f"{name}/")), key=len, default=key.split("/")[0])
    _require(bench, benchmarks, key, "the suite has no such benchmark")
    return bench, key[len(bench) + 1 :]


def _require(name: str, known: Collection[str], key: str, problem: str) -> None:
    if name not in known:
        hint = nearest(name, known) if known else "remove it"
        raise InputError(f"The expectation {key!r} could never be met, as {problem}; {hint}.")
