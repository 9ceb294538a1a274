"""What the PCI bus says about the node's GPUs, whatever their driver says."""

import os
from collections.abc import Mapping
from pathlib import Path

from workbench_agent.telemetry.processes import in_pid_namespace
from workbench_agent.telemetry.sysfs import parse_count, read_text

_NVIDIA = "0x10de"
_HOST_DRIVERS = ("nvidia", "nouveau")  # the second keeps the first from starting
_GPU_CLASSES = ("0x0300", "0x0302")  # VGA and 3D controllers; an NVSwitch is a bridge


def short_address(address: str) -> str:
    """As an Xid gives it, 0000:3b:00. NVML writes 00000000:3B:00.0, and sysfs 0000:3b:00.0."""
    domain, _, rest = address.lower().partition(".")[0].partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}"


def card_width(sysfs: Path, address: str | None) -> int | None:
    """The card's own number of lanes. sysfs gives 0 or 255 where it is not known."""
    if address is None:
        return None
    width = parse_count(read_text(sysfs / "bus/pci/devices" / f"{short_address(address)}.0" / "max_link_width"))
    return width if width and width <= 32 else None


def count_gpus(sysfs: Path) -> int | None:
    """Virtual functions are left out, and so are GPUs that a driver such as vfio-pci holds for a guest."""
    try:
        devices = list((sysfs / "bus/pci/devices").iterdir())
    except OSError:
        return None
    return sum(map(_is_gpu, devices))


def gpus_hidden(listed: int, on_bus: int | None, environ: Mapping[str, str], dev: Path = Path("/dev")) -> bool:
    """Whether a container or a cgroup may be why the driver lists only `listed` GPUs."""
    if listed == on_bus:
        return False
    visible = environ.get("NVIDIA_VISIBLE_DEVICES")
    if visible == "all":
        return False
    allocated = environ.get("SLURM_STEP_GPUS") or environ.get("SLURM_JOB_GPUS")
    if visible is not None or (allocated and len(allocated.split(",")) == listed):
        return True
    device_files = list(dev.glob("nvidia[0-9]*"))
    # access() obeys the device cgroup, and unlike open() it does not wake the GPU.
    if not all(os.access(path, os.R_OK) for path in device_files):
        return True
    return in_pid_namespace() and 0 < len(device_files) < (on_bus or 0)


def _is_gpu(device: Path) -> bool:
    if read_text(device / "vendor") != _NVIDIA or not (read_text(device / "class") or "").startswith(_GPU_CLASSES):
        return False
    driver = device / "driver"
    return not (device / "physfn").exists() and (not driver.is_symlink() or driver.readlink().name in _HOST_DRIVERS)
