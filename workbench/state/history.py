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
TOO_LARGE = 65520  # for half precision
_BYTES_SCALE = 2**-28  # so that up to 16 TiB fit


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
    """How a history's rows are packed: a time, then each charted reading in half precision, which has three digits."""

    def __init__(self, groups: Sequence[readings.Group], length: int) -> None:
        lines = [reading for group in groups for reading in group.lines]
        self.names = tuple(reading.field for reading in lines)
        self.scales = tuple(_BYTES_SCALE if reading.unit.startswith("bytes") else 1.0 for reading in lines)
        self._row = struct.Struct(f"<d{len(lines)}e")
        self._values_of = attrgetter(*self.names)
        self.length = length
        self._ring_bytes = length * self._row.size

    def add(self, history: History, event: Event) -> None:
        """Appends the event's fields of this layout's names."""
        ring, offset = history.ring or self._ring_of(history), history.written % self._ring_bytes
        scaled = zip(self._values_of(event), self.scales)  # noqa: B905
        values = [nan if value is None else value * scale for value, scale in scaled]
        try:
            self._row.pack_into(ring, offset, event.time, *values)
        except OverflowError:
            self._row.pack_into(ring, offset, event.time, *[each if abs(each) < TOO_LARGE else nan for each in values])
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
            name: Series(times, tuple([value / scale if isfinite(value) else None for value in column]))
            for name, scale, column in zip(self.names, self.scales, columns, strict=True)
        }


GPU_HISTORY = Layout(readings.GPU, 150)
HOST_HISTORY = Layout(readings.HOST, 150)


def layout_of(place: Place) -> Layout:
    return HOST_HISTORY if place[1] is None else GPU_HISTORY
