"""A figure's last value against its earlier ones."""

import math
import statistics
from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from workbench.analysis.compare.ratios import Estimate, Ratio, ratio_fields
from workbench.analysis.stats.student_t import t_quantile
from workbench.analysis.trend.steps import LEAST_NOISE, fit_steps

_LEAST_FREEDOM = 3
_LEAST_FOR_LEVELS = 4
_CONFIDENCE = 0.99  # wider than a comparison's, since a gate that runs every night has many chances to be wrong


def last_against_earlier(estimates: Sequence[Estimate], *, higher_is_better: bool) -> Ratio:
    """Against their best level, so that a drop stays one however many runs share it. A ratio above 1 is better."""
    *earlier, last = estimates
    if not earlier:
        return Ratio(verdict="incomparable", new=last.value, reason="no earlier run did the same work")
    values = [each.value for each in earlier]
    if min(*values, last.value) <= 0:
        return _without_logarithms(values, last.value, higher_is_better=higher_is_better)
    sign = 1 if higher_is_better else -1
    speeds = [sign * math.log(value) for value in values]
    [fit] = fit_steps([speeds], peers=[True])
    usual, noise = max(statistics.median(speeds), *fit.levels), fit.noise or 0
    if 1 < len(speeds) < _LEAST_FOR_LEVELS:  # A drop among so few is not found as a step, and would pass for noise.
        usual = max(speeds)
        noise = min(noise, statistics.median_low(abs(second - first) for first, second in pairwise(speeds)))
    scatter = max(noise, LEAST_NOISE) * math.sqrt(1 + 1 / len(earlier))
    # A few runs say too little of their noise, so the scatter within the runs stands in, as in a comparison.
    margin = scatter * t_quantile((1 + _CONFIDENCE) / 2, max(fit.freedom, _LEAST_FREEDOM))
    if fit.freedom < _LEAST_FREEDOM:
        margin = max(margin, math.hypot(earlier[-1].margin, last.margin))
    fields = ratio_fields(Estimate(1.0, 0.0), Estimate(math.exp(sign * math.log(last.value) - usual), margin))
    return replace(Ratio(**fields), base=math.exp(sign * usual), new=last.value)


def _without_logarithms(earlier: Sequence[float], last: float, *, higher_is_better: bool) -> Ratio:
    """Such as a count of errors. One that was once 0 should be 0, and a speed that was once above 0 should stay so."""
    usual = statistics.median(earlier)
    best = max(earlier) if higher_is_better else min(earlier)
    if (last == 0 < best) if higher_is_better else (best == 0 < last):
        return Ratio(verdict="slower", ratio=0.0, low=0.0, high=0.0, base=best, new=last)
    if last in (usual, best):
        return Ratio(verdict="same", ratio=1.0, low=1.0, high=1.0, base=last, new=last)
    return Ratio(verdict="incomparable", base=usual, new=last, reason="a value of 0 or less has no ratio")
