"""The host's figures, through psutil."""

import math
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import psutil

from workbench.protocol.events import Host
from workbench_agent.telemetry.rounding import three_digits

T = TypeVar("T")

# psutil opens a file per core for the clock, and several per sensor for the temperature.
SENSOR_PERIOD_S = 15.0
CPU_SENSORS = ("coretemp", "k10temp", "zenpower", "cpu_thermal")


def _attempt(read: Callable[[], T]) -> T | None:
    try:
        return read()
    except Exception:  # psutil raises all sorts where a sandbox hides or mimics /proc and /sys
        return None


def busy_pct(before: Any, after: Any) -> float | None:
    """From two of psutil's CPU times."""
    idle = _share(before, after, "idle", "iowait")
    return None if idle is None else round(100 * (1 - idle), 1)


def io_wait_pct(before: Any, after: Any) -> float | None:
    waiting = _share(before, after, "iowait")
    return None if waiting is None else round(100 * waiting, 1)


def _share(before: Any, after: Any, *states: str) -> float | None:
    """Guest time is already inside user time."""
    spent = {name: max(0.0, new - old) for name, old, new in zip(after._fields, before, after, strict=True)}
    total = sum(spent.values()) - spent.get("guest", 0.0) - spent.get("guest_nice", 0.0)
    return float(sum(spent.get(state, 0.0) for state in states) / total) if total > 0 else None


class HostTraffic:
    """Bytes per second in and out, over the devices of one class in sysfs.

    Bonds, bridges, RAID and LVM count the same bytes as the hardware beneath them, so only hardware counts where
    there is any. In a container there is none, and its virtual devices are all that it has.
    """

    def __init__(self, sysfs: Path) -> None:
        self._sysfs = sysfs
        self._totals: Mapping[str, tuple[int, int]] = {}
        self._counted: list[str] = []
        self._time_s = 0.0

    def rates(self, totals: Mapping[str, tuple[int, int]], now_s: float) -> tuple[float | None, float | None]:
        if totals.keys() != self._totals.keys():
            listed = [name for name in totals if name != "lo" and not name.startswith(("loop", "ram", "zram"))]
            self._counted = [name for name in listed if _attempt((self._sysfs / name / "device").exists)] or listed
        pairs = [(self._totals[name], totals[name]) for name in self._counted if name in self._totals]
        span_s = now_s - self._time_s
        self._totals, self._time_s = totals, now_s
        if not pairs or span_s <= 0 or any(new[0] < old[0] or new[1] < old[1] for old, new in pairs):
            return None, None
        inward, outward = (three_digits(sum(new[way] - old[way] for old, new in pairs) / span_s) for way in (0, 1))
        return inward, outward


class HostSampler:
    """Rates cover the time since the previous sample, or since this was made."""

    def __init__(self, sysfs: Path) -> None:
        self._network = HostTraffic(sysfs / "class/net")
        self._disks = HostTraffic(sysfs / "block")
        self._cpu: Any = None
        self._cores: list[Any] | None = None
        self._clock_mhz: int | None = None
        self._temp_c: float | None = None
        self._swap_bytes: int | None = None
        self._sensors_s = -math.inf
        self.sample(cores=True)

    def sample(self, *, cores: bool, rdma: tuple[float | None, float | None] = (None, None)) -> Host:
        now_s = time.monotonic()
        if now_s - self._sensors_s >= SENSOR_PERIOD_S:
            self._sensors_s = now_s
            self._clock_mhz = _attempt(_cpu_clock_mhz)
            self._temp_c = _attempt(_cpu_temp_c)
            self._swap_bytes = _attempt(lambda: psutil.swap_memory().used)
        memory = _attempt(psutil.virtual_memory)
        received, sent = self._network.rates(_attempt(_network_totals) or {}, now_s)
        read, written = self._disks.rates(_attempt(_disk_totals) or {}, now_s)
        busy, waiting = _attempt(self._cpu_pcts) or (None, None)
        return Host(
            cpu_pct=busy,
            io_wait_pct=waiting,
            core_pct=_attempt(self._core_pct) if cores else None,
            cpu_clock_mhz=self._clock_mhz,
            temp_c=self._temp_c,
            mem_used_bytes=memory.total - memory.available if memory else None,
            mem_total_bytes=memory.total if memory else None,
            swap_used_bytes=self._swap_bytes,
            net_rx_bytes_s=received,
            net_tx_bytes_s=sent,
            rdma_rx_bytes_s=rdma[0],
            rdma_tx_bytes_s=rdma[1],
            disk_read_bytes_s=read,
            disk_write_bytes_s=written,
        )

    def _cpu_pcts(self) -> tuple[float | None, float | None]:
        before, self._cpu = self._cpu, psutil.cpu_times()
        return (busy_pct(before, self._cpu), io_wait_pct(before, self._cpu)) if before else (None, None)

    def _core_pct(self) -> tuple[float, ...] | None:
        before, self._cores = self._cores, psutil.cpu_times(percpu=True)
        if not before or len(before) != len(self._cores):
            return None
        known = tuple(share for share in map(busy_pct, before, self._cores) if share is not None)
        return known if len(known) == len(before) else None


def _cpu_clock_mhz() -> int | None:
    clock = psutil.cpu_freq()
    return round(clock.current) or None if clock else None


def _cpu_temp_c() -> float | None:
    sensors = psutil.sensors_temperatures()
    return max((round(entry.current, 1) for chip in CPU_SENSORS for entry in sensors.get(chip, ())), default=None)


def _network_totals() -> dict[str, tuple[int, int]]:
    counters = psutil.net_io_counters(pernic=True, nowrap=False)
    return {name: (nic.bytes_recv, nic.bytes_sent) for name, nic in counters.items()}


def _disk_totals() -> dict[str, tuple[int, int]]:
    counters = psutil.disk_io_counters(perdisk=True, nowrap=False)
    return {name: (disk.read_bytes, disk.write_bytes) for name, disk in counters.items()}
