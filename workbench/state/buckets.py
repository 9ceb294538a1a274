"""Readings averaged over buckets of time, in bounded space.

Bucket edges are multiples of a power of two in Unix time, so the buckets of different GPUs and hosts line up whatever
order their events come in. Readings are rounded before they are summed, so any grouping of samples gives the same sums.
"""

import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

# A short series has few buckets. They widen until they are just fine enough to show a lag of a minute, and widen again
# only after twelve hours.
_FEW_BUCKETS, _FINE_S, _MANY_BUCKETS = 128, 32, 1400


class Field(NamedTuple):
    """It is stored as a count of `step`s plus one, and 0 stands for not known. `code` is that of `struct`."""

    name: str
    step: float = 1.0
    code: Literal["B", "H"] = "B"

    @property
    def limit(self) -> float:
        """A reading from here on cannot be stored, and is a driver's error code."""
        return self.step * (254 if self.code == "B" else 65534)


class Buckets(msgspec.Struct, array_like=True, gc=False):
    """`rows` are the closed buckets, from the one that holds `first`. The open one holds `last`."""

    first: float
    last: float
    sums: list[int]
    counts: list[int]
    samples: int = 0
    width_s: int = 1
    rows: bytearray = msgspec.field(default_factory=bytearray)

    @property
    def full_at(self) -> float:
        """The time from which a sample needs wider buckets."""
        most = _FEW_BUCKETS if self.width_s < _FINE_S else _MANY_BUCKETS
        return (self.first // self.width_s + most) * self.width_s


class BucketLayout:
    def __init__(self, *fields: Field) -> None:
        self.fields = fields
        self._row = struct.Struct("<" + "".join(field.code for field in fields))
        self._ranges = [(index, field.step, field.limit) for index, field in enumerate(fields)]

    def new(self, time: float) -> Buckets:
        return Buckets(time, time, [0] * len(self.fields), [0] * len(self.fields))

    def add(self, buckets: Buckets, time: float, values: Sequence[float | None]) -> None:
        self.move_to(buckets, time)
        buckets.samples += 1
        sums, counts = buckets.sums, buckets.counts
        for index, step, limit in self._ranges:
            if (value := values[index]) is not None and 0 <= value < limit:
                sums[index] += int(value / step + 0.5)
                counts[index] += 1

    def move_to(self, buckets: Buckets, time: float) -> None:
        """Opens the bucket that holds `time`. An earlier time counts in the one that is open."""
        if time <= buckets.last:
            return
        if time // buckets.width_s != buckets.last // buckets.width_s:
            buckets.rows += self._open_row(buckets)
            buckets.sums, buckets.counts = [0] * len(self.fields), [0] * len(self.fields)
            # A closed bucket cannot take more samples, so widening waits for an edge that the wider buckets share.
            while time >= buckets.full_at and time // (2 * buckets.width_s) != buckets.last // (2 * buckets.width_s):
                self._widen(buckets)
            size = int(time // buckets.width_s - buckets.first // buckets.width_s) * self._row.size
            buckets.rows += bytes(size - len(buckets.rows))
        buckets.last = time

    def packed(self, buckets: Buckets) -> bytes:
        """Every bucket, the open one too."""
        return bytes(buckets.rows) + self._open_row(buckets)

    def coarsen(self, buckets: Buckets) -> None:
        """Halves the space that they take. Later samples count in the last bucket as if it had had only one so far."""
        buckets.rows += self._open_row(buckets)
        self._widen(buckets)
        last = self._row.unpack(buckets.rows[-self._row.size :])
        del buckets.rows[-self._row.size :]
        buckets.sums, buckets.counts = [max(0, each - 1) for each in last], [min(1, each) for each in last]

    def _open_row(self, buckets: Buckets) -> bytes:
        pairs = zip(buckets.sums, buckets.counts, strict=True)
        return self._row.pack(*[(total + count // 2) // count + 1 if count else 0 for total, count in pairs])

    def _widen(self, buckets: Buckets) -> None:
        """Merges the closed buckets in pairs."""
        empty = bytes(self._row.size)
        rows = empty * int(buckets.first // buckets.width_s % 2) + buckets.rows
        unpacked = list(self._row.iter_unpack(rows + empty * (len(rows) // len(empty) % 2)))
        pairs = zip(unpacked[::2], unpacked[1::2], strict=True)
        buckets.rows = bytearray().join([self._row.pack(*map(_mean, left, right)) for left, right in pairs])
        buckets.width_s *= 2


def _mean(left: int, right: int) -> int:
    """Halves are rounded up as often as down, so that merging again and again moves no mean."""
    return (left + right + left % 2) // 2 if left and right else left or right
