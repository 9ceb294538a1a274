"""NVIDIA's side of the vendor interface. It tells a machine with no driver from one whose driver is broken."""

import ctypes
from collections.abc import Mapping
from pathlib import Path

import pynvml

from workbench.protocol.codes import AlertCode
from workbench.protocol.events import Alert
from workbench_agent.telemetry.messages import SamplerReady, Send
from workbench_agent.telemetry.nvidia import identity, xids
from workbench_agent.telemetry.nvidia.peers import NvLinkPeers
from workbench_agent.telemetry.nvidia.queries import text
from workbench_agent.telemetry.nvidia.reader import GpuReader
from workbench_agent.telemetry.vendor import GpuForbiddenError, GpuLostError, GpuSource

LIBRARY = "libnvidia-ml.so.1"
KERNEL_DRIVER = Path("/proc/driver/nvidia/version")
_PEERS = NvLinkPeers()

FAULTS: dict[int, tuple[AlertCode, str]] = {
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "driver_not_loaded",
        "The NVIDIA library is installed, but its kernel module is not loaded: try `modprobe nvidia` and read dmesg.",
    ),
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "driver_mismatch",
        "The NVIDIA library and kernel module differ in version, as after an upgrade: reboot, or reload the module.",
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: (
        "driver_permission",
        "This user may not open the NVIDIA driver: check the permissions of /dev/nvidia*.",
    ),
}


def start() -> SamplerReady | Alert:
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError_LibraryNotFound:
        return _without_library()
    except pynvml.NVMLError as error:
        other: tuple[AlertCode, str] = (
            "driver_failed",
            f"The NVIDIA driver did not start ({error}): run nvidia-smi and read dmesg.",
        )
        code, message = FAULTS.get(error.value, other)
        return Alert(level="error", code=code, message=message)
    try:
        return SamplerReady(count, text(pynvml.nvmlSystemGetDriverVersion()))
    except (pynvml.NVMLError, UnicodeDecodeError):
        return SamplerReady(count, None)


def open_gpu(gpu: int, uuids: Mapping[int, str], send: Send) -> GpuSource:
    try:
        handle = identity.find(gpu, uuids)
    except pynvml.NVMLError_NoPermission:
        raise GpuForbiddenError from None
    except pynvml.NVMLError as error:
        raise GpuLostError(str(error)) from None
    reader = GpuReader(handle, identity.describe(gpu, handle), _PEERS)
    _PEERS.add(gpu, handle)
    xids.watch(gpu, handle, send)
    return reader


def _without_library() -> Alert:
    try:
        ctypes.CDLL(LIBRARY)  # the binding hides the loader's reason
    except OSError as error:
        if not (str(error).startswith(LIBRARY) and "No such file" in str(error)):
            message = f"The NVIDIA library does not load ({error}): reinstall the driver."
            return Alert(level="error", code="driver_library", message=message)
    if KERNEL_DRIVER.exists():
        message = (
            f"The NVIDIA kernel module is loaded, but {LIBRARY} is missing: install it, or use `--gpus` in Docker."
        )
        return Alert(level="warning", code="driver_library", message=message)
    return Alert(level="info", code="no_driver", message="No NVIDIA driver is installed: showing the host's figures.")
