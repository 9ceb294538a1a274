"""Recent readings, packed tightly enough to keep for thousands of GPUs. They feed charts, never results."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite, nan
from operator import attrgetter
from typing import TypeAlias

import msgspec

from workbench.protocol import readings
from workbench.protocol.events import Event

Place: TypeAlias = tuple[str, int | None]  # a node, and one of its GPUs or the host


@dataclass(frozen=True)
class Series:
    times: tuple[float, ...] = ()
    values: tuple[float | None, ...] = ()


class History(msgspec.Struct, array_like=True, gc=False):
    """A ring buffer of recent samples. `written` counts all bytes ever added, those overwritten since included.

    It has its full size from the first sample on: thousands of buffers that grow in step would fragment the heap.
    """

    written: int = 0
    ring: bytearray = msgspec.field(default_factory=bytearray)

    def since(self, written: int = 0) -> bytes:
        """The rows that were added after so many bytes, as far as it still has them, in order."""
        size = min(self.written - written, len(self.ring))
        if not size:
            return b""
        end = self.written % len(self.ring)
        return bytes(self.ring[end - size : end] if size <= end else self.ring[end - size :] + self.ring[:end])


class Layout:
    """How a history's rows are packed: a time, then one single-precision value per name."""

    def __init__(self, names: Sequence[str], length: int) -> None:
        self.names = tuple(names)
        self._row = struct.Struct(f"<d{len(names)}f")
        self._values_of = attrgetter("time", *names)
        self.length = length
        self._ring_bytes = length * self._row.size

    def add(self, history: History, event: Event) -> None:
        """Appends the event's fields of this layout's names."""
        ring, offset = history.ring or self._ring_of(history), history.written % self._ring_bytes
        values = [nan if value is None else value for value in self._values_of(event)]
        try:
            self._row.pack_into(ring, offset, *values)
        except (struct.error, OverflowError):
            self._row.pack_into(ring, offset, *[value if -1e38 < value < 1e38 else nan for value in values])
        history.written += self._row.size

    def extend(self, history: History, latest: bytes, samples: int) -> None:
        """Adds `samples`, of which only the `latest` need be given, already packed."""
        history.written += samples * self._row.size
        ring, latest = self._ring_of(history), latest[-self._ring_bytes :]
        start = (history.written - len(latest)) % self._ring_bytes
        before_wrap = min(len(latest), self._ring_bytes - start)
        ring[start : start + before_wrap] = latest[:before_wrap]
        ring[: len(latest) - before_wrap] = latest[before_wrap:]

    def _ring_of(self, history: History) -> bytearray:
        if not history.ring:
            history.ring = bytearray(self._ring_bytes)
        return history.ring

    def series(self, rows: bytes | bytearray) -> dict[str, Series]:
        times, *columns = tuple(zip(*self._row.iter_unpack(rows), strict=True)) or [()] * (len(self.names) + 1)
        return {
            name: Series(times, column if isfinite(sum(column)) else tuple(map(_known, column)))
            for name, column in zip(self.names, columns, strict=True)
        }


def _known(value: float) -> float | None:
    return value if isfinite(value) else None


GPU_HISTORY = Layout(readings.charted_fields(readings.GPU), 150)
HOST_HISTORY = Layout(readings.charted_fields(readings.HOST), 150)


def layout_of(place: Place) -> Layout:
    return HOST_HISTORY if place[1] is None else GPU_HISTORY
