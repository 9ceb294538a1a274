"""The state of a GPU's NVLinks, and of the fabric that they lead to."""

import ctypes
from functools import partial
from typing import Any, NamedTuple

import pynvml

from workbench_agent.telemetry.nvidia.fields import Fields
from workbench_agent.telemetry.nvidia.queries import GONE, Query, number
from workbench_agent.telemetry.vendor import GpuLostError

_LINK_COUNT = (pynvml.NVML_FI_DEV_NVLINK_LINK_COUNT, 0)
_ABSENT = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_INVALID_ARGUMENT)
_UP_STATES = (1, 2)  # active, and asleep to save power
_CRC_ERRORS = (
    pynvml.NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
    pynvml.NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL,
)
_ERROR_TOTALS = (
    *_CRC_ERRORS,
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
_FABRIC_SUMMARIES = {2: "unhealthy", 3: "degraded"}
# The fields of the health mask: each one's first bit, its width, the values that are faults, and the fault.
_FABRIC_MASK = (
    (4, 2, (1,), "unhealthy"),  # a route
    (8, 4, range(2, 16), "misconfigured"),
    (12, 2, (2,), "misconfigured"),  # no partition is assigned
    (14, 2, (2,), "unmanaged"),  # the global fabric manager is disconnected
    (0, 2, (1,), "degraded"),  # its bandwidth
    (2, 2, (1,), "recovering"),  # a route
    (6, 2, (1,), "recovering"),  # from an access timeout
)


class NvLinkErrors(NamedTuple):
    total: int | None = None
    crc: int | None = None
    recoveries: int | None = None  # and replays


def link_count(handle: Any) -> int | None:
    entry = Fields(handle, [_LINK_COUNT]).read().get(_LINK_COUNT)
    count = None if entry is None else number(entry.value)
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

    def errors(self) -> NvLinkErrors:
        """None if any counter fails, since a sum that lacks one would seem to rise when it is back."""
        if not self._links:
            return NvLinkErrors()
        fields, entries = self._totals, self._totals.read()
        if not fields.ids:
            fields, entries = self._per_link, self._per_link.read()
        if not entries or len(entries) < len(fields.ids):
            return NvLinkErrors()

        def total(*wanted: int) -> int | None:
            return number(sum(number(entry.value) or 0 for (field, _), entry in entries.items() if field in wanted))

        if fields is self._per_link:
            return NvLinkErrors(total(*_LINK_ERRORS), recoveries=total(_LINK_ERRORS[-1]))
        return NvLinkErrors(total(*_ERROR_TOTALS), total(*_CRC_ERRORS), total(*_ERROR_TOTALS[len(_CRC_ERRORS) :]))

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
        mask = getattr(info, "healthMask", 0)
        for shift, width, faulty, fault in _FABRIC_MASK:
            if mask >> shift & (1 << width) - 1 in faulty:
                return fault
        return _FABRIC_SUMMARIES.get(getattr(info, "healthSummary", 0), "ok")
