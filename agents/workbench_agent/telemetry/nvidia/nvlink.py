"""The state of a GPU's NVLinks, and of the fabric that they lead to."""

import ctypes
from functools import partial
from typing import Any

import pynvml

from workbench_agent.telemetry.nvidia.fields import Fields, value_of
from workbench_agent.telemetry.nvidia.queries import GONE, Query, number
from workbench_agent.telemetry.vendor import GpuLostError

_LINK_COUNT = (pynvml.NVML_FI_DEV_NVLINK_LINK_COUNT, 0)
_ABSENT = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_INVALID_ARGUMENT)
_UP_STATES = (1, 2)  # active, and asleep to save power
_ERROR_TOTALS = (
    pynvml.NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
    pynvml.NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL,
    pynvml.NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL,
    pynvml.NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
)
# NVLink 5 has no totals, and counts for each link.
_LINK_ERRORS = (
    pynvml.NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
    pynvml.NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
    pynvml.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
)
_FABRIC_STATES = {0: "none", 1: "not started", 2: "starting"}
_FABRIC_COMPLETED = 3
_FABRIC_UNHEALTHY = 2


def link_count(handle: Any) -> int | None:
    entry = Fields(handle, [_LINK_COUNT]).read().get(_LINK_COUNT)
    count = None if entry is None else number(value_of(entry))
    return None if count is None else min(count, pynvml.NVML_NVLINK_MAX_LINKS)


class NvLinks:
    def __init__(self, handle: Any, count: int | None, *, mig: bool) -> None:
        self._handle = handle
        self._mig = mig
        self._links = list(range(pynvml.NVML_NVLINK_MAX_LINKS if count is None else count))
        self._totals = Fields(handle, [(field, 0) for field in _ERROR_TOTALS])
        self._per_link = Fields(handle, [(field, link) for field in _LINK_ERRORS for link in self._links])
        # A driver refuses a newer structure than it knows, and the first has a call of its own.
        self._fabric = Query(
            partial(self._fabric_state, pynvml.nvmlDeviceGetGpuFabricInfoV, pynvml.c_nvmlGpuFabricInfo_v3_t),
            partial(self._fabric_state, pynvml.nvmlDeviceGetGpuFabricInfoV, pynvml.c_nvmlGpuFabricInfo_v2_t),
            lambda: self._fabric_state(pynvml.nvmlDeviceGetGpuFabricInfo, pynvml.c_nvmlGpuFabricInfo_t),
        )

    def states(self) -> tuple[int | None, tuple[int, ...] | None]:
        """How many links are up, and which are down."""
        down, unread = [], False
        for link in tuple(self._links):
            try:
                if pynvml.nvmlDeviceGetNvLinkState(self._handle, link) not in _UP_STATES:
                    down.append(link)
            except pynvml.NVMLError as error:
                if error.value in GONE:
                    raise GpuLostError(GONE[error.value]) from None
                if error.value in _ABSENT:
                    self._links.remove(link)
                else:
                    unread = True
        # Under MIG the driver answers "not supported" for links that exist.
        if unread or (self._mig and not self._links):
            return None, tuple(down) or None
        return len(self._links) - len(down), tuple(down)

    def errors(self) -> int | None:
        """None if any counter fails, since a sum that lacks one would seem to rise when it is back."""
        if not self._links:
            return None
        fields, entries = self._totals, self._totals.read()
        if not fields.ids:
            fields, entries = self._per_link, self._per_link.read()
        if not entries or len(entries) < len(fields.ids):
            return None
        return number(sum(number(value_of(entry)) or 0 for entry in entries.values()))

    def fabric(self) -> str | None:
        state: str | None = self._fabric()
        return state if self._fabric.supported else "none"

    def _fabric_state(self, call: Any, structure: Any) -> str | None:
        info = structure()
        call(self._handle, ctypes.byref(info))
        if info.state != _FABRIC_COMPLETED:
            return _FABRIC_STATES.get(info.state)
        if info.status != pynvml.NVML_SUCCESS:
            return "failed"
        return "unhealthy" if getattr(info, "healthSummary", None) == _FABRIC_UNHEALTHY else "ok"
