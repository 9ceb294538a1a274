"""What the PCI bus says about the node's GPUs, switches and adapters, whatever their drivers say."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from workbench.protocol.events import Device
from workbench.protocol.pci import link_gb_s, short_address
from workbench_agent.telemetry.processes import in_pid_namespace
from workbench_agent.telemetry.sysfs import parse_count, read_text

_NVIDIA, _MELLANOX = "0x10de", "0x15b3"
_HOST_DRIVERS = ("nvidia", "nouveau", "nvidia-nvswitch", "mlx5_core", "mlx4_core")  # nouveau keeps nvidia from starting
_GPU_CLASSES = ("0x0300", "0x0302")  # VGA and 3D controllers
_SWITCH, _INFINIBAND, _ETHERNET, _NVME = "0x0680", "0x0207", "0x0200", "0x0108"
_GENERATIONS = {"2.5": 1, "5": 2, "8": 3, "16": 4, "32": 5, "64": 6, "128": 7}  # by GT/s
ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
# By vendor and class.
_OTHER_MAKERS: dict[tuple[str | None, str], str] = {
    ("0x1002", "0x0302"): "AMD",
    ("0x1002", "0x0380"): "AMD",
    ("0x1002", "0x1200"): "AMD",
    ("0x1da3", "0x1200"): "Intel Gaudi",
    ("0x8086", "0x0380"): "Intel",
}


class Bus(msgspec.Struct, frozen=True):
    """All is None where the bus cannot be read."""

    gpus: int | None = None
    nvswitches: int | None = None
    adapters: tuple[str, ...] | None = None


class Link(NamedTuple):
    generation: int
    width: int


def read_bus(sysfs: Path) -> Bus:
    """Virtual functions are left out, and so are devices that a driver such as vfio-pci holds for a guest."""
    try:
        devices = sorted((sysfs / "bus/pci/devices").iterdir())
    except OSError:
        return Bus()
    gpus, nvswitches, adapters = 0, 0, []
    for device in devices:
        vendor = read_text(device / "vendor")
        if vendor not in (_NVIDIA, _MELLANOX) or not _is_for_this_host(device):
            continue
        kind = (read_text(device / "class") or "")[:6]
        if vendor == _NVIDIA:
            gpus += kind in _GPU_CLASSES
            nvswitches += kind == _SWITCH
        elif _should_have_rdma_device(device, kind):
            adapters.append(device.name)
    return Bus(gpus, nvswitches, tuple(adapters))


def endpoints(sysfs: Path) -> Iterator[tuple[Path, str]]:
    """The GPUs, adapters and drives on the bus, each with its role. Other makers' adapters go by their RDMA device."""
    for device in sorted(sysfs.glob("bus/pci/devices/*")):
        vendor, kind = read_text(device / "vendor"), (read_text(device / "class") or "")[:6]
        if vendor == _NVIDIA and kind in _GPU_CLASSES and is_own_function(device):
            yield device, "gpu"
        elif (kind == _NVME or (vendor == _MELLANOX and kind in (_INFINIBAND, _ETHERNET))) and is_own_function(device):
            yield device, "drive" if kind == _NVME else "adapter"


def is_own_function(device: Path) -> bool:
    """A virtual function has no link of its own."""
    return not (device / "physfn").exists()


def with_links(device: Device, sysfs: Path) -> Device:
    """Adds the card's own number of lanes, and the slowest link on its way to the CPU."""
    if device.pci_bus_id is None:
        return device
    folder = sysfs / "bus/pci/devices" / f"{short_address(device.pci_bus_id)}.0"
    slowest = _slowest_link(folder, is_guest=device.virtualization in ("passthrough", "vgpu"))
    return msgspec.structs.replace(
        device,
        card_pcie_width=_width(folder / "max_link_width"),
        path_pcie_gen=slowest.generation if slowest else None,
        path_pcie_width=slowest.width if slowest else None,
    )


def other_accelerators(sysfs: Path) -> tuple[str, ...] | None:
    """The maker of each GPU or accelerator that is not NVIDIA's. Display adapters are left out."""
    devices = sorted((sysfs / "bus/pci/devices").glob("*"))
    kinds = ((read_text(each / "vendor"), (read_text(each / "class") or "")[:6]) for each in devices)
    return tuple(_OTHER_MAKERS[kind] for kind in kinds if kind in _OTHER_MAKERS) or None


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


def _is_for_this_host(device: Path) -> bool:
    driver = device / "driver"
    return is_own_function(device) and (not driver.is_symlink() or driver.readlink().name in _HOST_DRIVERS)


def _should_have_rdma_device(device: Path, kind: str) -> bool:
    """An Ethernet function that works may be bonded or have RDMA off. A device may be in another network namespace."""
    if any(device.glob("infiniband/*")):
        return True
    if (device / "infiniband_verbs").exists():
        return False
    return kind == _INFINIBAND or (kind == _ETHERNET and not (device / "net").exists())


def _slowest_link(gpu: Path, *, is_guest: bool) -> Link | None:
    """By what the ports allow, so that a link that trained badly is no excuse. A guest's owner cannot mend one."""
    folder = gpu.resolve()
    bridges = [each for each in folder.parents if ADDRESS.fullmatch(each.name)]
    path, links = [folder, *bridges], []
    # Each link joins a device, or a switch's upstream port, to the port above it.
    for below, above in zip(path[::2], path[1::2], strict=False):
        limit = "current" if is_guest and below != folder else "max"
        ends = [end for end in (read_link(below, limit), read_link(above, limit)) if end]
        if len(ends) == 2:
            links.append(Link(min(end.generation for end in ends), min(end.width for end in ends)))
    return min(links, key=lambda link: link_gb_s(*link), default=None)


def read_link(port: Path, limit: str, *, has_limits: bool = False) -> Link | None:
    """`limit` is "max" or "current". A hypervisor's emulated port reads Gen1 ×1, and so has no limits."""
    speed = (read_text(port / f"{limit}_link_speed") or "").partition(" ")[0].removesuffix(".0")
    generation, width = _GENERATIONS.get(speed), _width(port / f"{limit}_link_width")
    return Link(generation, width) if generation and width and (has_limits or (generation, width) != (1, 1)) else None


def _width(path: Path) -> int | None:
    """sysfs gives 0 or 255 where it is not known."""
    width = parse_count(read_text(path))
    return width if width and width <= 32 else None
