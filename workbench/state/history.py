"""Recent readings, packed tightly enough to keep for thousands of GPUs. They feed charts, never results."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Series:
    times: tuple[float, ...] = ()
    values: tuple[float | None, ...] = ()


class Layout:
    """How a history is packed into a bytearray: a time, then one single-precision value per name."""

    def __init__(self, names: Sequence[str], length: int) -> None:
        self._names = tuple(names)
        self._row = struct.Struct(f"<d{len(names)}f")
        self._limit = length * self._row.size

    def append(self, history: bytearray, time: float, values: Sequence[float | None]) -> None:
        history += self._row.pack(time, *[v if v is not None and -1e38 < v < 1e38 else math.nan for v in values])
        if len(history) > self._limit:
            del history[: self._row.size]

    def series(self, history: bytes | bytearray) -> dict[str, Series]:
        times, *columns = tuple(zip(*self._row.iter_unpack(history), strict=True)) or [()] * (len(self._names) + 1)
        return {
            name: Series(times, tuple(None if math.isnan(value) else value for value in column))
            for name, column in zip(self._names, columns, strict=True)
        }


GPU_HISTORY = Layout(("util_pct", "mem_used_bytes", "power_w", "temp_c", "sm_clock_mhz"), 150)
HOST_HISTORY = Layout(("cpu_pct", "mem_used_bytes", "net_rx_bytes_s", "net_tx_bytes_s"), 150)
RATE_HISTORY = Layout(("rate",), 64)
