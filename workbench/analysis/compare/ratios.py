"""The ratio of two uncertain figures, with its 95% interval."""

import math
import statistics
from typing import Any, Literal, NamedTuple

from workbench.analysis.results import Result
from workbench.analysis.stats.student_t import t_quantile

Verdict = Literal["slower", "faster", "same", "incomparable"]
# Observations within a run share whatever differs between runs, so their scatter alone understates the error.
_RUN_TO_RUN = 0.005
_UNKNOWN_SPREAD = 0.05
_Z = statistics.NormalDist().inv_cdf(0.975)


class Ratio(Result, kw_only=True, frozen=True):
    """`lapse` says that work which the base run completed has `failed` in the new one, or was `cut short` there."""

    verdict: Verdict
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    base: float | None = None
    new: float | None = None
    reason: str | None = None
    lapse: Literal["failed", "cut short"] | None = None


class Estimate(NamedTuple):
    value: float
    margin: float  # half the 95% interval, as a fraction


def estimate(value: float, error: float | None, count: int) -> Estimate:
    """`error` is the standard error of `count` observations, as a fraction."""
    if error is None or count < 2:
        return Estimate(value, _Z * _UNKNOWN_SPREAD)
    freedom = count - 1
    t = t_quantile(0.975, freedom)
    return Estimate(value, math.hypot(t * error * math.sqrt(count / freedom), _Z * _RUN_TO_RUN))


def verdict_of(low: float, high: float) -> Verdict:
    """By the interval of a ratio."""
    return "slower" if high < 1 else "faster" if low > 1 else "same"


def ratio_fields(base: Estimate, new: Estimate) -> dict[str, Any]:
    ratio, spread = new.value / base.value, math.exp(min(20, math.hypot(base.margin, new.margin)))
    return {
        "verdict": verdict_of(ratio / spread, ratio * spread),
        "ratio": ratio,
        "low": ratio / spread,
        "high": ratio * spread,
        "base": base.value,
        "new": new.value,
    }
