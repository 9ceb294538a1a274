"""Two recordings, as ratios with confidence intervals. Above 1, the new one is faster."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from workbench.analysis.cache import AnalysisCache
from workbench.analysis.compare.comparability import Comparability
from workbench.analysis.compare.measurement_ratios import MetricRatio, Regression, metric_ratios, regressions
from workbench.analysis.compare.ratios import Estimate, Ratio, estimate, ratio_fields
from workbench.analysis.compare.sweep_ratios import SweepRatio, collective_ratios, ticks_ratios
from workbench.analysis.inventory_diff import COMPARED
from workbench.analysis.measurements import measurements_of
from workbench.analysis.report import build_report
from workbench.analysis.results import BenchmarkResult, DeviceResult, Formula, Report, Result
from workbench.state.fold import State


class Difference(Result, kw_only=True, frozen=True):
    what: str
    base: Any
    new: Any


class Comparison(Result, kw_only=True, frozen=True, tag_field="kind", tag="comparison"):
    score_ratio: float | None
    score: Ratio
    worst_node_score: Ratio | None  # of two fleets of one size, since their medians hide one bad node
    score_benchmarks: tuple[str, ...]
    formula: Formula
    simulated: bool
    benchmarks: dict[str, Ratio]
    collectives: tuple[SweepRatio, ...]
    ticks: tuple[SweepRatio, ...]
    metrics: tuple[MetricRatio, ...]
    regressions: tuple[Regression, ...]
    differences: tuple[Difference, ...]

    def gated(self) -> dict[str, Ratio]:
        """What a gate looks at. Of a sweep that is its largest size, where the noise is least."""
        rows = (row for row in (*self.collectives, *self.ticks) if row.last or row.lapse)
        sweeps = {f"{row.bench} {row.sweep}{'' if row.last else ' (its end)'}": row for row in rows}
        ratios = {"the Score": self.score, "the worst node's Score": self.worst_node_score, **self.benchmarks, **sweeps}
        ratios |= {each.name: each for each in (*self.metrics, *self.regressions)}
        return {name: each for name, each in ratios.items() if each and (each.verdict != "incomparable" or each.lapse)}


def compare(base_state: State, new_state: State, formula: Formula = "plus-one") -> Comparison:
    runs = [(state, AnalysisCache().analyses(state, live=False)) for state in (base_state, new_state)]

    def reports(weights: Mapping[str, float] | None) -> list[Report]:
        return [build_report(state, formula=formula, weights=weights, analyses=analyses) for state, analyses in runs]

    base, new = reports(None)
    comparability = Comparability(base_state, new_state)
    benchmarks = {}
    for name in base.benchmarks | new.benchmarks:
        was, now = base.benchmarks.get(name), new.benchmarks.get(name)
        ratio = _benchmark(was, now, comparability.incomparable_reason(name))
        if ratio.lapse or any(each and each.perf is not None for each in (was, now)):
            benchmarks[name] = ratio
    weights = {
        name: base.benchmarks[name].weight
        for name, each in benchmarks.items()
        if each.verdict != "incomparable" and base.benchmarks[name].weight > 0 and base.benchmarks[name].score
    }
    score, worst = _scores(reports(weights), weights)
    before, after = (
        [each for analysis in analyses.values() for each in analysis.derived(measurements_of)] for _, analyses in runs
    )
    return Comparison(
        score_ratio=score.ratio,
        score=score,
        worst_node_score=worst,
        score_benchmarks=tuple(weights),
        formula=formula,
        simulated=base.simulated or new.simulated,
        benchmarks=benchmarks,
        collectives=collective_ratios(base, new, comparability),
        ticks=ticks_ratios(base, new, comparability),
        metrics=metric_ratios(before, after, comparability.of_measurement),
        regressions=regressions(before, after, comparability.of_measurement),
        differences=tuple(_differences(base, new, comparability)),
    )


def _score_estimate(result: BenchmarkResult) -> Estimate:
    """With the error of a typical node's score. What differs between devices or nodes is no noise."""
    by_node: dict[str, list[DeviceResult]] = defaultdict(list)
    for device in result.devices:
        by_node[device.node].append(device)
    errors = [(_error(own), sum(device.observations for device in own)) for own in by_node.values()]
    # A table does not say how many observations it had.
    error, count = statistics.median_high(errors) if errors else (result.sem, 30)
    # milabench's standard error is of the trimmed values, which scatter less than the whole sample does.
    return estimate(result.score or 0, error and error * (1 + 4 / count), count)


