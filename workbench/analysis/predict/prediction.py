"""Communication time of a setup that was not measured, from a recording's mimic results."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from workbench.analysis.predict.link_model import LinkModel, MimicSetup, fit
from workbench.analysis.results import Result
from workbench.analysis.rows import MimicRow
from workbench.protocol.errors import InputError

_WORTH_BUYING = 0.05
_CONFIDENCE = 0.9
_FOLDS = 10
# With few setups their errors say little, so the interval is never narrower than this, divided by √setups.
_LEAST_DOUBT = 0.4
_DOUBT_PER_DOUBLING = 0.1  # beyond the measured range


class Prediction(Result, kw_only=True, frozen=True, tag_field="kind", tag="prediction"):
    model: str
    dataset: str | None
    node_count: int
    link_gbit: float
    framework_us: float
    low_us: float
    high_us: float
    mimic_us: float
    bound: Literal["network", "compute"]
    enough_link_gbit: float | None  # past this, no faster link saves 5%; None where no floor was measured
    shape: str
    results_used: int
    simulated: bool
    extrapolated: bool
    warnings: tuple[str, ...]


def predict(
    rows: Sequence[MimicRow], *, model: str, dataset: str | None, nodes: int, link_gbit: float, simulated: bool = False
) -> Prediction:
    usable = [row for row in rows if (row.node_count or 0) >= 2 and row.framework_us and row.model_bytes]
    own = _choose(usable, model, dataset)
    # Backends and frameworks differ in everything that is fitted.
    usable = [row for row in usable if (row.framework, row.backend) == (own[0].framework, own[0].backend)]
    setups, times = [setup_of(row) for row in usable], [row.framework_us or 0.0 for row in usable]
    wanted = replace(setup_of(own[0]), nodes=nodes, link_gbit=link_gbit)
    mine = {setup for setup in setups if setup.workload == wanted.workload}
    speeds = {setup.link_gbit for setup in mine}
    if len(speeds) < 2 or len(set(setups)) < 2 + len({setup.workload for setup in setups}):
        raise InputError(
            f"The data is too thin: {model} has {len(mine)} setups at {len(speeds)} link speeds. "
            "Run `workbench run mimic` on two nodes or more, at three link speeds or more."
        )
    fitted = fit(setups, times)
    time_us, (wire_us, floor_us) = fitted.time_us(wanted), fitted.terms_us(wanted)
    floor_seen = any(wire < floor for wire, floor in map(fitted.terms_us, mine))
    warnings, doublings = _extrapolation_warnings(wanted, mine, floor_seen=floor_seen)
    doubt = _cv_log_error(setups, times) + _DOUBT_PER_DOUBLING * doublings
    # Below the fastest link measured, an unseen floor could be anywhere down to nothing.
    low_us = (time_us if floor_seen or link_gbit <= max(speeds) else wire_us) / math.exp(doubt)
    return Prediction(
        model=own[0].model,
        dataset=own[0].dataset,
        node_count=nodes,
        link_gbit=link_gbit,
        framework_us=time_us,
        low_us=low_us,
        high_us=time_us * math.exp(doubt),
        mimic_us=fit(setups, [row.scaled_mimic_us or row.mimic_us for row in usable]).time_us(wanted),
        bound="network" if wire_us > floor_us else "compute",
        enough_link_gbit=_saturation_gbit(fitted, wanted) if floor_seen else None,
        shape=fitted.shape,
        results_used=len(usable),
        simulated=simulated,
        extrapolated=bool(warnings),
        warnings=tuple(warnings),
    )


def setup_of(row: MimicRow) -> MimicSetup:
    workload = row.model, row.dataset, str(row.batch_size)
    return MimicSetup(workload, row.model_bytes or 0, row.node_count or 0, row.link_gbit or math.inf)


def _choose(rows: Sequence[MimicRow], model: str, dataset: str | None) -> list[MimicRow]:
    if not rows:
        raise InputError(
            "The recording has no mimic result from two nodes or more: make one with `workbench run mimic`."
        )
    own = [row for row in rows if row.model.lower() == model.lower()]
    if not own:
        raise InputError(f"The recording has no result for {model}: give --model one of {_listed(rows, 'model')}.")
    chosen = [row for row in own if dataset is None or (row.dataset or "").lower() == dataset.lower()]
    if len({row.dataset for row in chosen}) != 1:
        raise InputError(f"{model} was measured on {_listed(own, 'dataset')}: give --dataset one of those.")
    return chosen


def _listed(rows: Iterable[MimicRow], key: str) -> str:
    return ", ".join(sorted({str(getattr(row, key)) for row in rows}))


def _extrapolation_warnings(
    wanted: MimicSetup, measured: set[MimicSetup], *, floor_seen: bool
) -> tuple[list[str], float]:
    """How the question lies outside the data, and by how many doublings."""
    warnings, doublings = [], 0.0
    ranges = (
        ("nodes", wanted.nodes, [setup.nodes for setup in measured]),
        ("Gbit/s", wanted.link_gbit, [setup.link_gbit for setup in measured if math.isfinite(setup.link_gbit)]),
    )
    for unit, value, known in ranges:
        if not min(known) <= value <= max(known):
            span = f"{min(known):g}" + (f" to {max(known):g}" if len(set(known)) > 1 else "")
            warnings.append(f"This extrapolates: {value:g} {unit} is outside the measured {span}.")
            doublings += max(math.log2(min(known) / value), math.log2(value / max(known)))
    if wanted.nodes > 2 and all(setup.nodes == 2 for setup in measured):
        warnings.append("Two nodes cannot tell a ring from a tree: a ring is assumed, and a tree would be slower.")
        doublings += math.log(wanted.nodes / (wanted.nodes - 1)) / _DOUBT_PER_DOUBLING
    if not floor_seen and wanted.link_gbit > max(setup.link_gbit for setup in measured):
        warnings.append("Every measured link was the bottleneck, so where a faster one stops helping is not known.")
    return warnings, doublings


def _cv_log_error(setups: Sequence[MimicSetup], times: Sequence[float]) -> float:
    """Half the interval's width as a logarithm, from the errors on setups that a fit did not see."""
    distinct = list(dict.fromkeys(setups))
    errors = []
    for fold in range(min(_FOLDS, len(distinct))):
        held = set(distinct[fold::_FOLDS])
        seen = [(setup, time) for setup, time in zip(setups, times, strict=True) if setup not in held]
        partial = fit([setup for setup, _ in seen], [time for _, time in seen])
        speeds = {(setup.workload, setup.link_gbit) for setup, _ in seen}
        for setup, time in zip(setups, times, strict=True):
            # Without its fastest link a workload has no floor to speak of, and that error would say nothing.
            if setup in held and any(w == setup.workload and speed >= setup.link_gbit for w, speed in speeds):
                errors.append(abs(math.log(partial.time_us(setup) / time)))
    return max(float(np.quantile(errors or [0], _CONFIDENCE)), _LEAST_DOUBT / math.sqrt(len(distinct)))


def _saturation_gbit(fitted: LinkModel, setup: MimicSetup) -> float:
    low, high = 1e-6, 1e6
    best_us = fitted.time_us(replace(setup, link_gbit=math.inf))
    for _ in range(40):
        middle = statistics.geometric_mean((low, high))
        worth_more = best_us < (1 - _WORTH_BUYING) * fitted.time_us(replace(setup, link_gbit=middle))
        low, high = (middle, high) if worth_more else (low, middle)
    return high
