"""What the sampler needs from a GPU vendor's library. A vendor is a module that is listed in `VENDORS`."""

from collections.abc import Mapping
from typing import Protocol

from workbench.protocol.events import Alert, Diagnostics, Gpu
from workbench_agent.telemetry.messages import Identity, SamplerReady, Send

VENDORS = {"nvidia": "workbench_agent.telemetry.nvidia.driver"}


class GpuLostError(Exception):
    """The whole GPU is gone. The text is the reason, as a clause."""


class GpuForbiddenError(Exception):
    """The driver counts this GPU, but it belongs to another job or container."""


class GpuSource(Protocol):
    """One GPU, read from one thread. A reading that fails is None. Any call may block, or raise `GpuLostError`."""

    @property
    def identity(self) -> Identity: ...

    def sample(self) -> Gpu:
        """Of each process it gives the id and the memory. The sampler adds what the kernel knows."""

    def diagnostics(self) -> Diagnostics: ...


class Vendor(Protocol):
    def start(self) -> SamplerReady | Alert:
        """Loads the library, and counts its GPUs or says why it cannot."""

    def open_gpu(self, gpu: int, uuids: Mapping[int, str], send: Send) -> GpuSource:
        """The GPU that had this index when `uuids` were read. Errors that the driver pushes later go to `send`."""
