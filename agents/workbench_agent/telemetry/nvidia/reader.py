"""Reads one GPU."""

import functools
import time
from typing import Any, NamedTuple

import msgspec
import pynvml

from workbench.protocol.events import Diagnostics, Gpu
from workbench_agent.telemetry.messages import Identity
from workbench_agent.telemetry.nvidia.activity import GpmActivity
from workbench_agent.telemetry.nvidia.diagnostics import DiagnosticsReader
from workbench_agent.telemetry.nvidia.fields import Fields
from workbench_agent.telemetry.nvidia.identity import memory_query
from workbench_agent.telemetry.nvidia.nvlink import link_count
from workbench_agent.telemetry.nvidia.peers import NvLinkPeers
from workbench_agent.telemetry.nvidia.queries import Query, number, thousandths
from workbench_agent.telemetry.nvidia.soft_lock import SoftLock
from workbench_agent.telemetry.nvidia.traffic import GpuTraffic
from workbench_agent.telemetry.vendor import GpuLostError

_MEMORY_TEMPERATURE = (pynvml.NVML_FI_DEV_MEMORY_TEMP, 0)
_SLOW_READINGS_EVERY_S = 4.5
_HELD_BYTES = 1 << 30
REASONS = {
    0x1: "idle",
    0x2: "app_clocks",
    0x4: "power_cap",
    0x8: "hw_slowdown",
    0x10: "sync_boost",
    0x20: "sw_thermal",
    0x40: "hw_thermal",
    0x80: "power_brake",
    0x100: "display_clocks",
    0x200: "board_limit",
    0x400: "reliability",
}


@functools.cache
def throttle_reasons(mask: int) -> tuple[str, ...]:
    """A reason newer than this table keeps its bit as its name, since dropping it would read as "not throttled"."""
    bits = (1 << place for place in range(mask.bit_length()))
    return tuple(REASONS.get(bit, hex(bit)) for bit in bits if mask & bit)


def _percent(value: int | None) -> float | None:
    return float(value) if value is not None and value <= 100 else None


def _real(value: int | None) -> float | None:
    return None if value is None or number(value) is None else float(value)


class _SlowReadings(NamedTuple):
    """They change slowly, and no check needs each second's value."""

    mem_temp_c: float | None = None
    fan_pct: float | None = None
    mem_clock_mhz: int | None = None


