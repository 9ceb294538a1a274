"""PCIe and NVLink bytes per second, from NVML's counters."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml

from workbench.protocol.events import Device
from workbench_agent.telemetry.nvidia.fields import FieldId, Fields
from workbench_agent.telemetry.rounding import three_digits

ALL_LINKS = 2**32 - 1
PCIE = ((pynvml.NVML_FI_DEV_PCIE_COUNT_RX_BYTES, 0), (pynvml.NVML_FI_DEV_PCIE_COUNT_TX_BYTES, 0))
NVLINK = (
    (pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ALL_LINKS),
    (pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ALL_LINKS),
)
SHORT_WINDOW_S = 0.02


class Count(NamedTuple):
    """A counter's value at `time_s`, from a read that took `latency_s`.

    It is `stamped` where NVML gave the time. Otherwise the time is the middle of our call.
    """

    value: int
    time_s: float
    latency_s: float = 0.0
    stamped: bool = True

    def window_since(self, earlier: "Count") -> tuple[float, float] | None:
        """The seconds between two counts, and how far off that may be. None where it is more than a tenth."""
        span_s = self.time_s - earlier.time_s
        if self.stamped and earlier.stamped:
            # Wherever in a read NVML takes its timestamp, two reads that take equally long cancel out.
            error_s = abs(self.latency_s - earlier.latency_s) / 2
        else:
            error_s = (self.latency_s + earlier.latency_s) / 2
        return (span_s, error_s) if error_s < span_s / 10 else None


def pcie_ceiling_bytes_s(device: Device) -> float:
    """The link's signalling rate in one direction, which no payload exceeds."""
    return float(0.25e9 * 2 ** (min(device.max_pcie_gen or 6, 8) - 1) * (device.max_pcie_width or 16))


def pcie_bytes_s(before: Count | None, after: Count | None, modulus: int, ceiling_bytes_s: float) -> float | None:
    """None where the counter may have wrapped more than once, or jumped as no traffic could make it."""
    if before is None or after is None or (window := after.window_since(before)) is None:
        return None
    span_s, error_s = window
    most = (span_s + error_s) * ceiling_bytes_s
    moved = (after.value - before.value) % modulus
    return three_digits(moved / span_s) if moved <= most < modulus else None


def nvlink_bytes_s(before: Count | None, after: Count | None) -> float | None:
    if before is None or after is None or after.value < before.value:
        return None
    window = after.window_since(before)
    return three_digits(1024 * (after.value - before.value) / window[0]) if window else None


class GpuTraffic:
    """NVML does not say how wide the PCIe counters are, and a Gen4 link wraps 32 bits seven times a second.

    So they count as 32 bits wide until one shows a larger value, and until then the rate is that of a window too
    short for a second wrap. Wide counters, and NVLink's, give the mean since the previous sample.
    """

    def __init__(self, handle: Any, device: Device, sleep: Callable[[float], None]) -> None:
        self._sleep = sleep
        self._all = Fields(handle, (*PCIE, *NVLINK))
        self._pcie = Fields(handle, PCIE)
        self._ceiling_bytes_s = pcie_ceiling_bytes_s(device)
        self._wide = False
        self._previous: dict[FieldId, Count] = {}

    def rates(self) -> tuple[float | None, ...]:
        """PCIe received and sent, then NVLink received and sent."""
        previous, began_s = self._previous, time.monotonic()
        counts = self._previous = self._count(self._all)
        pcie_before, pcie_after = previous, counts
        if not self._wide and any(field in counts for field in PCIE):
            self._sleep(max(0.0, began_s + SHORT_WINDOW_S - time.monotonic()))
            pcie_before, pcie_after = counts, self._count(self._pcie)
        modulus, ceiling = 2**64 if self._wide else 2**32, self._ceiling_bytes_s
        return (
            *(pcie_bytes_s(pcie_before.get(field), pcie_after.get(field), modulus, ceiling) for field in PCIE),
            *(nvlink_bytes_s(previous.get(field), counts.get(field)) for field in NVLINK),
        )

    def forget(self) -> None:
        self._previous = {}

    def _count(self, fields: Fields) -> dict[FieldId, Count]:
        began_s = time.time()
        entries = fields.read()
        ended_s = time.time()
        counts = {}
        for field, (value, timestamp_us, latency_us) in entries.items():
            if timestamp_us > 0:
                counts[field] = Count(value, timestamp_us / 1e6, latency_us / 1e6)
            else:
                counts[field] = Count(value, (began_s + ended_s) / 2, ended_s - began_s, stamped=False)
            if value >= 2**32 and field in PCIE:
                self._wide = True
        return counts
