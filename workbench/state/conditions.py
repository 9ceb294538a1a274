"""Summaries, of bounded size, of a condition that comes and goes and of a counter that rises."""

import msgspec

from workbench.protocol.events import Gpu

MAX_CLOCK_MHZ = 1 << 20  # a larger reading is a driver's error code
_MAX_CONDITIONS = 32
_OFTEN_SAMPLES, _OFTEN_SHARE = 4, 0.1


class ConditionStats(msgspec.Struct, array_like=True, gc=False):
    """When a condition, such as throttling, was first and last seen, and in how many samples."""

    first: float
    last: float
    count: int = 0
    last_number: int = -1  # of the sample that it was last seen in
    streak: int = 0  # consecutive samples up to that one
    streak_start: float = 0.0
    longest: int = 0
    longest_s: float = 0.0
    temp_c: float | None = None  # the highest
    clock_sum_mhz: int = 0

    @property
    def clock_mhz(self) -> float:
        return self.clock_sum_mhz / self.count

    @property
    def span(self) -> tuple[float, float]:
        return self.first, self.last

    def held_at(self, number: int) -> bool:
        """Whether it was last seen in the sample of this number, such as the latest."""
        return self.last_number == number

    def lasts(self, samples: int, streak_s: float, least: int = 1) -> bool:
        """Whether it held for `streak_s` on end, or often. In a watch of a few `samples`, most of them is enough."""
        if self.count < least:
            return False
        is_often = self.count >= _OFTEN_SAMPLES and self.count >= _OFTEN_SHARE * samples
        return self.longest_s >= streak_s or is_often or 2 * self.count > samples

    def add(self, time: float, number: int, count: int = 1, until: float | None = None) -> None:
        """`count` samples in a row, from `time` to `until`. Samples with consecutive numbers form a streak."""
        until = time if until is None else until
        if number == self.last_number + 1 and self.count:
            self.streak += count
        else:
            self.streak, self.streak_start = count, time
        if self.streak > self.longest:
            self.longest = self.streak
        if until - self.streak_start > self.longest_s:
            self.longest_s = until - self.streak_start
        self.last_number, self.last = number + count - 1, until
        self.count += count

    def add_readings(self, clock_sum_mhz: int | None, temp_c: float | None) -> None:
        """The GPU's clock and temperature while the condition held."""
        if clock_sum_mhz:
            self.clock_sum_mhz += clock_sum_mhz
        if temp_c is not None and (self.temp_c is None or temp_c > self.temp_c):
            self.temp_c = temp_c


def mark(
    conditions: dict[str, ConditionStats],
    name: str,
    time: float,
    number: int,
    count: int = 1,
    until: float | None = None,
) -> ConditionStats | None:
    if (stats := conditions.get(name)) is None:
        if len(conditions) >= _MAX_CONDITIONS:
            return None
        stats = conditions[name] = ConditionStats(time, time)
    stats.add(time, number, count, until)
    return stats


def mark_sample(conditions: dict[str, ConditionStats], name: str, sample: Gpu, number: int) -> None:
    if stats := mark(conditions, name, sample.time, number):
        clock_mhz = sample.sm_clock_mhz
        stats.add_readings(clock_mhz if clock_mhz and 0 < clock_mhz < MAX_CLOCK_MHZ else None, sample.temp_c)


class CounterRise(msgspec.Struct, array_like=True, gc=False):
    """How far a counter rose while it was watched. What it held before counts for nothing, and a reset is no rise."""

    value: float | None = None
    total: float = 0.0
    readings: int = 0
    rises: ConditionStats | None = None  # the readings that were above the one before

    @property
    def is_rising(self) -> bool:
        """Whether it rose at its latest reading."""
        return self.rises is not None and self.rises.held_at(self.readings)

    def add(self, value: float | None, time: float, readings: int = 1) -> None:
        """`readings` of the same value, the first of them at `time`."""
        if value is None:
            return
        self.readings += 1
        if self.value is not None and value > self.value:
            self.total += value - self.value
            self.rises = self.rises or ConditionStats(time, time)
            self.rises.add(time, self.readings)
        self.value = float(value)
        self.readings += readings - 1


def add_counters(
    counters: dict[str, CounterRise], event: object, fields: tuple[str, ...], time: float, readings: int
) -> None:
    for field in fields:
        if (value := getattr(event, field)) is not None:
            if field not in counters:
                counters[field] = CounterRise()
            counters[field].add(value, time, readings)