class GpuReader:
    def __init__(self, handle: Any, identity: Identity, peers: NvLinkPeers) -> None:
        def query(*names: str, args: tuple[int, ...] = ()) -> Query:
            calls = (getattr(pynvml, f"nvmlDeviceGet{name}", None) for name in names)
            return Query(*(functools.partial(call, handle, *args) for call in calls if call))

        self.identity = identity
        device = identity.device
        self._gpu = device.gpu
        self._empty_sample = Gpu(gpu=device.gpu, status="ok")
        self._utilization = query("UtilizationRates")
        self._memory = memory_query(handle)
        self._power = query("PowerUsage")
        self._power_limit = query("EnforcedPowerLimit")
        self._energy = query("TotalEnergyConsumption")
        self._temperature = query("TemperatureV", "Temperature", args=(pynvml.NVML_TEMPERATURE_GPU,))
        self._memory_temperature = Fields(handle, [_MEMORY_TEMPERATURE])
        self._slow = _SlowReadings()
        self._slow_due_s = 0.0
        self._fan = query("FanSpeed")
        self._sm_clock = query("ClockInfo", args=(pynvml.NVML_CLOCK_SM,))
        self._mem_clock = query("ClockInfo", args=(pynvml.NVML_CLOCK_MEM,))
        self._reasons = query("CurrentClocksEventReasons", "CurrentClocksThrottleReasons")
        since_load = pynvml.NVML_VOLATILE_ECC
        self._corrected = query("TotalEccErrors", args=(pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, since_load))
        self._uncorrected = query("TotalEccErrors", args=(pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, since_load))
        self._pcie_gen = query("CurrPcieLinkGeneration")
        self._pcie_width = query("CurrPcieLinkWidth")
        self._pcie_replays = query("PcieReplayCounter")
        self._processes = query("ComputeRunningProcesses_v3", "ComputeRunningProcesses_v2")
        self._graphics = query("GraphicsRunningProcesses_v3", "GraphicsRunningProcesses_v2")
        self._lock = SoftLock()
        self._traffic = GpuTraffic(handle, device, self._lock.sleep)
        self._activity = GpmActivity(handle)
        self._diagnostics = DiagnosticsReader(handle, device, link_count(handle), peers)
        # Healthy cards are known to answer with errors for others, such as the fan.
        self._vital = {
            "util_pct": self._utilization,
            "mem_used_bytes": self._memory,
            "power_w": self._power,
            "temp_c": self._temperature,
            "sm_clock_mhz": self._sm_clock,
            "throttle_reasons": self._reasons,
            "ecc_uncorrected": self._uncorrected,
            "pcie_width": self._pcie_width,
        }

    def diagnostics(self) -> Diagnostics:
        with self._lock:
            return self._diagnostics.read()

    def sample(self) -> Gpu:
        try:
            with self._lock:
                sample = self._read()
            # A GPU that is off the bus may answer "unknown error" to everything, and never say that it is lost.
            if msgspec.structs.replace(sample, mem_temp_c=None, fan_pct=None, mem_clock_mhz=None) == self._empty_sample:
                raise GpuLostError("every query fails")
        except GpuLostError:
            self._traffic.forget()
            self._activity.forget()
            raise
        failed = tuple(field for field, query in self._vital.items() if query.failed)
        return msgspec.structs.replace(sample, failed_readings=failed) if failed else sample

    def _slow_readings(self) -> _SlowReadings:
        if (now_s := time.monotonic()) >= self._slow_due_s:
            entry = self._memory_temperature.read().get(_MEMORY_TEMPERATURE)
            mem_temp_c = _real(entry.value or None) if entry else None  # A card with no sensor may answer 0.
            self._slow = _SlowReadings(mem_temp_c, _real(self._fan()), number(self._mem_clock()))
            self._slow_due_s = now_s + _SLOW_READINGS_EVERY_S
        return self._slow

    def _read(self) -> Gpu:
        sm_active, tensor_active = self._activity.shares()
        utilization, memory, reasons = self._utilization(), self._memory(), self._reasons()
        if memory and not memory.total:
            memory = None
        processes = self._processes()
        if processes == [] and memory and memory.used >= _HELD_BYTES:  # a desktop, or a renderer
            processes = self._graphics() or []
        listed, slow = processes is not None, self._slow_readings()
        sample = Gpu(
            gpu=self._gpu,
            status="ok",
            util_pct=_percent(utilization.gpu) if utilization else None,
            mem_util_pct=_percent(utilization.memory) if utilization else None,
            sm_active_pct=sm_active,
            tensor_active_pct=tensor_active,
            mem_used_bytes=number(memory.used) if memory else None,
            mem_total_bytes=number(memory.total) if memory else None,
            power_w=thousandths(self._power()),
            power_limit_w=thousandths(self._power_limit()),
            energy_j=thousandths(self._energy()),
            temp_c=_real(self._temperature()),
            mem_temp_c=slow.mem_temp_c,
            fan_pct=slow.fan_pct,
            sm_clock_mhz=number(self._sm_clock()),
            mem_clock_mhz=slow.mem_clock_mhz,
            throttle_reasons=None if number(reasons) is None else throttle_reasons(reasons),
            ecc_corrected=number(self._corrected()),
            ecc_uncorrected=number(self._uncorrected()),
            pcie_gen=number(self._pcie_gen()),
            pcie_width=number(self._pcie_width()),
            pcie_replays=number(self._pcie_replays()),
            process_ids=tuple(process.pid for process in processes) if listed else None,
            process_mem_bytes=tuple(number(process.usedGpuMemory) for process in processes) if listed else None,
        )
        # Last, since it may sleep: the threads then wake one after another, and none waits for its turn again.
        pcie_rx, pcie_tx, nvlink_rx, nvlink_tx = self._traffic.rates()
        return msgspec.structs.replace(
            sample,
            pcie_rx_bytes_s=pcie_rx,
            pcie_tx_bytes_s=pcie_tx,
            nvlink_rx_bytes_s=nvlink_rx,
            nvlink_tx_bytes_s=nvlink_tx,
        )
