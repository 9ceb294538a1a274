"""Two recordings' measurements: each metric over the fleet, and each node and device on its own."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from msgspec.structs import replace

from workbench.analysis.compare.ratios import Estimate, Ratio, estimate, ratio_fields
from workbench.analysis.measurements import Labels, Measurement
from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.pairs import slow_with_every_partner
from workbench.analysis.stats.outliers import HEALTHY_SCATTER
from workbench.protocol.labels import metric_key

_Quantity: TypeAlias = tuple[str, str, Labels]
_Reason: TypeAlias = Callable[[Measurement], str | None]
_Z = statistics.NormalDist().inv_cdf(0.975)


class MetricRatio(Ratio, kw_only=True, frozen=True):
    """Of the medians over all places. Above 1 is better, whichever way the metric runs."""

    bench: str
    metric: str
    labels: dict[str, str]
    unit: str | None
    higher_is_better: bool

    @property
    def quantity(self) -> str:
        return self.bench if self.metric == "rate" else f"{self.bench}/{metric_key(self.metric, self.labels)}"

    @property
    def name(self) -> str:
        return self.quantity


class Regression(MetricRatio, kw_only=True, frozen=True):
    """A place that is slower than it was in the base run or, if it was not in that, than the base's median place."""

    node: str
    gpu: int | None
    others: tuple[str, ...] = ()

    @property
    def place(self) -> str:
        return " and ".join((self.node, *self.others)) + ("" if self.gpu is None else f" GPU {self.gpu}")

    @property
    def name(self) -> str:
        return f"{self.place} in {self.quantity}"


def metric_ratios(base: Iterable[Measurement], new: Iterable[Measurement], why_not: _Reason) -> tuple[MetricRatio, ...]:
    """Rates, ticks and collectives have tables of their own."""
    before, after = (by_quantity(each for each in run if each.kind in ("metric", "mimic")) for run in (base, new))
    ratios = []
    for quantity in before | after:
        was, now = before.get(quantity, []), after.get(quantity, [])
        reason = _incomparable(was, now, why_not)
        if reason is None:
            fields = _ratio(typical(was), typical(now), higher_is_better=now[0].higher_is_better)
        else:
            values = {"base": typical(was).value if was else None, "new": typical(now).value if now else None}
            fields = {"verdict": "incomparable", "reason": reason, **values}
        ratios.append(MetricRatio(**_identity((was or now)[0]), **fields))
    return tuple(ratios)


def regressions(base: Iterable[Measurement], new: Iterable[Measurement], why_not: _Reason) -> tuple[Regression, ...]:
    """The worst first. A median hides one bad place, so each is judged, with intervals widened for their number."""
    before, after = by_quantity(base), by_quantity(new)
    pairs = [
        (was, now)
        for quantity, now in after.items()
        if (was := before.get(quantity, [])) and len(was) + len(now) > 2 and _incomparable(was, now, why_not) is None
        if any(each.headline for each in (*was, *now))
    ]
    places = sum(len(now) for _, now in pairs)
    widening = statistics.NormalDist().inv_cdf(1 - 0.025 / max(1, places)) / _Z
    found = [each for was, now in pairs for each in _regressions(was, now, widening)]
    return tuple(sorted(found, key=lambda each: (each.ratio or 0, natural_sort_key(each.node), each.gpu or 0)))


def _regressions(was: Sequence[Measurement], now: Sequence[Measurement], widening: float) -> Iterator[Regression]:
    earlier, usual = {(each.nodes, each.gpu): each for each in was}, typical(was)
    any_place = Estimate(usual.value, math.hypot(usual.margin, _Z * HEALTHY_SCATTER))
    slower = []
    for each in now:
        same_place = earlier.get((each.nodes, each.gpu))
        both = estimate_of(same_place) if same_place else any_place, estimate_of(each)
        widened = (Estimate(value, margin * widening) for value, margin in both)
        fields = _ratio(*widened, higher_is_better=each.higher_is_better)
        if fields["verdict"] == "slower":
            slower.append(Regression(**_identity(each), **fields, node=each.node, gpu=each.gpu, others=each.nodes[1:]))
    groups = [(each.node, *each.others) for each in slower if each.others]
    guilty = slow_with_every_partner(groups, [each.nodes for each in now])
    for node in guilty:
        best = max((each for each in slower if node in (each.node, *each.others)), key=lambda each: each.ratio or 0)
        yield replace(best, node=node, others=())
    yield from (each for each in slower if set(guilty).isdisjoint((each.node, *each.others)))


def by_quantity(measurements: Iterable[Measurement]) -> dict[_Quantity, list[Measurement]]:
    grouped: dict[_Quantity, list[Measurement]] = defaultdict(list)
    for each in measurements:
        if each.jobs[0].status == "ok":
            grouped[each.bench, each.metric, each.labels].append(each)
    return grouped


def _incomparable(was: Sequence[Measurement], now: Sequence[Measurement], why_not: _Reason) -> str | None:
    if not was or not now:
        return f"the {'new' if was else 'base'} run has no result for it"
    if (was[0].unit, was[0].higher_is_better) != (now[0].unit, now[0].higher_is_better):
        return f"its unit or direction differs: {was[0].unit} against {now[0].unit}"
    if any(each.value < 0 for each in (*was, *now)):
        return "a negative value has no ratio"
    return why_not(now[0])


def _identity(measurement: Measurement) -> dict[str, Any]:
    fields = {name: getattr(measurement, name) for name in ("bench", "metric", "unit", "higher_is_better")}
    return fields | {"labels": dict(measurement.labels)}


def estimate_of(measurement: Measurement) -> Estimate:
    return estimate(measurement.value, measurement.error, measurement.observations)


def typical(measurements: Sequence[Measurement]) -> Estimate:
    return Estimate(*map(statistics.median, zip(*map(estimate_of, measurements), strict=True)))


def _ratio(base: Estimate, new: Estimate, *, higher_is_better: bool) -> dict[str, Any]:
    values = {"base": base.value, "new": new.value}
    lower, upper = (base, new) if higher_is_better else (new, base)
    if lower.value:
        return ratio_fields(lower, upper) | values
    return values | (
        {"verdict": "faster"} if upper.value else {"verdict": "same", "ratio": 1.0, "low": 1.0, "high": 1.0}
    )
