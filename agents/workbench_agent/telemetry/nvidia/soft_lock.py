"""The GPUs' threads take turns while that is quick.

Every call to NVML lets go of the interpreter's lock. Threads that run at once pass it from core to core at each call,
which costs more CPU than the readings do.
"""

import threading
import time

PATIENCE_S = 0.005

_LOCK = threading.Lock()


class SoftLock:
    """A lock that a thread goes on without, when the thread that holds it is slow or blocked."""

    def __enter__(self) -> None:
        self._held = _LOCK.acquire(timeout=PATIENCE_S)

    def __exit__(self, *_: object) -> None:
        if self._held:
            _LOCK.release()

    def sleep(self, seconds: float) -> None:
        self.__exit__()
        time.sleep(seconds)
        self.__enter__()
