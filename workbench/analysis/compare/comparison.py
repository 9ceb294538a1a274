"""Recordings against the first, as ratios with confidence intervals. Above 1, the new one is faster."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from workbench.analysis.compare.columns import RunColumn, column_names, columns
from workbench.analysis.compare.comparability import Comparability
from workbench.analysis.compare.compared_run import ComparedRun
from workbench.analysis.compare.differences import Difference, differences
from workbench.analysis.compare.measurement_ratios import MetricRatio, Regression, metric_ratios, regressions
from workbench.analysis.compare.prices import Price, ratios_for_the_money
from workbench.analysis.compare.ratios import Estimate, Ratio, estimate, ratio_fields
from workbench.analysis.compare.sweep_ratios import CollectiveRatio, SweepRatio, collective_ratios, ticks_ratios
from workbench.analysis.compare.titles import Title, titles
from workbench.analysis.results import BenchmarkResult, DeviceResult, Formula, Report, Result
from workbench.analysis.verdicts.soundness import broken_nodes, why_unseen, why_untested
from workbench.state.fold import State


class Comparison(Result, kw_only=True, frozen=True, tag_field="kind", tag="comparison"):
    """The second recording against the first. `further` has each later one against the first."""

    score_ratio: float | None
    score: Ratio
    worst_node_score: Ratio | None  # of two fleets of one size, since their medians hide one bad node
    score_benchmarks: tuple[str, ...]
    formula: Formula
    simulated: bool
    benchmarks: dict[str, Ratio]
    collectives: tuple[CollectiveRatio, ...]
    ticks: tuple[SweepRatio, ...]
    metrics: tuple[MetricRatio, ...]
    regressions: tuple[Regression, ...]
    differences: tuple[Difference, ...]
    mixed: bool  # of the Score's benchmarks, some are faster and some slower
    unchecked_settings: tuple[str, ...]  # benchmarks that have a ratio, though a recording lacks their settings
    base_name: str
    new_name: str
    broken_nodes: tuple[str, ...] = ()  # of the new run: those that fail for another reason than their speed
    untested: str | None = None  # the nodes of which a recording lacks a part, and why
    for_the_money: Mapping[str, Ratio] = {}  # by benchmark, of the rates per price
    titles: Mapping[str, Title] = {}
    recordings: tuple[RunColumn, ...] = ()
    further: tuple["Comparison", ...] = ()

    @property
    def pairs(self) -> tuple["Comparison", ...]:
        return self, *self.further

    def gated(self) -> dict[str, Ratio]:
        """What a gate looks at. Of a sweep that is its largest size, where the noise is least."""
        rows = (row for row in (*self.collectives, *self.ticks) if row.last or row.lapse)
        sweeps = {f"{row.bench} {row.sweep}{'' if row.last else ' (its end)'}": row for row in rows}
        ratios = {"the Score": self.score, "the worst node's Score": self.worst_node_score, **self.benchmarks, **sweeps}
        ratios |= {each.name: each for each in (*self.metrics, *self.regressions)}
        return {name: each for name, each in ratios.items() if each and (each.verdict != "incomparable" or each.lapse)}


def compare(base_state: State, new_state: State, formula: Formula = "plus-one") -> Comparison:
    return compare_runs([ComparedRun("base", base_state, formula), ComparedRun("new", new_state, formula)])


def compare_runs(runs: Sequence[ComparedRun], prices: Sequence[Price] | None = None) -> Comparison:
    """Every Score covers the same benchmarks, so that the recordings can be ranked by it."""
    base, *others = runs
    base_name, *names = column_names([run.path for run in runs])
    comparabilities = [Comparability(base.work, new.work) for new in others]
    ratios = [_benchmarks(base.report, new.report, each) for new, each in zip(others, comparabilities, strict=True)]
    scorable = [_scorable(base.report, each) for each in ratios]
    # A recording that shares nothing with the first gets no Score, and does not take the others' away.
    weights = {
        name: result.weight
        for name, result in base.report.benchmarks.items()
        if any(scorable) and all(name in own for own in scorable if own)
    }
    reweighed_base = base.reweighed(weights)
    pairs = []
    for new, name, comparability, benchmarks, own in zip(others, names, comparabilities, ratios, scorable, strict=True):
        scored = weights if own else {}
        score, worst = _scores([reweighed_base, new.reweighed(scored)], scored)
        shared = [bench for bench in base.report.benchmarks if bench in new.report.benchmarks]
        rated = [bench for bench, each in benchmarks.items() if each.ratio]
        pairs.append(
            Comparison(
                score_ratio=score.ratio,
                score=score,
                worst_node_score=worst,
                score_benchmarks=tuple(scored),
                formula=base.formula,
                simulated=any(run.report.simulated for run in runs),
                benchmarks=benchmarks,
                collectives=collective_ratios(base.report, new.report, comparability),
                ticks=ticks_ratios(base.report, new.report, comparability),
                metrics=metric_ratios(base.measurements, new.measurements, comparability.of_measurement),
                regressions=regressions(base.measurements, new.measurements, comparability.of_measurement),
                differences=tuple(differences(base.facts, new.facts, comparability, shared)),
                mixed={"faster", "slower"} <= {benchmarks[bench].verdict for bench in scored},
                unchecked_settings=tuple(bench for bench in rated if bench not in comparability.checked),
                base_name=base_name,
                new_name=name,
                broken_nodes=broken_nodes(new.report),
                untested=why_untested(new.report) or why_unseen(base.report),
            )
        )
    scores = [next((pair.score.base for pair in pairs if pair.score.base), None), *(pair.score.new for pair in pairs)]
    incomparable = {name for name in base.analyses for each in comparabilities if each.incomparable_reason(name)}
    recordings = tuple(columns(runs, scores, prices, incomparable))
    base_rates = recordings[0].rate_per_price
    first, *further = (
        replace(pair, for_the_money=ratios_for_the_money(pair.benchmarks, base_rates, column.rate_per_price))
        for pair, column in zip(pairs, recordings[1:], strict=True)
    )
    return replace(first, titles=titles(runs), recordings=recordings, further=tuple(further))


def _benchmarks(base: Report, new: Report, comparability: Comparability) -> dict[str, Ratio]:
    benchmarks = {}
    for name in base.benchmarks | new.benchmarks:
        was, now = base.benchmarks.get(name), new.benchmarks.get(name)
        ratio = _benchmark(was, now, comparability.incomparable_reason(name))
        if ratio.lapse or any(each and each.perf is not None for each in (was, now)):
            benchmarks[name] = ratio
    return benchmarks


def _scorable(base: Report, benchmarks: Mapping[str, Ratio]) -> set[str]:
    return {
        name
        for name, each in benchmarks.items()
        if each.verdict != "incomparable" and base.benchmarks[name].weight > 0 and base.benchmarks[name].score
    }


def score_estimate(result: BenchmarkResult) -> Estimate:
    """The score with a typical node's standard error. Differences between devices or nodes are not noise."""
    by_node: dict[str, list[DeviceResult]] = defaultdict(list)
    for device in result.devices:
        by_node[device.node].append(device)
    errors = [(_error(own), sum(device.observations for device in own)) for own in by_node.values()]
    # A table does not say how many observations it had.
    error, count = statistics.median_high(errors) if errors else (result.sem, 30)
    # milabench's standard error is of the trimmed values, which scatter less than the whole sample does.
    return estimate(result.score or 0, error and error * (1 + 4 / count), count)


def score_margin(report: Report, weights: Mapping[str, float]) -> float:
    margins = (weight * score_estimate(report.benchmarks[name]).margin for name, weight in weights.items())
    return math.hypot(*margins) / sum(weights.values())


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
        ratio = Ratio(**ratio_fields(score_estimate(base), score_estimate(new)))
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
    margins = [score_margin(report, weights) for report in reports]

    def ratio(was: float, now: float) -> Ratio:
        return Ratio(**ratio_fields(Estimate(was, margins[0]), Estimate(now, margins[1])))

    nodes = [sum(node.score is not None for node in report.nodes.values()) for report in reports]
    if nodes[0] == nodes[1] > 1 and before.worst_value and after.worst_value is not None:
        return ratio(before.value, after.value), ratio(before.worst_value, after.worst_value)
    return ratio(before.value, after.value), None
