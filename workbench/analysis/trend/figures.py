"""A recording reduced to what a trend needs of it, so that a year of them fits in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from workbench.analysis.compare.comparability import RecordedWork
from workbench.analysis.compare.compared_run import ComparedRun
from workbench.analysis.compare.comparison import score_estimate, score_margin
from workbench.analysis.compare.differences import Facts
from workbench.analysis.compare.measurement_ratios import by_quantity, estimate_of, typical
from workbench.analysis.compare.ratios import Estimate
from workbench.analysis.measurements import Labels, Measurement
from workbench.analysis.results import FAILURES, Result, RunStatus, Verdict
from workbench.analysis.verdicts.soundness import broken_nodes, why_untested
from workbench.protocol.labels import metric_key


@dataclass(frozen=True)
class TrendFigure:
    """What a series follows. A `worst` figure is that of the worst device, node or group, where the other is of all."""

    bench: str | None  # None for the Score
    metric: str
    labels: Labels = ()
    unit: str | None = None
    higher_is_better: bool = True
    scope: Literal["all", "worst"] = "all"

    def name_among(self, figures: Iterable["TrendFigure"]) -> str:
        """With only the labels that tell it from the others."""
        siblings = [each for each in figures if (each.bench, each.metric) == (self.bench, self.metric)]
        telling = dict(label for label in self.labels if any(label not in each.labels for each in siblings))
        name = self.bench or "Score"
        if self.metric != "score":
            name += f"/{metric_key(self.metric, telling)}"
        return f"{name} (worst)" if self.scope == "worst" else name


SCORE = TrendFigure(None, "score")


class Point(NamedTuple):
    estimate: Estimate
    place: str | None = None  # of a `worst` figure


class TrendRun(Result, kw_only=True, frozen=True):
    path: str
    started: float | None
    suite: str | None
    status: RunStatus
    simulated: bool
    verdict: Verdict | None
    failed: tuple[str, ...]  # benchmarks with a job that failed
    cut_short: tuple[str, ...]
    broken_nodes: tuple[str, ...]  # those that fail for another reason than their speed
    untested: str | None  # the nodes of which it lacks a part, and why


@dataclass(frozen=True)
class RunFigures:
    run: TrendRun
    points: dict[TrendFigure, Point]
    weights: dict[str, float]
    work: RecordedWork
    facts: Facts


def figures_of(run: ComparedRun) -> RunFigures:
    report = run.report
    results = report.benchmarks.items()
    weights = {name: result.weight for name, result in results if result.weight > 0}
    points = {}
    if report.score and report.score.complete and report.score.value_of_measured:
        points[SCORE] = Point(Estimate(report.score.value, score_margin(report, weights)))
    for name, result in results:
        # A failed job lowers a score, and would pass for a change of speed.
        if result.status == "ok" and result.score and not result.fail:
            points[TrendFigure(name, "score", unit=result.unit)] = Point(score_estimate(result))
    for same in by_quantity(each for each in run.measurements if each.headline).values():
        points.update(_points_of(same))
    summary = TrendRun(
        path=run.path,
        started=report.started,
        suite=report.suite,
        status=report.status,
        simulated=report.simulated,
        verdict=report.verdict,
        failed=tuple(name for name, result in results if result.status in FAILURES or result.fail),
        cut_short=tuple(name for name, result in results if result.status == "cancelled"),
        broken_nodes=broken_nodes(report),
        untested=why_untested(report),
    )
    return RunFigures(summary, points, weights, run.work, run.facts)


def _points_of(same: Sequence[Measurement]) -> Iterator[tuple[TrendFigure, Point]]:
    first = same[0]
    # A rate's series is that of its benchmark's score.
    metric = "score" if first.kind == "rate" else first.metric
    figure = TrendFigure(first.bench, metric, first.labels, first.unit, first.higher_is_better)
    if first.kind != "rate":
        yield figure, Point(typical(same))
    if len(same) > 1:
        worst = min(same, key=lambda each: each.value if first.higher_is_better else -each.value)
        place = " and ".join(worst.nodes) + ("" if worst.gpu is None else f" GPU {worst.gpu}")
        yield replace(figure, scope="worst"), Point(estimate_of(worst), place)
