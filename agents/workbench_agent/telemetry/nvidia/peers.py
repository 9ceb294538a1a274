"""How many of the node's other GPUs each one can access over NVLink.

The question touches two GPUs, and blocks if either hangs. So a thread of its own asks it, and no GPU's thread waits.
"""

import math
import threading
import time
from contextlib import suppress
from typing import Any

import pynvml

_EVERY_S = 300.0
_PATIENCE_S = 0.05


class NvLinkPeers:
    def __init__(self) -> None:
        self._handles: dict[int, Any] = {}
        self._counts: dict[int, int] = {}
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._asked_s = -math.inf

    def add(self, gpu: int, handle: Any) -> None:
        with self._lock:
            self._handles = self._handles | {gpu: handle}
            self._asked_s = -math.inf

    def count(self, gpu: int) -> int | None:
        """None for a lone GPU, or where the driver does not say. An answer of 0 is not kept for the next time."""
        with self._lock:
            is_due = time.monotonic() - self._asked_s > _EVERY_S or self._counts.get(gpu) == 0
            if is_due and not (self._thread and self._thread.is_alive()):
                self._asked_s = time.monotonic()
                self._thread = threading.Thread(target=self._ask, args=(self._handles,), daemon=True)
                self._thread.start()
                self._thread.join(_PATIENCE_S)
            return self._counts.get(gpu)

    def _ask(self, handles: dict[int, Any]) -> None:
        counts = {}
        for gpu, handle in handles.items():
            with suppress(pynvml.NVMLError):
                others = (other for index, other in handles.items() if index != gpu)
                kind = pynvml.NVML_P2P_CAPS_INDEX_NVLINK
                if answers := [pynvml.nvmlDeviceGetP2PStatus(handle, other, kind) for other in others]:
                    counts[gpu] = answers.count(pynvml.NVML_P2P_STATUS_OK)
        self._counts = counts