def _error(devices: list[DeviceResult]) -> float:
    kept = (each.observations - 2 * (each.observations >= 5) for each in devices)
    errors = (each.perf * (each.std or 0) / math.sqrt(count) for each, count in zip(devices, kept, strict=True))
    return math.hypot(*errors) / (sum(each.perf for each in devices) or 1)


def _benchmark(base: BenchmarkResult | None, new: BenchmarkResult | None, obstacle: str | None) -> Ratio:
    if base and new and base.score and new.score and base.unit != new.unit:
        obstacle = obstacle or f"its unit is {base.unit} against {new.unit}"
    reason = obstacle or f"the {'new' if base and base.score else 'base'} run has no result for it"
    ratio = Ratio(
        verdict="incomparable", base=base.score if base else None, new=new.score if new else None, reason=reason
    )
    if not base or not new or obstacle:
        return ratio
    if new.status == "cancelled" and base.status == "ok":
        return replace(ratio, reason="it was cut short in the new run", lapse="cut short")
    if base.score and (new.score or new.observations):
        ratio = Ratio(**ratio_fields(_score_estimate(base), _score_estimate(new)))
    if base.n and new.fail * base.n > base.fail * new.n:
        if not new.score:
            ratio = replace(ratio, ratio=0.0, low=0.0, high=0.0)
        reason = f"{new.fail} of its {new.n} jobs failed in the new run, against {base.fail} of {base.n}"
        return replace(ratio, verdict="slower", reason=reason, lapse="failed")
    return ratio


def _scores(reports: Sequence[Report], weights: Mapping[str, float]) -> tuple[Ratio, Ratio | None]:
    """The fleet's and the worst node's, over the benchmarks that both runs have, with the base run's weights."""
    before, after = (report.score for report in reports)
    if not before or not after or not before.value:
        return Ratio(verdict="incomparable", reason="the runs share no weighted benchmark"), None
    margins = [
        math.hypot(*(weight * _score_estimate(report.benchmarks[name]).margin for name, weight in weights.items()))
        / sum(weights.values())
        for report in reports
    ]

    def ratio(was: float, now: float) -> Ratio:
        return Ratio(**ratio_fields(Estimate(was, margins[0]), Estimate(now, margins[1])))

    nodes = [sum(node.score is not None for node in report.nodes.values()) for report in reports]
    if nodes[0] == nodes[1] > 1 and before.worst_value and after.worst_value is not None:
        return ratio(before.value, after.value), ratio(before.worst_value, after.worst_value)
    return ratio(before.value, after.value), None


def _differences(base: Report, new: Report, comparability: Comparability) -> Iterator[Difference]:
    def facts(report: Report) -> dict[str, Any]:
        found: dict[str, Any] = {"source": report.source, "simulated": report.simulated, "smoke": report.smoke}
        found |= {"status": report.status, "comparable": report.comparable, "nodes": len(report.nodes)}
        found["usable_gpus"] = sum(node.usable_gpus or 0 for node in report.nodes.values())
        for field in (*COMPARED, "cpu_model", "cpu_count", "cpu_slots", "os", "python", "env"):
            values = (getattr(node.inventory, field) for node in report.nodes.values())
            distinct = {" ".join(each) if isinstance(each, tuple) else str(each) for each in values if each}
            found[field] = ", ".join(sorted(distinct)) or None
        return found

    after = facts(new)
    yield from (Difference(what=key, base=was, new=after[key]) for key, was in facts(base).items() if was != after[key])
    for bench, changed in comparability.changed.items():
        if bench in base.benchmarks and bench in new.benchmarks:
            yield from (Difference(what=f"{bench}.{key}", base=was, new=now) for key, (was, now) in changed.items())
