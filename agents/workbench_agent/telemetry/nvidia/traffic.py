"""PCIe and NVLink bytes per second, from NVML's counters."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml

from workbench.protocol.events import Device
from workbench_agent.telemetry.nvidia.queries import GONE, PERMANENT, GpuLostError, Query
from workbench_agent.telemetry.rounding import three_digits

ALL_LINKS = 2**32 - 1
PCIE = (pynvml.NVML_FI_DEV_PCIE_COUNT_RX_BYTES, pynvml.NVML_FI_DEV_PCIE_COUNT_TX_BYTES)
NVLINK = (pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX)
MEMBERS = {
    pynvml.NVML_VALUE_TYPE_UNSIGNED_INT: "uiVal",
    pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG: "ulVal",
    pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG: "ullVal",
    pynvml.NVML_VALUE_TYPE_SIGNED_LONG_LONG: "sllVal",
}
GLANCE_S = 0.02


class Count(NamedTuple):
    """A counter's value, which was taken at some moment of a call."""

    value: int
    began_s: float
    ended_s: float

    def seconds_since(self, earlier: "Count") -> float | None:
        """None where the calls took so long that a rate could be off by more than a tenth."""
        span_s = (self.began_s + self.ended_s - earlier.began_s - earlier.ended_s) / 2
        doubt_s = (self.ended_s - self.began_s + earlier.ended_s - earlier.began_s) / 2
        return span_s if doubt_s < span_s / 10 else None


def pcie_ceiling_bytes_s(device: Device) -> float:
    """The link's signalling rate in one direction, which no payload exceeds."""
    return float(0.25e9 * 2 ** (min(device.max_pcie_gen or 6, 8) - 1) * (device.max_pcie_width or 16))


def pcie_bytes_s(before: Count | None, after: Count | None, modulus: int, ceiling_bytes_s: float) -> float | None:
    """None where the counter may have gone round more than once, or jumped as no traffic could make it."""
    if before is None or after is None or (span_s := after.seconds_since(before)) is None:
        return None
    most = (after.ended_s - before.began_s) * ceiling_bytes_s
    moved = (after.value - before.value) % modulus
    return three_digits(moved / span_s) if moved <= most < modulus else None


def nvlink_bytes_s(before: Count | None, after: Count | None) -> float | None:
    if before is None or after is None or after.value < before.value:
        return None
    span_s = after.seconds_since(before)
    return three_digits(1024 * (after.value - before.value) / span_s) if span_s else None


class GpuTraffic:
    """NVML does not say how wide the PCIe counters are, and a Gen4 link takes 32 bits round seven times a second.

    So they count as 32 bits wide until one shows a larger value, and until then the rate is that of a glance too
    short for a full turn. Wide counters, and NVLink's, give the mean since the previous sample.
    """

    def __init__(self, handle: Any, device: Device, sleep: Callable[[float], None]) -> None:
        self._sleep = sleep
        self._fields = dict.fromkeys(PCIE, 0) | dict.fromkeys(NVLINK, ALL_LINKS)
        self._query = Query(lambda: pynvml.nvmlDeviceGetFieldValues(handle, list(self._fields.items())))
        self._ceiling_bytes_s = pcie_ceiling_bytes_s(device)
        self._wide = False
        self._previous: dict[int, Count] = {}

    def rates(self) -> tuple[float | None, ...]:
        """PCIe received and sent, then NVLink received and sent."""
        previous = start = self._previous
        counts = self._count()
        if not self._wide and any(field in counts for field in PCIE):
            self._sleep(GLANCE_S)
            start, counts = counts, self._count()
        self._previous = counts
        modulus = 2**64 if self._wide else 2**32
        return (
            *(pcie_bytes_s(start.get(field), counts.get(field), modulus, self._ceiling_bytes_s) for field in PCIE),
            *(nvlink_bytes_s(previous.get(field), counts.get(field)) for field in NVLINK),
        )

    def forget(self) -> None:
        self._previous = {}

    def _count(self) -> dict[int, Count]:
        fields = list(self._fields)
        began_s = time.monotonic()
        entries = self._query() if fields else None
        ended_s = time.monotonic()
        counts = {}
        for field, entry in zip(fields, entries or (), strict=False):
            code = entry.nvmlReturn
            if code == pynvml.NVML_SUCCESS and (member := MEMBERS.get(entry.valueType)):
                counts[field] = Count(getattr(entry.value, member), began_s, ended_s)
                self._wide |= field in PCIE and counts[field].value >= 2**32
            elif code in GONE:
                raise GpuLostError(GONE[code])
            elif code in PERMANENT or code == pynvml.NVML_ERROR_INVALID_ARGUMENT:  # an id newer than the driver
                del self._fields[field]
        return counts
