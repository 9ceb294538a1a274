"""The one norm among peers: the middle of their fastest consistent group, so that a slow majority is still behind."""

import math
import statistics
from collections.abc import Iterable, Sequence

GROUP_WIDTH = 0.08
CLEAR_LEAD = 0.25


def fastest_group(logs: Sequence[float], width: float = GROUP_WIDTH) -> list[float]:
    """Those within `width` of the fastest sixth, so that a few lucky ones are no norm unless their lead is clear."""
    ranked = sorted(logs, reverse=True)
    anchor = math.ceil(len(ranked) / 6) - 1
    fewest = 1 if len(ranked) <= 16 else 2
    lead = max(CLEAR_LEAD, 2 * width)
    anchor = next((index for index in range(fewest - 1, anchor) if ranked[index] - ranked[index + 1] > lead), anchor)
    return [value for value in ranked if value >= ranked[anchor] - width]


def peer_norm(values: Iterable[float | None]) -> float | None:
    """The norm of readings where higher is better. It is one of them, and None unless two are above 0."""
    by_log = [(math.log(value), value) for value in values if value and value > 0]
    if len(by_log) < 2:
        return None
    return dict(by_log)[statistics.median_high(fastest_group([log for log, _ in by_log]))]
