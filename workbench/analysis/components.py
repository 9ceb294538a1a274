"""The kinds of hardware that a test can find slow, and what follows from that for each."""

from typing import NamedTuple

from workbench.analysis.results import Action, Code
from workbench.catalog.base import Component

HELD_BACK: tuple[Code, ...] = ("thermal_throttle", "power_throttle", "foreign_load")


class ComponentTraits(NamedTuple):
    scatter: float  # by which healthy ones differ in one test, as a fraction
    causes: tuple[Code, ...]  # the findings that explain a slow one, the likeliest first
    action: Action  # the most that a slow one can call for
    remedy: str
    code: Code = "slow_gpu"  # of a slow one; `slow_gpu` becomes `slow_node` for a whole node
    spoils_others: bool = True  # it would slow a job on several nodes


COMPONENTS: dict[Component, ComponentTraits] = {
    "compute": ComponentTraits(
        0.008,
        HELD_BACK,
        "replace",
        "Move it to another slot: if the slowness follows it, return it.",
        spoils_others=False,
    ),
    "memory": ComponentTraits(
        0.008,
        HELD_BACK,
        "replace",
        "Check its memory clock and temperature; if both are normal, return it.",
        spoils_others=False,
    ),
    "pcie": ComponentTraits(
        0.02,
        ("pcie_degraded", "foreign_load"),
        "fix",
        "Check its PCIe link, riser and NUMA node: nvidia-smi -q, and nvidia-smi topo -m.",
    ),
    "nvlink": ComponentTraits(
        0.02,
        ("nvlink", "pcie_degraded", "foreign_load"),
        "fix",
        "Check its links to the other GPUs: nvidia-smi nvlink -s, and nvidia-smi topo -m.",
        "slow_link",
    ),
    "network": ComponentTraits(
        0.02,
        ("rdma_port", "socket_fallback", "pcie_degraded", "nvlink"),
        "fix",
        "Check the network adapter nearest to it, with its cable and switch port: ibstat, ethtool.",
        "slow_link",
    ),
    "storage": ComponentTraits(
        0.1,
        (),
        "fix",
        "Check the drive's health, temperature and PCIe link, and its RAID's state: nvme smart-log, /proc/mdstat.",
        "slow_storage",
        spoils_others=False,
    ),
}
