"""The NUMA node that a GPU is attached to, as sysfs gives it."""

from pathlib import Path
from typing import NamedTuple


class NumaNode(NamedTuple):
    number: int
    cores: frozenset[int]


def numa_node_of(pci_bus_id: str | None, sysfs: Path) -> NumaNode | None:
    """None where the kernel does not know, as in many virtual machines."""
    try:
        # NVML writes 00000000:3B:00.0 where sysfs has 0000:3b:00.0.
        domain, _, address = (pci_bus_id or "").lower().partition(":")
        device = sysfs / "bus/pci/devices" / f"{int(domain, 16):04x}:{address}"
        number = int((device / "numa_node").read_text())
        cores = _parse_core_list((device / "local_cpulist").read_text())
    except (OSError, ValueError):
        return None
    return NumaNode(number, cores) if number >= 0 else None


def _parse_core_list(text: str) -> frozenset[int]:
    """Such as 0-31,64-95."""
    cores: set[int] = set()
    for part in text.strip().split(","):
        first, _, last = part.partition("-")
        cores.update(range(int(first), int(last or first) + 1))
    return frozenset(cores)
