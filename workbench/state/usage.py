"""What one GPU spent on one job.

Sums are kept in whole thousandths. They are then exact, so samples may be summed in any grouping with the same result.
"""

import msgspec

from workbench.protocol.events import Gpu
from workbench.state.trimmed_stats import TRIM_FROM

LARGEST_READING = 1e9  # of watts, percent, or joules between two samples; one beyond it is an error code


class Usage(msgspec.Struct, array_like=True, gc=False):
    samples: int = 0
    # The memory in use, while the GPU was not idle.
    memory_samples: int = 0
    most_bytes: int = 0
    second_most_bytes: int = 0
    energy_mj: int | None = None
    last_time: float | None = None
    last_counter_j: float | None = None
    # The rest count from the job's first observation.
    measured: int = 0
    power_samples: int = 0
    power_sum_mw: int = 0
    lowest_mw: int = 0
    highest_mw: int = 0
    util_samples: int = 0
    util_sum_milli_pct: int = 0
    hottest_c: float | None = None
    throttled: dict[str, int] = {}

    @property
    def power_w(self) -> float | None:
        """The mean, trimmed as milabench's figures are."""
        if self.power_samples >= TRIM_FROM:
            return (self.power_sum_mw - self.lowest_mw - self.highest_mw) / (self.power_samples - 2) / 1000
        return self.power_sum_mw / self.power_samples / 1000 if self.power_samples else None

    @property
    def util_pct(self) -> float:
        return self.util_sum_milli_pct / self.util_samples / 1000

    @property
    def peak_memory_mib(self) -> float:
        """As in milabench, the highest of five or more samples is left out."""
        return (self.second_most_bytes if self.memory_samples >= TRIM_FROM else self.most_bytes) / 2**20

    def with_memory_of(self, other: "Usage") -> "Usage":
        """Pools the memory of one GPU over two jobs."""
        pool = msgspec.structs.replace(self)
        pool._add_memory(other.memory_samples, other.most_bytes, other.second_most_bytes)
        return pool

    def add(self, sample: Gpu, *, measuring: bool) -> None:
        self.samples += 1
        if (used := sample.mem_used_bytes) is not None and sample.util_pct != 0:
            self._add_memory(1, used, 0)
        self.add_energy(sample.time, sample.energy_j, sample.power_w)
        if not measuring:
            return
        self.measured += 1
        if (power_mw := _thousandths(sample.power_w)) is not None:
            self._add_power(1, power_mw, power_mw, power_mw)
        if (util := _thousandths(sample.util_pct)) is not None:
            self.util_samples += 1
            self.util_sum_milli_pct += util
        self._add_temperature(sample.temp_c)
        for reason in sample.throttle_reasons or ():
            self.throttled[reason] = self.throttled.get(reason, 0) + 1

    def add_energy(self, time: float, counter_j: float | None, power_w: float | None) -> None:
        """What was spent since the sample before: by the driver's counter, or else by the power drawn."""
        spent_j = None
        if counter_j is not None and self.last_counter_j is not None and counter_j >= self.last_counter_j:
            spent_j = counter_j - self.last_counter_j
        elif power_w is not None and self.last_time is not None:
            spent_j = power_w * (time - self.last_time)
        if (spent_mj := _thousandths(spent_j)) is not None:
            self.energy_mj = (self.energy_mj or 0) + spent_mj
        self.last_time, self.last_counter_j = time, counter_j

    def merge(self, later: "Usage") -> None:
        """The energy between the two is for `add_energy`, and throttle reasons are for the caller."""
        self.samples += later.samples
        self._add_memory(later.memory_samples, later.most_bytes, later.second_most_bytes)
        if later.energy_mj is not None:
            self.energy_mj = (self.energy_mj or 0) + later.energy_mj
        self.last_time, self.last_counter_j = later.last_time, later.last_counter_j
        self.measured += later.measured
        if later.power_samples:
            self._add_power(later.power_samples, later.power_sum_mw, later.lowest_mw, later.highest_mw)
        self.util_samples += later.util_samples
        self.util_sum_milli_pct += later.util_sum_milli_pct
        self._add_temperature(later.hottest_c)

    def _add_memory(self, samples: int, most_bytes: int, second_most_bytes: int) -> None:
        self.memory_samples += samples
        if most_bytes > self.most_bytes:
            self.most_bytes, self.second_most_bytes = most_bytes, max(self.most_bytes, second_most_bytes)
        elif most_bytes > self.second_most_bytes:
            self.second_most_bytes = most_bytes

    def _add_power(self, samples: int, sum_mw: int, lowest_mw: int, highest_mw: int) -> None:
        if lowest_mw < self.lowest_mw or not self.power_samples:
            self.lowest_mw = lowest_mw
        if highest_mw > self.highest_mw:
            self.highest_mw = highest_mw
        self.power_samples += samples
        self.power_sum_mw += sum_mw

    def _add_temperature(self, temp_c: float | None) -> None:
        if temp_c is not None and (self.hottest_c is None or temp_c > self.hottest_c):
            self.hottest_c = temp_c


def _thousandths(value: float | None) -> int | None:
    return int(value * 1000 + 0.5) if value is not None and 0 <= value < LARGEST_READING else None
