"""Puts a node's timestamps on the workbench's clock."""

import time
from collections import deque

from workbench.protocol.messages import Answer

_SLACK_S = 0.1


class Stamps:
    """Whole milliseconds that never go back, so that one source's order survives a sort by time."""

    def __init__(self) -> None:
        self.last = 0.0

    def next(self, moment: float | None = None) -> float:
        self.last = max(self.last, round(time.time() if moment is None else moment, 3))
        return self.last


class Offset:
    """As NTP does: the exchange with the shortest round trip bounds the offset best."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, float]] = deque(maxlen=32)
        self.seconds = 0.0  # add this to the node's time

    def measure(self, answer: Answer, received_at: float) -> None:
        trip = max(0.0, received_at - answer.asked_at - answer.held_s)
        offset = received_at - trip / 2 - answer.agent_time
        # An offset that the old ones rule out means that a clock jumped, as it does when a laptop sleeps.
        if self._recent and abs(offset - self.seconds) > (trip + min(self._recent)[0]) / 2 + _SLACK_S:
            self._recent.clear()
        self._recent.append((trip, offset))
        self.seconds = min(self._recent)[1]
