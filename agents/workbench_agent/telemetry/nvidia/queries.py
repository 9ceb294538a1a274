"""Calls to NVML that fail alone: a failure is None, unless it says that the whole GPU is gone."""

from collections.abc import Callable
from typing import Any

import pynvml

from workbench_agent.telemetry.vendor import GpuLostError

GONE = {
    pynvml.NVML_ERROR_GPU_IS_LOST: "it has fallen off the bus",
    pynvml.NVML_ERROR_RESET_REQUIRED: "it needs a reset",
}
# Asking again would get the same answer.
PERMANENT = {
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    pynvml.NVML_ERROR_DEPRECATED,
}


class Query:
    """One reading, with the calls that give it on different drivers, newest first."""

    def __init__(self, *calls: Callable[[], Any]) -> None:
        self._calls = list(calls)
        self.failed = False  # the last answer was "unknown error", which a healthy GPU does not give

    @property
    def supported(self) -> bool:
        return bool(self._calls)

    def __call__(self) -> Any:
        self.failed = False
        while self._calls:
            try:
                return self._calls[0]()
            except pynvml.NVMLError as error:
                if error.value in GONE:
                    raise GpuLostError(GONE[error.value]) from None
                if error.value not in PERMANENT:
                    self.failed = error.value == pynvml.NVML_ERROR_UNKNOWN
                    return None
            except UnicodeDecodeError:  # the name, under WSL
                return None
            except AttributeError:  # the binding drops old names too
                pass
            del self._calls[0]
        return None


def once(*calls: Callable[[], Any]) -> Any:
    return Query(*calls)()


def text(value: str | None) -> str | None:
    return value.strip() or None if value else None


def number(value: int | None) -> int | None:
    """NVML writes all ones into an unsigned value that is not available."""
    return None if value is None or value == 2**32 - 1 or value >= 2**63 else value


def thousandths(value: int | None) -> float | None:
    """Watts from mW, joules from mJ."""
    return None if value is None or number(value) is None else round(value / 1000, 1)
