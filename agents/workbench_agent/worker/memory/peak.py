"""This process's memory: its peak over a stretch of work, and how running out looks."""

import contextlib
import ctypes
import gc
from pathlib import Path

# torch raises a plain RuntimeError for the host's allocator, cuBLAS, cuDNN and NCCL.
_SIGNS = ("out of memory", "can't allocate memory", "bad_alloc", "_ALLOC_FAILED", "_ALLOCATION_FAILED")


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in _SIGNS)
    )


def release_freed() -> None:
    gc.collect()
    with contextlib.suppress(AttributeError):  # only glibc keeps freed pages this way, and only it has the call
        ctypes.CDLL(None).malloc_trim(0)


class PeakRss:
    """The peak of resident memory from now on, whatever the process held before."""

    def __init__(self) -> None:
        release_freed()
        try:
            Path("/proc/self/clear_refs").write_text("5")
            self._was_reset = True
        except OSError:
            self._was_reset = False

    def mib(self) -> float | None:
        """None where the kernel would not reset its mark, which might then belong to earlier work."""
        if self._was_reset:
            for line in Path("/proc/self/status").read_text(errors="replace").splitlines():
                if line.startswith("VmHWM:"):
                    return int(line.split()[1]) / 1024
        return None
