"""Tells a count of corrected errors that keeps rising from one that rose once."""

from collections import deque
from itertools import pairwise

_READINGS = 5
_RISES = 2


class RisingCounts:
    def __init__(self) -> None:
        self._recent: dict[str, deque[int]] = {}

    def add(self, part: str, count: int | None) -> int | None:
        """How far it rose over its last readings, if it did so more than once."""
        if count is None:
            return None
        recent = self._recent.setdefault(part, deque(maxlen=_READINGS))
        recent.append(count)
        rises = [after - before for before, after in pairwise(recent) if after > before]
        return sum(rises) if len(rises) >= _RISES else None
