"""A job's observations over time, in constant space."""

import struct

import msgspec

from workbench.state.history import Series

POINT = struct.Struct("<dd")
_MOST_POINTS = 64


class Trace(msgspec.Struct, array_like=True, gc=False):
    """Up to 64 points that cover the whole job. When they run out, neighbours are averaged in pairs."""

    points: bytearray = msgspec.field(default_factory=bytearray)
    stride: int = 1  # observations in each point
    pending: int = 0
    pending_time: float = 0.0
    pending_sum: float = 0.0

    def add(self, time: float, value: float) -> None:
        if not self.pending:
            self.pending_time = time
        self.pending += 1
        self.pending_sum += value
        if self.pending < self.stride:
            return
        self.points += POINT.pack(self.pending_time, self.pending_sum / self.pending)
        self.pending, self.pending_time, self.pending_sum = 0, 0.0, 0.0
        if len(self.points) == _MOST_POINTS * POINT.size:
            self._halve()

    def extend(self, points: bytes) -> None:
        """Adds observations that are packed as `points` are."""
        if self.stride == 1 and len(self.points) + len(points) < _MOST_POINTS * POINT.size:
            self.points += points
            return
        for time, value in POINT.iter_unpack(points):
            self.add(time, value)

    def series(self) -> Series:
        """Each point has the time of its first observation."""
        points = list(POINT.iter_unpack(self.points))
        return Series(tuple(time for time, _ in points), tuple(value for _, value in points))

    def _halve(self) -> None:
        points = list(POINT.iter_unpack(self.points))
        pairs = zip(points[::2], points[1::2], strict=True)
        self.points = bytearray().join(POINT.pack(time, (first + second) / 2) for (time, first), (_, second) in pairs)
        self.stride *= 2
