"""Reads a GPU's slowly changing health signals."""

import ctypes
from typing import Any

import pynvml

from workbench.protocol.events import Device, Diagnostics
from workbench.protocol.xids import RECOVERY_ACTIONS
from workbench_agent.telemetry.nvidia.fields import Fields
from workbench_agent.telemetry.nvidia.nvlink import NvLinks
from workbench_agent.telemetry.nvidia.peers import NvLinkPeers
from workbench_agent.telemetry.nvidia.queries import Query, number

_RECOVERY = pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION
_RETIRED = (pynvml.NVML_FI_DEV_RETIRED_SBE, pynvml.NVML_FI_DEV_RETIRED_DBE)
_RETIREMENT_PENDING = pynvml.NVML_FI_DEV_RETIRED_PENDING
# Nanoseconds throttled. These are nvml.h's ids, which some releases of the binding lack or number otherwise.
_POWER_CAP, _SW_THERMAL, _HW_THERMAL, _POWER_BRAKE = 74, 269, 270, 271
_FIELDS = (_RECOVERY, *_RETIRED, _RETIREMENT_PENDING, _POWER_CAP, _SW_THERMAL, _HW_THERMAL, _POWER_BRAKE)


class _UnrepairableMemory(ctypes.Structure):
    """Bindings before 13.590 lack this call, though the driver may have it."""

    _fields_ = (("version", ctypes.c_uint), ("unrepairable", ctypes.c_uint))


class DiagnosticsReader:
    def __init__(self, handle: Any, device: Device, nvlink_count: int | None, peers: NvLinkPeers) -> None:
        self._gpu = device.gpu
        self._fields = Fields(handle, [(field, 0) for field in _FIELDS])
        self._remapped_rows = Query(lambda: pynvml.nvmlDeviceGetRemappedRows(handle))
        self._margin = Query(lambda: pynvml.nvmlDeviceGetMarginTemperature(handle))
        self._sram_threshold_exceeded = Query(lambda: _sram_threshold_exceeded(handle))
        self._unrepairable_memory = Query(lambda: _unrepairable_memory(handle))
        self._repair_pending = Query(lambda: any(pynvml.nvmlDeviceGetRepairStatus(handle)))
        self._peers = peers
        self._nvlinks = NvLinks(handle, nvlink_count, mig=bool(device.mig))

    def read(self) -> Diagnostics:
        values = {field: number(entry.value) for (field, _), entry in self._fields.read().items()}
        corrected, uncorrected, pending, failed = map(number, self._remapped_rows() or (None,) * 4)
        retired = [count for field in _RETIRED if (count := values.get(field)) is not None]
        recovery, margin_c = values.get(_RECOVERY), self._margin()
        nvlinks_up, nvlinks_down = self._nvlinks.states()
        nvlink_errors = self._nvlinks.errors()
        return Diagnostics(
            gpu=self._gpu,
            remapped_corrected=corrected,
            remapped_uncorrected=uncorrected,
            remap_pending=_flag(pending),
            remap_failed=_flag(failed),
            retired_pages=sum(retired) if retired else None,
            retirement_pending=_flag(values.get(_RETIREMENT_PENDING)),
            sram_threshold_exceeded=self._sram_threshold_exceeded(),
            unrepairable_memory=self._unrepairable_memory(),
            repair_pending=self._repair_pending(),
            recovery_action=None if recovery is None else RECOVERY_ACTIONS.get(recovery, f"take action {recovery}"),
            nvlinks_up=nvlinks_up,
            nvlinks_down=nvlinks_down,
            nvlink_errors=nvlink_errors.total,
            nvlink_crc_errors=nvlink_errors.crc,
            nvlink_recoveries=nvlink_errors.recoveries,
            nvlink_peers=self._peers.count(self._gpu) if nvlinks_up else None,
            fabric=self._nvlinks.fabric(),
            temp_margin_c=None if margin_c is None else float(margin_c),
            power_cap_s=_seconds(values.get(_POWER_CAP)),
            sw_thermal_s=_seconds(values.get(_SW_THERMAL)),
            hw_thermal_s=_seconds(values.get(_HW_THERMAL)),
            power_brake_s=_seconds(values.get(_POWER_BRAKE)),
        )


def _sram_threshold_exceeded(handle: Any) -> bool:
    status = pynvml.c_nvmlEccSramErrorStatus_v1_t()
    pynvml.nvmlDeviceGetSramEccErrorStatus(handle, ctypes.byref(status))
    return bool(status.bThresholdExceeded)


def _unrepairable_memory(handle: Any) -> bool:
    status = _UnrepairableMemory(version=1 << 24 | ctypes.sizeof(_UnrepairableMemory))
    call = pynvml._nvmlGetFunctionPointer("nvmlDeviceGetUnrepairableMemoryFlag_v1")
    if code := call(handle, ctypes.byref(status)):
        raise pynvml.NVMLError(code)
    return bool(status.unrepairable)


def _flag(value: int | None) -> bool | None:
    return None if value is None else bool(value)


def _seconds(nanoseconds: int | None) -> float | None:
    return None if nanoseconds is None else round(nanoseconds / 1e9, 1)
