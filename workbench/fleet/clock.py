"""Puts a node's timestamps on the workbench's clock."""

import math

from workbench.protocol.messages import Answer
from workbench.protocol.steady_clock import steady_time

_SLACK_S = 0.1
_AGEING_S = 0.0002  # with each exchange, since clocks drift apart


class MonotonicTimestamps:
    """Whole milliseconds that never go back, so that one source's order survives a sort by time."""

    def __init__(self) -> None:
        self.last = 0.0

    def next(self, moment: float | None = None) -> float:
        stamp = round(1000 * (steady_time() if moment is None else moment)) / 1000  # quicker than rounding to 3 digits
        if stamp > self.last:
            self.last = stamp
        return self.last


class Offset:
    """As NTP does: the exchange with the shortest round trip bounds the offset best."""

    def __init__(self) -> None:
        self._trip_s = math.inf
        self.seconds = 0.0  # add this to the node's time

    def measure(self, answer: Answer, received_at: float) -> None:
        trip_s = max(0.0, received_at - answer.asked_at - answer.held_s)
        offset_s = received_at - trip_s / 2 - answer.agent_time
        self._trip_s += _AGEING_S
        # An offset that the old one rules out means that a clock jumped, as one does when a virtual machine is paused.
        if trip_s <= self._trip_s or abs(offset_s - self.seconds) > (trip_s + self._trip_s) / 2 + _SLACK_S:
            self._trip_s, self.seconds = trip_s, offset_s
