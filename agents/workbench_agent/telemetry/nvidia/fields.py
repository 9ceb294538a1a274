"""NVML's field values: many readings in one call, each with a return code of its own."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import pynvml

from workbench_agent.telemetry.nvidia.queries import GONE, PERMANENT, Query
from workbench_agent.telemetry.vendor import GpuLostError

FieldId: TypeAlias = tuple[int, int]  # the field, and its scope, such as an NVLink's number

_MEMBERS = {
    pynvml.NVML_VALUE_TYPE_DOUBLE: "dVal",
    pynvml.NVML_VALUE_TYPE_UNSIGNED_INT: "uiVal",
    pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG: "ulVal",
    pynvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG: "ullVal",
    pynvml.NVML_VALUE_TYPE_SIGNED_LONG_LONG: "sllVal",
    pynvml.NVML_VALUE_TYPE_SIGNED_INT: "siVal",
    pynvml.NVML_VALUE_TYPE_UNSIGNED_SHORT: "usVal",
}


class FieldValue(NamedTuple):
    value: int
    timestamp_us: int
    latency_us: int


class Fields:
    """A batch of fields. One that the GPU or the driver does not have is not asked for again."""

    def __init__(self, handle: Any, ids: Iterable[FieldId]) -> None:
        self.ids = list(ids)
        self._query = Query(lambda: pynvml.nvmlDeviceGetFieldValues(handle, self.ids))

    def read(self) -> dict[FieldId, FieldValue]:
        """The entries that could be read."""
        asked = list(self.ids)
        entries = {}
        for field, entry in zip(asked, (self._query() if asked else None) or (), strict=False):
            code = entry.nvmlReturn
            if code == pynvml.NVML_SUCCESS and (member := _MEMBERS.get(entry.valueType)):
                value = getattr(entry.value, member)
                entries[field] = FieldValue(int(value) if abs(value) < 2**64 else 0, entry.timestamp, entry.latencyUsec)
            elif code in GONE:
                raise GpuLostError(GONE[code])
            elif code in PERMANENT or code == pynvml.NVML_ERROR_INVALID_ARGUMENT:  # an id newer than the driver
                self.ids.remove(field)
        return entries
