"""The suite Score: a weighted geometric mean, in milabench's three versions."""

import math
import statistics
from collections.abc import Collection, Mapping
from typing import get_args

from workbench.analysis.benchmarks import NodeFigures
from workbench.analysis.results import Formula, Score

FORMULAS: tuple[Formula, ...] = get_args(Formula)


def term(formula: Formula, *, perf: float, score: float) -> float:
    """What a benchmark puts into the mean."""
    return {"plus-one": score + 1, "plain": score, "per-gpu": perf}[formula]


def geometric_mean(terms: Mapping[str, float], weights: Mapping[str, float]) -> float:
    """A weight with no term stays in the divisor, as if its term were 1."""
    present = [(terms[name], weight) for name, weight in weights.items() if name in terms]
    if any(value <= 0 for value, _ in present):
        return 0.0
    return math.exp(math.fsum(weight * math.log(value) for value, weight in present) / math.fsum(weights.values()))


def node_score(figures: Mapping[str, NodeFigures], weights: Mapping[str, float], formula: Formula) -> Score:
    """`weights` holds the enabled benchmarks whose weight is positive."""
    values = {
        each: geometric_mean({name: term(each, perf=f.perf, score=f.score) for name, f in figures.items()}, weights)
        for each in FORMULAS
    }
    measured = {name: term(formula, perf=f.perf, score=f.score) for name, f in figures.items() if f.score > 0}
    measured_weights = {name: weight for name, weight in weights.items() if name in measured}
    missing = tuple(name for name in weights if name not in figures or not figures[name].whole)
    return Score(
        value=values[formula],
        formula=formula,
        complete=not missing,
        weight_covered=math.fsum(weight for name, weight in weights.items() if name not in missing),
        weight_total=math.fsum(weights.values()),
        value_of_measured=geometric_mean(measured, measured_weights) if measured_weights else None,
        missing=missing,
        formulas=values,
        worst_node=None,
        worst_value=None,
    )


def fleet_score(
    nodes: Mapping[str, Score], weights: Mapping[str, float], formula: Formula, broken: Collection[str] = ()
) -> Score:
    """The median over nodes. A benchmark is covered if every node that is not `broken` has completed it."""
    scores = list(nodes.values()) or [node_score({}, weights, formula)]
    working = [score for node, score in nodes.items() if node not in broken]
    lacking = {name for score in working or scores for name in score.missing}
    measured = [score.value_of_measured for score in scores if score.value_of_measured is not None]
    worst = min(sorted(nodes), key=lambda node: nodes[node].value, default=None)
    return Score(
        value=statistics.median(score.value for score in scores),
        formula=formula,
        complete=not any(score.missing for score in scores),
        weight_covered=math.fsum(weight for name, weight in weights.items() if name not in lacking),
        weight_total=math.fsum(weights.values()),
        value_of_measured=statistics.median(measured) if measured else None,
        missing=tuple(name for name in weights if name in lacking),
        formulas={each: statistics.median(score.formulas[each] for score in scores) for each in FORMULAS},
        worst_node=worst,
        worst_value=None if worst is None else nodes[worst].value,
        broken_nodes=tuple(node for node, score in nodes.items() if working and node in broken and score.missing),
    )


def shares(terms: Mapping[str, float], weights: Mapping[str, float]) -> dict[str, float]:
    """Each benchmark's part of the Score's logarithm. A term below 1 would have a negative part, so then none has."""
    if any(value < 1 for name, value in terms.items() if name in weights):
        return {}
    parts = {name: weight * math.log(terms[name]) for name, weight in weights.items() if name in terms}
    total = math.fsum(parts.values())
    return {name: part / total for name, part in parts.items()} if total else {}
