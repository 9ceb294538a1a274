"""The codes of alerts, gaps and notes.

To the type checker each is a closed set, so a misspelt code is an error. At run time each is any string, because a
recording or an agent of a later version may hold codes that this one does not know.
"""

from typing import TYPE_CHECKING, Literal, TypeAlias

if TYPE_CHECKING:
    AlertCode: TypeAlias = Literal[
        # The driver and the sampler.
        "driver_failed",
        "driver_library",
        "driver_mismatch",
        "driver_not_loaded",
        "driver_permission",
        "driver_stalled",
        "driver_starting",
        "gpu_lost",
        "gpu_stalled",
        "gpu_unidentified",
        "kernel_log",
        "mig",
        "no_driver",
        "no_gpus",
        "sampler_crashed",
        "sxid",
        "visible_devices",
        "xid",
        "xid_unwatched",
        # Lines of the kernel log, beside Xids.
        "adapter_fault",
        "booted",
        "disk_error",
        "driver_loaded",
        "gpu_off_bus",
        "gpu_rejected",
        "kernel_fault",
        "memory_error",
        "nvlink_discovery",
        "out_of_memory",
        "pcie_error",
        # Faults that an agent remembers for a viewer that was not there.
        "hw_slowdown",
        "hw_thermal",
        "port_down",
        "power_brake",
        "sw_thermal",
        # Links and agents.
        "abandoned",
        "allocation",
        "busy",
        "history",
        "left_out",
        "malformed",
        "repeated",
        "restarted",
        "shaping",
        "unreachable",
        # Suites, recordings and imports.
        "disk",
        "import",
        "suite",
        "unweighed",
    ]
    GapCode: TypeAlias = Literal["damaged"]
    NoteCode: TypeAlias = Literal[
        "collective_left_out",
        "mode_left_out",
        "sweep_levelled_off",
        "sweep_out_of_memory",
    ]
else:
    AlertCode = GapCode = NoteCode = str
