"""Recent readings, packed tightly enough to keep for thousands of GPUs. They feed charts, never results."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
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
    """A ring buffer of recent samples. `written` counts all bytes ever added, those dropped since included."""

    written: int = 0
    rows: bytearray = msgspec.field(default_factory=bytearray)

    def since(self, written: int) -> bytearray:
        return self.rows[max(0, len(self.rows) - (self.written - written)) :]


class Layout:
    """How a history's rows are packed: a time, then one single-precision value per name."""

    def __init__(self, names: Sequence[str], length: int) -> None:
        self.names = tuple(names)
        self._row = struct.Struct(f"<d{len(names)}f")
        self._values_of = attrgetter("time", *names)
        self.length = length
        self.limit_bytes = length * self._row.size

    def add(self, history: History, event: Event) -> None:
        """Appends the event's fields of this layout's names."""
        self.append(history, *self._values_of(event))

    def append(self, history: History, time: float, *values: float | None) -> None:
        try:
            row = self._row.pack(time, *[math.nan if value is None else value for value in values])
        except (struct.error, OverflowError):
            row = self._row.pack(time, *[v if v is not None and -1e38 < v < 1e38 else math.nan for v in values])
        history.rows += row
        history.written += len(row)
        if history.written > self.limit_bytes:
            del history.rows[: len(row)]

    def extend(self, history: History, latest: bytes, samples: int) -> None:
        """Adds `samples`, of which only the `latest` need be given, already packed."""
        history.rows += latest
        history.written += samples * self._row.size
        del history.rows[: -self.limit_bytes]

    def series(self, rows: bytes | bytearray) -> dict[str, Series]:
        times, *columns = tuple(zip(*self._row.iter_unpack(rows), strict=True)) or [()] * (len(self.names) + 1)
        return {
            name: Series(times, column if math.isfinite(sum(column)) else tuple(map(_known, column)))
            for name, column in zip(self.names, columns, strict=True)
        }


def _known(value: float) -> float | None:
    return value if math.isfinite(value) else None


GPU_HISTORY = Layout(readings.charted_fields(readings.GPU), 150)
HOST_HISTORY = Layout(readings.charted_fields(readings.HOST), 150)


def layout_of(place: Place) -> Layout:
    return HOST_HISTORY if place[1] is None else GPU_HISTORY
