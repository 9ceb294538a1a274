"""Finds a GPU and reads what does not change."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import groupby
from typing import Any

import pynvml

from workbench.protocol.events import Device
from workbench_agent.telemetry.messages import Identity
from workbench_agent.telemetry.nvidia.queries import Query, number, once, text, thousandths
from workbench_agent.telemetry.vendor import GpuLostError

_CPU_MASK_WORDS = 16  # of 64 CPUs each
_VIRTUALIZATION = {0: "none", 1: "passthrough", 2: "vgpu", 3: "host", 4: "host"}


def find(gpu: int, uuids: Mapping[int, str]) -> Any:
    """The handle of the GPU that had this index when the agent started. Losing a GPU can renumber those after it."""
    expected = uuids.get(gpu)
    try:
        # By index first: a search by UUID may touch other GPUs, a failing one among them.
        handle = pynvml.nvmlDeviceGetHandleByIndex(gpu)
        found = _uuid(handle)
        if found == expected or (expected is None and found not in uuids.values()):
            return handle
    except (pynvml.NVMLError, GpuLostError):
        if expected is None:
            raise
    if expected is None:
        raise GpuLostError("the driver no longer lists it")
    return pynvml.nvmlDeviceGetHandleByUUID(expected)


def memory_query(handle: Any) -> Query:
    """Version 1 counts the driver's reserved memory as used, so it serves only where there is no other."""
    return Query(
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2),
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle),
    )


def describe(gpu: int, handle: Any) -> Identity:
    memory = memory_query(handle)()
    mig = once(lambda: pynvml.nvmlDeviceGetMigMode(handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE)
    pci = once(lambda: pynvml.nvmlDeviceGetPciInfo(handle))
    instances = _instances(handle) if mig else ()
    device = Device(
        gpu=gpu,
        uuid=_uuid(handle),
        model=text(once(lambda: pynvml.nvmlDeviceGetName(handle))),
        pci_bus_id=text(once(lambda: pci.busId)) if pci else None,
        # The lower half is the vendor's id.
        pci_device_id=f"{pci.pciDeviceId >> 16:04x}" if pci and pci.pciDeviceId else None,
        pci_subsystem_id=f"{pci.pciSubSystemId >> 16:04x}" if pci and pci.pciSubSystemId else None,
        c2c=once(lambda: bool(pynvml.nvmlDeviceGetC2cModeInfoV(handle).isC2cEnabled)),
        virtualization=_VIRTUALIZATION.get(once(lambda: pynvml.nvmlDeviceGetVirtualizationMode(handle))),
        max_temp_c=_temperature_limit_c(handle),
        serial=text(once(lambda: pynvml.nvmlDeviceGetSerial(handle))),
        cpu_affinity=_cpu_list(once(lambda: pynvml.nvmlDeviceGetCpuAffinity(handle, _CPU_MASK_WORDS)) or ()),
        vbios=text(once(lambda: pynvml.nvmlDeviceGetVbiosVersion(handle))),
        mem_total_bytes=number(memory.total) or None if memory else None,
        power_limit_w=thousandths(once(lambda: pynvml.nvmlDeviceGetEnforcedPowerLimit(handle))),
        default_power_limit_w=thousandths(once(lambda: pynvml.nvmlDeviceGetPowerManagementDefaultLimit(handle))),
        max_sm_clock_mhz=number(once(lambda: pynvml.nvmlDeviceGetMaxClockInfo(handle, pynvml.NVML_CLOCK_SM))),
        max_pcie_gen=number(once(lambda: pynvml.nvmlDeviceGetMaxPcieLinkGeneration(handle))),
        max_pcie_width=number(once(lambda: pynvml.nvmlDeviceGetMaxPcieLinkWidth(handle))),
        card_pcie_gen=number(once(lambda: pynvml.nvmlDeviceGetGpuMaxPcieLinkGeneration(handle))),
        mig=mig,
        mig_instances=len(instances) if mig else None,
    )
    return Identity(device, instances)


def _temperature_limit_c(handle: Any) -> float | None:
    """The highest for operation, or else the one at which the hardware slows down."""
    kinds = (pynvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX, pynvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)
    limit_c = number(once(*(partial(pynvml.nvmlDeviceGetTemperatureThreshold, handle, kind) for kind in kinds)))
    return float(limit_c) if limit_c and limit_c < 200 else None


def _uuid(handle: Any) -> str | None:
    return text(once(lambda: pynvml.nvmlDeviceGetUUID(handle)))


def _cpu_list(mask: Iterable[int]) -> str | None:
    """In the kernel's notation: 0-19,40-59."""
    cpus = [64 * index + bit for index, word in enumerate(mask) for bit in range(64) if word >> bit & 1]
    ranges = []
    for _, run in groupby(enumerate(cpus), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (cpu for _, cpu in run)
        ranges.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ",".join(ranges) or None


def _instances(handle: Any) -> tuple[str, ...]:
    places = range(once(lambda: pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)) or 0)
    handles = [once(partial(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, place)) for place in places]
    return tuple(uuid for instance in handles if instance and (uuid := _uuid(instance)))
