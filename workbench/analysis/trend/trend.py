"""Each figure of a series of recordings, and the runs at which one changed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from workbench.analysis.compare.comparability import Comparability
from workbench.analysis.compare.differences import Difference, differences
from workbench.analysis.compare.ratios import Ratio
from workbench.analysis.results import Formula, Result
from workbench.analysis.trend.figures import SCORE, RunFigures, TrendFigure, TrendRun
from workbench.analysis.trend.last_run import last_against_earlier
from workbench.analysis.trend.steps import Fit, fit_steps

_OWN_CHANGE = 0.03  # how much further than the whole the worst place must move, for that to be a change of its own


class Change(Result, kw_only=True, frozen=True):
    """`at` counts recordings from 0. `before` and `after` are levels, and a ratio above 1 is better."""

    bench: str | None  # None for the Score
    name: str
    at: int
    ratio: float
    before: float
    after: float
    lasting: bool  # false while only one run shows it
    place: str | None
    differences: tuple[Difference, ...]  # from the figure's run before


class TrendSeries(Result, kw_only=True, frozen=True):
    """`values` and `levels` have an entry for each recording. `noise` is a fraction."""

    name: str
    bench: str | None
    metric: str
    labels: dict[str, str]
    scope: Literal["all", "worst"]
    unit: str | None
    higher_is_better: bool
    values: tuple[float | None, ...]
    levels: tuple[float | None, ...]
    noise: float | None
    one_offs: tuple[int, ...]
    last: Ratio | None  # the last recording against those before it
    last_place: str | None


class Trend(Result, kw_only=True, frozen=True, tag_field="kind", tag="trend"):
    simulated: bool
    formula: Formula
    recordings: tuple[TrendRun, ...]
    changes: tuple[Change, ...]
    series: tuple[TrendSeries, ...]
    notes: tuple[str, ...]
    problems: tuple[str, ...]  # files that could not be read


@dataclass
class _Group:
    """The runs that did the same work for one figure."""

    figure: TrendFigure
    runs: list[int] = field(default_factory=list)
    name: str = ""


class _Runs:
    def __init__(self, runs: Sequence[RunFigures]) -> None:
        self.all = runs
        self._comparabilities: dict[tuple[int, int], Comparability] = {}

    def comparability(self, earlier: int, later: int) -> Comparability:
        if (earlier, later) not in self._comparabilities:
            self._comparabilities[earlier, later] = Comparability(self.all[earlier].work, self.all[later].work)
        return self._comparabilities[earlier, later]

    def incomparable_reason(self, figure: TrendFigure, earlier: int, later: int) -> str | None:
        comparability = self.comparability(earlier, later)
        if figure.bench is not None:
            return comparability.of_metric(figure.bench, figure.metric)
        if self.all[earlier].weights != self.all[later].weights:
            return "the weights differ"
        return next(filter(None, map(comparability.incomparable_reason, self.all[later].weights)), None)

    def values(self, group: _Group) -> list[float]:
        return [self.all[index].points[group.figure].estimate.value for index in group.runs]


def trend_of(figures: Sequence[RunFigures], formula: Formula, problems: Sequence[str] = ()) -> Trend:
    """In time order, or as given if a recording has no times."""
    if all(each.run.started is not None for each in figures):
        figures = sorted(figures, key=lambda each: each.run.started or 0)
    runs = _Runs(figures)
    groups, notes = _grouped(runs)
    logarithms = [[math.log(value) for value in own] if min(own) > 0 else [] for own in map(runs.values, groups)]
    is_peer = [group.figure != SCORE and group.figure.scope == "all" for group in groups]
    fits = fit_steps(logarithms, peers=is_peer)
    changes = [
        (group.figure, each) for group, fit in zip(groups, fits, strict=True) for each in _changes(runs, group, fit)
    ]
    return Trend(
        simulated=any(each.run.simulated for each in figures),
        formula=formula,
        recordings=tuple(each.run for each in figures),
        changes=tuple(sorted(_without_consequences(changes), key=lambda change: (change.at, change.ratio))),
        series=tuple(_series(runs, group, fit) for group, fit in zip(groups, fits, strict=True)),
        notes=tuple(notes),
        problems=tuple(problems),
    )


def _grouped(runs: _Runs) -> tuple[list[_Group], list[str]]:
    by_figure: dict[TrendFigure, list[_Group]] = {}
    notes: dict[str, None] = {}
    for index, run in enumerate(runs.all):
        for figure in run.points:
            groups = by_figure.setdefault(figure, [])
            reasons = [runs.incomparable_reason(figure, group.runs[-1], index) for group in groups]
            if None in reasons:
                groups[reasons.index(None)].runs.append(index)
                continue
            if reasons:
                notes[f"{figure.bench or 'The Score'} starts a new series at run {index}: {reasons[-1]}."] = None
            groups.append(_Group(figure, [index]))
    every = [group for groups in by_figure.values() for group in groups]
    names = {figure: figure.name_among(by_figure) for figure in by_figure}
    latest: dict[str, int] = {}
    for group in every:
        latest[names[group.figure]] = max(latest.get(names[group.figure], 0), group.runs[-1])
    for group in every:
        name, end = names[group.figure], group.runs[-1]
        group.name = name if end == latest[name] else f"{name} (to run {end})"
    order = list(dict.fromkeys([None, *(figure.bench for figure in by_figure)]))
    return sorted(every, key=lambda group: order.index(group.figure.bench)), list(notes)


def _changes(runs: _Runs, group: _Group, fit: Fit) -> Iterator[Change]:
    figure = group.figure
    for number, step in enumerate(fit.steps):
        # A run that is left out as a one-off says nothing of which side of the change it was on.
        previous = next(group.runs[index] for index in reversed(range(step)) if index not in fit.one_offs)
        at = group.runs[step]
        before, after = map(math.exp, fit.levels[number : number + 2])
        benchmarks = [figure.bench] if figure.bench else runs.all[at].weights
        facts = runs.all[previous].facts, runs.all[at].facts
        yield Change(
            bench=figure.bench,
            name=group.name,
            at=at,
            ratio=after / before if figure.higher_is_better else before / after,
            before=before,
            after=after,
            lasting=step < len(group.runs) - 1,
            place=runs.all[at].points[figure].place,
            differences=tuple(differences(*facts, runs.comparability(previous, at), benchmarks)),
        )


def _without_consequences(changes: Sequence[tuple[TrendFigure, Change]]) -> Iterator[Change]:
    """The Score and the worst place move with the benchmarks, and that is not said twice."""
    for figure, change in changes:
        near = [(other, each) for other, each in changes if abs(each.at - change.at) <= 1 and other != figure]
        if figure == SCORE:
            follows = any(other.metric == "score" and other.scope == "all" for other, _ in near)
        else:
            whole = replace(figure, scope="all")
            follows = any(
                other == whole and abs(math.log(each.ratio / change.ratio)) < _OWN_CHANGE for other, each in near
            )
        if not follows:
            yield change


def _series(runs: _Runs, group: _Group, fit: Fit) -> TrendSeries:
    figure, count = group.figure, len(runs.all)
    points = [runs.all[index].points[figure] for index in group.runs]
    values = dict(zip(group.runs, runs.values(group), strict=True))
    levels = {
        index: math.exp(fit.levels[sum(step <= position for step in fit.steps)])
        for position, index in enumerate(group.runs)
        if fit.levels
    }
    last = None
    if count - 1 in values:
        last = last_against_earlier([point.estimate for point in points], higher_is_better=figure.higher_is_better)
    return TrendSeries(
        name=group.name,
        bench=figure.bench,
        metric=figure.metric,
        labels=dict(figure.labels),
        scope=figure.scope,
        unit=figure.unit,
        higher_is_better=figure.higher_is_better,
        values=tuple(values.get(index) for index in range(count)),
        levels=tuple(levels.get(index) for index in range(count)),
        noise=fit.noise,
        one_offs=tuple(group.runs[position] for position in fit.one_offs),
        last=last,
        last_place=points[-1].place if last else None,
    )
