"""SM and tensor activity from GPM, on Hopper and newer."""

import time
from typing import Any

import pynvml

from workbench_agent.telemetry.nvidia.queries import Query

MIN_SPAN_S = 0.11  # GPM's counters refresh every 100 ms
METRICS = (pynvml.NVML_GPM_METRIC_SM_UTIL, pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL)


class GpmActivity:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._request: Any = None
        self._older: Any = None
        self._newer: Any = None
        self._previous_s: float | None = None
        self._query = Query(self._measure)

    def shares(self) -> tuple[float | None, float | None]:
        """Percentages since the previous call."""
        return self._query() or (None, None)

    def forget(self) -> None:
        self._previous_s = None

    def _measure(self) -> tuple[float | None, ...] | None:
        if self._previous_s is not None and time.monotonic() - self._previous_s < MIN_SPAN_S:
            return None
        request = self._request = self._request or self._prepare()
        # Forgotten first, so that a failure leaves no half-written sample to measure from.
        previous_s, self._previous_s = self._previous_s, None
        pynvml.nvmlGpmSampleGet(self._handle, self._newer)
        self._previous_s = time.monotonic()
        request.sample1, request.sample2 = self._older, self._newer
        self._older, self._newer = self._newer, self._older
        if previous_s is None:
            return None
        pynvml.nvmlGpmMetricsGet(request)
        return tuple(
            round(metric.value, 1) if metric.nvmlReturn == pynvml.NVML_SUCCESS and 0 <= metric.value <= 100 else None
            for metric in request.metrics[: len(METRICS)]
        )

    def _prepare(self) -> Any:
        if not pynvml.nvmlGpmQueryDeviceSupport(self._handle).isSupportedDevice:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        self._older = pynvml.nvmlGpmSampleAlloc()
        self._newer = pynvml.nvmlGpmSampleAlloc()
        request = pynvml.c_nvmlGpmMetricsGet_t()
        request.version = pynvml.NVML_GPM_METRICS_GET_VERSION
        request.numMetrics = len(METRICS)
        for place, metric in enumerate(METRICS):
            request.metrics[place].metricId = metric
        return request
