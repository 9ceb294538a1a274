"""Quantiles of Student's t distribution. SciPy would add over 100 MB to the install for this one function."""

import math
from functools import lru_cache

_MOST_FREEDOM = 2000  # beyond it a quantile falls by under 0.3%


@lru_cache(maxsize=1024)
def t_quantile(probability: float, freedom: int) -> float:
    """For a probability of 0.5 or more. It inverts the exact distribution function by bisection."""
    freedom = min(freedom, _MOST_FREEDOM)
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        if _within(angle, freedom) < 2 * probability - 1:
            low = angle
        else:
            high = angle
    return math.sqrt(freedom) * math.tan((low + high) / 2)


def _within(angle: float, freedom: int) -> float:
    """P(|T| < t), where tan(angle) = t / sqrt(freedom). For whole degrees of freedom it is a finite series."""
    sine, cosine, odd = math.sin(angle), math.cos(angle), freedom % 2
    total, term = 0.0, cosine if odd else 1.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    return (angle + sine * total) * 2 / math.pi if odd else sine * total
