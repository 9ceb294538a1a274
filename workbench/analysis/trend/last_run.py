"""A figure's last value against its earlier ones."""

import math
import statistics
from collections.abc import Sequence

from msgspec.structs import replace

from workbench.analysis.compare.ratios import Estimate, Ratio, ratio_fields
from workbench.analysis.stats.student_t import t_quantile
from workbench.analysis.trend.steps import LEAST_NOISE, fit_steps

_LEAST_FREEDOM = 3
_CONFIDENCE = 0.99  # wider than a comparison's, since a gate that runs every night has many chances to be wrong


def last_against_earlier(estimates: Sequence[Estimate], *, higher_is_better: bool) -> Ratio:
    """Against their median, or their latest level if that is better. A ratio above 1 is better."""
    *earlier, last = estimates
    if not earlier:
        return Ratio(verdict="incomparable", new=last.value, reason="no earlier run did the same work")
    values = [each.value for each in earlier]
    if min(*values, last.value) <= 0:
        return _without_logarithms(values, last.value, higher_is_better=higher_is_better)
    sign = 1 if higher_is_better else -1
    speeds = [sign * math.log(value) for value in values]
    [fit] = fit_steps([speeds], peers=[True])
    usual = max(statistics.median(speeds), fit.levels[-1])
    scatter = max(fit.noise or 0, LEAST_NOISE) * math.sqrt(1 + 1 / len(earlier))
    # A few runs say too little of their noise, so the scatter within the runs stands in, as in a comparison.
    margin = scatter * t_quantile((1 + _CONFIDENCE) / 2, max(fit.freedom, _LEAST_FREEDOM))
    if fit.freedom < _LEAST_FREEDOM:
        margin = max(margin, math.hypot(earlier[-1].margin, last.margin))
    fields = ratio_fields(Estimate(1.0, 0.0), Estimate(math.exp(sign * math.log(last.value) - usual), margin))
    return replace(Ratio(**fields), base=math.exp(sign * usual), new=last.value)


def _without_logarithms(earlier: Sequence[float], last: float, *, higher_is_better: bool) -> Ratio:
    """Such as a count of errors."""
    usual = statistics.median(earlier)
    if last == usual:
        return Ratio(verdict="same", ratio=1.0, low=1.0, high=1.0, base=usual, new=last)
    has_collapsed = last == 0 < min(earlier) if higher_is_better else not any(earlier) and last > 0
    if has_collapsed:
        return Ratio(verdict="slower", ratio=0.0, low=0.0, high=0.0, base=usual, new=last)
    return Ratio(verdict="incomparable", base=usual, new=last, reason="a value of 0 or less has no ratio")
