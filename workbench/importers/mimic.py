"""Results of the original mimic experiment: JSON objects back to back, with error notices among them."""

import math
import re
from typing import Any

from workbench.importers.builder import EventBuilder
from workbench.importers.documents import Document, Unusable, label, number, positive
from workbench.protocol.events import Event, Mimic

_SPEED = r"[0-9]{1,9}(?:\.[0-9]+)?[kmg]bit"
_FOLDER = re.compile(
    rf"\d+-\d+-(?P<limit>{_SPEED})?-(?P<link>{_SPEED})-(?P<count>\d{{1,6}})(?P<machine>[^-]+)-(?P<model>[^-]+)-(?P<data>.+)"
)
_NOTICE = re.compile(r"(?m)^\s*Error when drawing (\S+)[ \t]*\n+\s*([^{\n]*)")
_MEASURED = ("actual_model_size", "reduced_params", "mimic_coll_ops_time", "horovod_coll_ops_time")
_DERIVED = {
    "missed_param_percent": "missed_fraction",
    "mimic_dur * (model_size/reduced_size)": "scaled_mimic_us",
    "horovod_overhead": "overhead",
}


def read(document: Document) -> list[Event] | None:
    if '"mimic_coll_ops_time"' not in document.text:
        return None
    builder, results = EventBuilder("mimic", "mimic"), 0
    for line, value in document.json_values():
        if value is None:
            builder.problem(f"The result at line {line} is not whole JSON, so it is left out.")
        for entry in value if isinstance(value, list) else [value]:
            if isinstance(entry, dict):
                try:
                    _add(builder, entry)
                    results += 1
                except Unusable as error:
                    builder.problem(f"The result at line {line} is left out: {error}.")
    for folder, complaint in _NOTICE.findall(document.unwrapped):
        builder.problem(f"The run {label(folder)} failed: {label(complaint.strip())}.")
    if not results:
        raise Unusable("it names mimic results, but none is whole; copy the raw file again")
    return builder.events()


def _add(builder: EventBuilder, entry: dict[str, Any]) -> None:
    folder = label(entry.get("folder"))
    setup = _FOLDER.fullmatch(folder.lower())
    if not setup:
        raise Unusable(f"its folder {folder!r} is not DATE-TIME-LIMIT-LINK-Nmachine-MODEL-DATASET")
    model_bytes, reduced_bytes, mimic_us, framework_us = (_measured(entry, key) for key in _MEASURED)
    scaled_us = mimic_us * (model_bytes / reduced_bytes)
    dataset = setup["data"].removesuffix("_deprecated")
    result = Mimic(
        model=setup["model"],
        dataset=dataset,
        node_count=int(setup["count"]),
        link_gbit=min(_gbit(setup["limit"] or setup["link"]), _gbit(setup["link"])),
        link_limited=bool(setup["limit"]),
        framework="horovod",
        model_bytes=round(model_bytes),
        reduced_bytes=reduced_bytes,
        missed_fraction=1 - reduced_bytes / model_bytes,
        mimic_us=mimic_us,
        scaled_mimic_us=scaled_us,
        framework_us=framework_us,
        overhead=framework_us / scaled_us - 1,
    )
    for key, field in _DERIVED.items():
        stated, ours = number(entry.get(key)), getattr(result, field)
        if key in entry and (stated is None or not math.isclose(stated, ours, rel_tol=1e-6, abs_tol=1e-9)):
            builder.problem(f"{folder}: {key} is {label(entry[key])}, but its inputs give {ours:.9g}, which is used.")
    bench = f"{result.model}-{dataset}"
    if dataset != setup["data"]:
        builder.note(bench, f"Its author marked the run {folder} as deprecated.")
    builder.job(bench, [setup["machine"]], [result])


def _measured(entry: dict[str, Any], key: str) -> float:
    if (value := positive(entry.get(key))) is None:
        raise Unusable(f"its {key} is not a number above 0")
    return value


def _gbit(speed: str) -> float:
    return float(speed[:-4]) / {"k": 1e6, "m": 1e3, "g": 1}[speed[-4]]
