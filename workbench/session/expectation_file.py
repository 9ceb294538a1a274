"""The file that `--expect` reads and `--write-expect` writes."""

import posixpath
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import msgspec
import yaml
from msgspec.structs import replace

from workbench.analysis.checks.site.expectation import (
    LIMITED_READINGS,
    NOTHING_EXPECTED,
    Expectation,
    Group,
    Hardware,
    NodeExpectation,
    RdmaPorts,
    Section,
    Waiver,
)
from workbench.analysis.results import Code, Severity
from workbench.catalog import options_of
from workbench.catalog.collectives import OPERATIONS
from workbench.fleet.hostlist import parse_hostlist
from workbench.protocol.errors import InputError
from workbench.protocol.events import Benchmark
from workbench.protocol.sockets import Address
from workbench.protocol.times import clock_time
from workbench.suite.errors import error_context, nearest, repr_short
from workbench.suite.reading import read_mapping

_SECTIONS: dict[str, type[Section]] = {
    "hardware": Hardware,
    "rdma_ports": RdmaPorts,
    "waivers": Waiver,
    "groups": Group,
}
_CODES, _LEVELS = get_args(Code), get_args(Severity)
_XID = re.compile(r"xid/([0-9]{1,6})")
_VERSION = re.compile(r"[0-9]+(\.[0-9]+)*")
_DAY = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_SWEEP_METRICS = {"ticks": ("ticks_per_s",), "mimic": ("mimic_us", "framework_us"), "collectives": ("busbw_gb_s",)}


def expectation_text(expected: Expectation, margin: float = 0.0) -> str:
    header = "# What each node must be built as, from known-good ones. For --expect.\n"
    if expected.has_figures:
        header = f"# What each node must be and reach: a known-good run's worst, less {margin:.0%}. For --expect.\n"
    return header + yaml.safe_dump(_without_empty(msgspec.to_builtins(expected)), sort_keys=False)


def _without_empty(fields: dict[str, Any]) -> dict[str, Any]:
    kept = {key: _without_empty(value) if isinstance(value, dict) else value for key, value in fields.items()}
    return {key: value for key, value in kept.items() if value != {}}


def read_expectation(path: Path) -> Expectation:
    fields = read_mapping(path)
    _check_keys(fields, Expectation, str(path))
    try:
        expected = msgspec.convert(_normalized(fields, str(path)), Expectation, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} cannot be used ({error}): correct that value.") from None
    if replace(expected, formula="plus-one", allow_not_comparable=False, allow_simulated=False) == NOTHING_EXPECTED:
        raise InputError(f"{path} expects nothing, so nothing could fail: add gpu_count, hardware, score or rates.")
    return expected


def _check_keys(fields: object, section: type[Section], place: str) -> None:
    """Names a misspelt or empty key. A value of the wrong type is left for msgspec to name."""
    if not isinstance(fields, dict):
        return
    known = section.__struct_fields__
    for key, value in fields.items():
        if key not in known:
            raise InputError(f"{place} has the key {key!r}, which nothing checks; {_hint(key, section)}.")
        if value is None:
            raise InputError(f"{place} gives {key} no value: fill it in, or remove it.")
        if key in _SECTIONS and isinstance(value, list):
            for number, item in enumerate(value, 1):
                _check_keys(item, _SECTIONS[key], f"{place}: {key.removesuffix('s')} {number}")
        elif key in _SECTIONS:
            _check_keys(value, _SECTIONS[key], f"{place}: {key}")
    if section is Waiver and not str(fields.get("reason", "")).strip():
        raise InputError(f"{place} has no reason: add one, which reports show beside the finding.")


def _hint(key: str, section: type[Section]) -> str:
    if section is not Hardware and key in Hardware.__struct_fields__:
        return "it belongs under hardware"
    if section is not Expectation and key in Expectation.__struct_fields__:
        return "it belongs at the top of the file"
    return nearest(key, section.__struct_fields__)


def _normalized(value: Any, place: str, key: str = "") -> Any:
    """Checks names and codes, and turns host lists, dates and versions into the values that an expectation holds."""
    if key in ("waivers", "groups") and isinstance(value, list):
        return [_normalized(item, f"{place}: {key[:-1]} {number}") for number, item in enumerate(value, 1)]
    if key in ("", "hardware") and isinstance(value, dict):
        return {name: _normalized(each, place, name) for name, each in value.items()}
    with error_context(place):
        return _READERS[key](value) if key in _READERS else value


def _nodes(value: object) -> list[str]:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    if text.count("[") != text.count("]"):
        raise InputError(f'{repr_short(text)} has an unpaired bracket: write a host list in quotes, like "gpu-[1-4]".')
    if not (names := [Address(node.host, node.port).label for node in parse_hostlist(text)]):
        raise InputError('nodes names no node: write a host list, like "gpu-[1-4]".')
    return names


def _code(value: object) -> str:
    code = str(value).strip()
    if found := _XID.fullmatch(code):
        return f"xid/{int(found[1])}"
    if code not in _CODES:
        raise InputError(f"there is no finding {code[:80]!r}; {nearest(code, _CODES)}.")
    return code


def _severities(value: object) -> object:
    if not isinstance(value, dict):
        return value
    for level in value.values():
        if level not in _LEVELS:
            raise InputError(f"there is no severity {repr_short(level)}; {nearest(str(level), _LEVELS)}.")
    return {_code(code): level for code, level in value.items()}


def _limits(value: object) -> object:
    for field in value if isinstance(value, dict) else ():
        if field not in LIMITED_READINGS:
            raise InputError(f"a GPU has no reading {field[:80]!r} to limit; {nearest(field, LIMITED_READINGS)}.")
    return value


def _driver(value: object) -> str:
    if not isinstance(value, str | int):  # YAML reads 570.10 as the number 570.1.
        raise InputError('the driver is a version: put it in quotes, such as "580.65".')
    if not _VERSION.fullmatch(str(value)):
        raise InputError(f'{repr_short(value)} is not the start of a version: write the driver as "580" or "580.65".')
    return str(value)


def _mounts(value: object) -> object:
    mounts = [value] if isinstance(value, str) else value
    if not isinstance(mounts, list):
        return value
    for mount in mounts:
        if not str(mount).startswith("/"):
            raise InputError(f"the mount {repr_short(mount)} is not a full path: start it with a slash.")
    return [posixpath.normpath(mount) for mount in mounts]


def _moment(value: object) -> float:
    text = str(value).strip()
    if not _DAY.match(text) or (moment := clock_time(text)) is None:
        raise InputError(f"{repr_short(value)} is not a date: write 2027-03-01, or 2027-03-01T10:20.")
    return moment


def _last_moment(value: object) -> float:
    """A day alone includes that day."""
    moment = _moment(value)
    return _moment(f"{value}T23:59:59") if _DAY.fullmatch(str(value).strip()) else moment


_READERS: dict[str, Callable[[object], object]] = {
    "nodes": _nodes,
    "code": _code,
    "severity": _severities,
    "limits": _limits,
    "driver": _driver,
    "mounts": _mounts,
    "before": _moment,
    "until": _last_moment,
    "reason": str,
}


def check_names(expected: Expectation, benchmarks: Sequence[Benchmark]) -> None:
    """A misspelt name would fail every node, and only after the whole run."""
    for keys in (expected, *expected.groups):
        _check_figures(keys, {entry.bench: entry.definition for entry in benchmarks})


def _check_figures(expected: NodeExpectation, definitions: Mapping[str, str | None]) -> None:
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
