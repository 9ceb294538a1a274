"""The highest value so far of each reading of a GPU that comes and goes, for a site's `limits`."""

import math
from operator import attrgetter

import msgspec

from workbench.protocol.events import Gpu

PEAK_FIELDS = ("temp_c", "mem_temp_c", "power_w", "fan_pct", "util_pct", "mem_used_bytes")
_values_of = attrgetter(*PEAK_FIELDS)


class Peaks(msgspec.Struct, array_like=True, gc=False):
    """In the order of `PEAK_FIELDS`. A time is that of the first sample with the value."""

    values: list[float] = msgspec.field(default_factory=lambda: [-math.inf] * len(PEAK_FIELDS))
    times: list[float] = msgspec.field(default_factory=lambda: [0.0] * len(PEAK_FIELDS))

    def add(self, sample: Gpu) -> None:
        peaks = self.values
        for index, value in enumerate(_values_of(sample)):
            if value is not None and value > peaks[index]:
                peaks[index], self.times[index] = float(value), sample.time

    def of(self, field: str) -> tuple[float, float] | None:
        """The value and its time."""
        if field not in PEAK_FIELDS:
            return None
        index = PEAK_FIELDS.index(field)
        return None if self.values[index] == -math.inf else (self.values[index], self.times[index])
