"""Reads a GPU's slowly changing health signals."""

from typing import Any

import pynvml

from workbench.protocol.events import Device, Diagnostics
from workbench_agent.telemetry.nvidia.fields import Fields, value_of
from workbench_agent.telemetry.nvidia.nvlink import NvLinks
from workbench_agent.telemetry.nvidia.queries import Query, number

_RECOVERY = pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION
_RETIRED = (pynvml.NVML_FI_DEV_RETIRED_SBE, pynvml.NVML_FI_DEV_RETIRED_DBE)
_RETIREMENT_PENDING = pynvml.NVML_FI_DEV_RETIRED_PENDING
# Nanoseconds throttled. These are nvml.h's ids, which some releases of the binding lack or number otherwise.
_POWER_CAP, _SW_THERMAL, _HW_THERMAL, _POWER_BRAKE = 74, 269, 270, 271
_FIELDS = (_RECOVERY, *_RETIRED, _RETIREMENT_PENDING, _POWER_CAP, _SW_THERMAL, _HW_THERMAL, _POWER_BRAKE)

_RECOVERY_ACTIONS = {
    0: "none",
    1: "reset the GPU",
    2: "reboot the node",
    3: "drain its peer-to-peer traffic",
    4: "drain and reset the GPU",
    5: "recover the IMEX domain",
    6: "reset the GPU's PCIe bus",
    7: "reboot the system",
}


class DiagnosticsReader:
    def __init__(self, handle: Any, device: Device, nvlink_count: int | None) -> None:
        self._gpu = device.gpu
        self._fields = Fields(handle, [(field, 0) for field in _FIELDS])
        self._remapped_rows = Query(lambda: pynvml.nvmlDeviceGetRemappedRows(handle))
        self._margin = Query(lambda: pynvml.nvmlDeviceGetMarginTemperature(handle))
        self._nvlinks = NvLinks(handle, nvlink_count, mig=bool(device.mig))

    def read(self) -> Diagnostics:
        values = {field: number(value_of(entry)) for (field, _), entry in self._fields.read().items()}
        corrected, uncorrected, pending, failed = map(number, self._remapped_rows() or (None,) * 4)
        retired = [count for field in _RETIRED if (count := values.get(field)) is not None]
        recovery, margin_c = values.get(_RECOVERY), self._margin()
        nvlinks_up, nvlinks_down = self._nvlinks.states()
        return Diagnostics(
            gpu=self._gpu,
            remapped_corrected=corrected,
            remapped_uncorrected=uncorrected,
            remap_pending=_flag(pending),
            remap_failed=_flag(failed),
            retired_pages=sum(retired) if retired else None,
            retirement_pending=_flag(values.get(_RETIREMENT_PENDING)),
            recovery_action=None if recovery is None else _RECOVERY_ACTIONS.get(recovery, f"take action {recovery}"),
            nvlinks_up=nvlinks_up,
            nvlinks_down=nvlinks_down,
            nvlink_errors=self._nvlinks.errors(),
            fabric=self._nvlinks.fabric(),
            temp_margin_c=None if margin_c is None else float(margin_c),
            power_cap_s=_seconds(values.get(_POWER_CAP)),
            sw_thermal_s=_seconds(values.get(_SW_THERMAL)),
            hw_thermal_s=_seconds(values.get(_HW_THERMAL)),
            power_brake_s=_seconds(values.get(_POWER_BRAKE)),
        )


def _flag(value: int | None) -> bool | None:
    return None if value is None else bool(value)


def _seconds(nanoseconds: int | None) -> float | None:
    return None if nanoseconds is None else round(nanoseconds / 1e9, 1)
