"""What each Xid and SXid means, how grave it is, and what ends it.

The classes follow the first action in NVIDIA's Xid catalogue. It gives none for 162 to 176, so those are our own.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from workbench.protocol.events import Alert, Level

RECENT_S = 24 * 3600.0  # what is harmless, or has ended, is reported for this long
_DRIVER_FAULTS = ("xid", "sxid", "gpu_off_bus", "gpu_rejected", "nvlink_discovery")
HOST_FAULTS = ("pcie_error", "memory_error", "kernel_fault", "out_of_memory", "disk_error", "adapter_fault")
LOG_FAULTS = (*_DRIVER_FAULTS, *HOST_FAULTS)
LOG_RESTARTS = ("booted", "driver_loaded")
RECOVERY_ACTIONS = {
    0: "none",
    1: "reset the GPU",
    2: "reboot the node",
    3: "drain its peer-to-peer traffic",
    4: "drain and reset the GPU",
    5: "recover the IMEX domain",
    6: "reset the GPU's PCIe bus",
    7: "reboot the system",
}
# The driver refuses to reset a GPU that any program has open, and the agent is one.
HOW_TO_RESET = "Drain the node, stop its workbench-agent, and reset the GPU with nvidia-smi -r."


class XidClass(NamedTuple):
    level: Level
    action: Literal["replace", "fix", "retest"] | None
    remedy: str


_APPLICATION = XidClass("info", None, "Restart the program. Suspect the GPU only if other programs raise it too.")
_HARMLESS = XidClass("info", None, "It needs no action by itself.")
_WATCH = XidClass("warning", "retest", "Read dmesg around that time. If it comes back, report the GPU.")
_WORN = XidClass("warning", "fix", "Ask its vendor about the GPU's power smoothing, or turn that off.")
_RESET_SOON = XidClass("warning", "fix", "When the GPU is next free, stop workbench-agent and reset it.")
_RESET = XidClass("error", "fix", f"{HOW_TO_RESET} If it comes back, report the GPU.")
_CABLE = XidClass("error", "fix", "Power the node off, and connect the GPU's power cables.")
_REPORT = XidClass("error", "replace", "Restart the node, and send its vendor the output of nvidia-bug-report.sh.")
_UNKNOWN = XidClass("error", "retest", "Look it up in NVIDIA's Xid catalogue, and read dmesg around that time.")
_RESET_SWITCH = XidClass("error", "fix", "Drain and restart the node. If it comes back, report the GPU baseboard.")
_WATCH_SWITCH = XidClass("warning", "retest", "Read Fabric Manager's log. If it comes back, report the GPU baseboard.")

RECOVERY_CHANGED = 154
_NVLINK_5 = range(144, 151)
_RESTART_THE_PROGRAM = (
    *(8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 88, 89, 94, 139),
    *range(82, 87),
    *range(96, 106),
    *range(126, 136),
)
_CLASSES = {
    **dict.fromkeys(_RESTART_THE_PROGRAM, _APPLICATION),
    **dict.fromkeys((37, 38, 43, 44, 45, 66, 67, 93, 106, 107, 137, 141, 152, 153, 157, 160, 161, 162, 163), _HARMLESS),
    **dict.fromkeys((46, 48, 62, 74, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158, 171, 172, 173, 175), _RESET),
    **dict.fromkeys((64, 79), _REPORT),
    **dict.fromkeys((92, 121, 176), _WATCH),
    **dict.fromkeys((63, RECOVERY_CHANGED), _RESET_SOON),
    **dict.fromkeys((164, 165), _WORN),
    54: _CABLE,
}
_MEANINGS = {
    **dict.fromkeys(_RESTART_THE_PROGRAM, "an engine of the GPU stopped an application's work"),
    8: "the GPU stopped processing",
    11: "invalid or corrupted command stream",
    13: "graphics engine exception, usually an application's bad memory access or instruction",
    31: "GPU memory page fault, usually an application's illegal address",
    32: "corrupted command stream, often a PCIe fault",
    37: "driver firmware error",
    38: "driver firmware error",
    43: "an application's fault stopped its work on the GPU",
    44: "graphics engine fault during a context switch",
    45: "work was cleaned up after an earlier error or a killed application",
    46: "the GPU stopped processing, and needs a reset",
    48: "double-bit ECC error; the GPU needs a reset",
    54: "its auxiliary power is not connected",
    61: "internal microcontroller warning",
    62: "internal microcontroller halt; the GPU needs a reset",
    63: "a memory row or page was marked for remapping, which takes effect at the next reset",
    64: "a faulty memory row or page could not be remapped",
    68: "video decoder exception",
    69: "graphics engine class error",
    74: "NVLink error",
    79: "the GPU has fallen off the bus",
    92: "high rate of single-bit ECC errors",
    94: "contained memory error; the affected application must restart",
    95: "uncontained memory error; the GPU needs a reset",
    109: "context switch timeout",
    110: "security fault",
    119: "the GPU's system processor (GSP) did not answer in time",
    120: "error in the GPU's system processor (GSP)",
    121: "corrected error on the chip-to-chip link",
    136: "an NVLink failed to train",
    137: "an application's illegal access over NVLink",
    140: "unrecovered ECC error; the GPU needs a reset",
    143: "the GPU failed to initialise",
    **dict.fromkeys(_NVLINK_5, "NVLink error"),
    RECOVERY_CHANGED: "the recovery action that the GPU needs has changed",
    155: "an NVLink went down",
    162: "power smoothing is on again",
    163: "power smoothing was turned off",
    164: "power smoothing is near the end of its life",
    165: "power smoothing is at the end of its life",
    171: "uncorrectable error in the GPU's DRAM",
    172: "uncorrectable error in the GPU's SRAM",
    173: "the chip-to-chip link failed",
    175: "the GPU's memory failed",
    176: "corrected PCIe errors",
}

SWITCH_SLOWDOWN, _SWITCH_COOLED, _SWITCH_HARMLESS = 10004, 10005, 22013
# The driver prints these with neither "Fatal" nor "Non-fatal".
FATAL_SXIDS = {
    10006: "it shut down from heat",
    10007: "its I/O failed",
    **dict.fromkeys((26001, 26002, 26003, 26004, 26006, 26007, 26008), "its controller failed"),
}
THERMAL_SXIDS = {SWITCH_SLOWDOWN: "it slowed down from heat", _SWITCH_COOLED: "its thermal slowdown ended"}


def class_of(alert: Alert) -> XidClass:
    """The class of an Xid or SXid. Only the kernel log says whether one is fatal, or names a recovery action."""
    if alert.code == "sxid":
        if alert.fatal:
            return _RESET_SWITCH
        return _HARMLESS if alert.xid in (_SWITCH_COOLED, _SWITCH_HARMLESS) else _WATCH_SWITCH
    if alert.xid in _NVLINK_5:
        return _RESET if alert.fatal else _WATCH
    if alert.recovery_action == "none":
        return _HARMLESS
    if alert.recovery_action is not None:
        return XidClass("error", "fix", "Drain the node, stop its workbench-agent, and do as the driver advises.")
    return _CLASSES.get(alert.xid or 0, _UNKNOWN)


def xid_alert(
    gpu: int | None,
    xid: int,
    *,
    fatal: bool | None = None,
    address: str | None = None,
    recovery_action: str | None = None,
) -> Alert:
    """A GPU that the agent does not list has no index, and goes by its PCI `address`."""
    place = f"the GPU at {address}" if gpu is None else f"GPU {gpu}"
    meaning = _MEANINGS.get(xid, "see dmesg and NVIDIA's Xid catalogue")
    if recovery_action is not None:
        meaning += f' to "{recovery_action}"'
    message = f"Xid {xid} on {place}: {_qualified(meaning, fatal)}."
    return _with_level(
        Alert(
            code="xid",
            gpu=gpu,
            xid=xid,
            fatal=fatal,
            pci_bus_id=address,
            recovery_action=recovery_action,
            message=message,
        )
    )


def sxid_alert(sxid: int, *, fatal: bool | None, address: str) -> Alert:
    meaning = FATAL_SXIDS.get(sxid) or THERMAL_SXIDS.get(sxid, "switch error")
    message = f"SXid {sxid} on the NVSwitch at {address}: {_qualified(meaning, fatal)}."
    return _with_level(Alert(code="sxid", xid=sxid, fatal=fatal, pci_bus_id=address, message=message))


def ends(later: Alert, fault: Alert) -> bool:
    """Whether `later` shows that a fault of the kernel log is over. Age alone ends nothing."""
    if later.code in LOG_RESTARTS:
        return fault.code in (LOG_FAULTS if later.code == "booted" else _DRIVER_FAULTS)
    if later.code != fault.code or device_of(later) != device_of(fault):
        return False
    if later.code == "sxid":
        return (later.xid, fault.xid) == (_SWITCH_COOLED, SWITCH_SLOWDOWN) and not fault.fatal
    if fault.xid == RECOVERY_CHANGED:
        return later.recovery_action not in (None, fault.recovery_action) and fault.recovery_action != "none"
    return later.recovery_action == "none" and class_of(fault) in (_RESET, _RESET_SOON)


def lasts(fault: Alert) -> bool:
    """Whether it stands until something ends it. A host's warning, such as of a task that hung, passes by itself."""
    return fault.level == "error" or (fault.level == "warning" and fault.code not in HOST_FAULTS)


def device_of(alert: Alert) -> int | str | None:
    """The GPU's index, or else the PCI address."""
    return alert.pci_bus_id if alert.gpu is None else alert.gpu


def worth_reporting(alerts: Sequence[Alert], age_s: Callable[[Alert], float]) -> list[Alert]:
    """Of the kernel log's alerts, in their order: each fault that has not ended, and all of the last day."""
    kept = []
    enders: dict[tuple[object, ...], Alert] = {}
    for alert in reversed(alerts):
        is_open = lasts(alert) and not any(ends(later, alert) for later in enders.values())
        if is_open or age_s(alert) <= RECENT_S:
            kept.append(alert)
        if alert.level == "info" and alert.code not in HOST_FAULTS:
            enders[alert.code, alert.xid, device_of(alert)] = alert
    return kept[::-1]


def _with_level(alert: Alert) -> Alert:
    return replace(alert, level=class_of(alert).level)


def _qualified(meaning: str, fatal: bool | None) -> str:
    if fatal is None:
        return meaning
    return f"{meaning} ({'fatal' if fatal else 'not fatal'})"
