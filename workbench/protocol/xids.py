"""What each Xid error means, and how grave it is. The classes follow the first action in NVIDIA's Xid catalogue."""

from typing import Literal, NamedTuple

from workbench.protocol.events import Alert, Level

RECENT_S = 24 * 3600.0  # an Xid from before a recording is reported for this long


class XidClass(NamedTuple):
    level: Level
    action: Literal["replace", "fix", "retest"] | None
    remedy: str


_APPLICATION = XidClass("info", None, "Restart the program. Suspect the GPU only if other programs raise it too.")
_HARMLESS = XidClass("info", None, "It needs no action by itself.")
_WATCH = XidClass("warning", "retest", "Read dmesg around that time. If it comes back, report the GPU.")
_RESET_SOON = XidClass("warning", "fix", "Reset the GPU when it is next free.")
_RESET = XidClass("error", "fix", "Drain the node and reset the GPU. If it comes back, report the GPU.")
_REPORT = XidClass("error", "replace", "Restart the node, and send its vendor the output of nvidia-bug-report.sh.")
_UNKNOWN = XidClass("error", "retest", "Look it up in NVIDIA's Xid catalogue, and read dmesg around that time.")
_RESET_SWITCH = XidClass("error", "fix", "Drain and restart the node. If it comes back, report the GPU baseboard.")
_WATCH_SWITCH = XidClass("warning", "retest", "Read Fabric Manager's log. If it comes back, report the GPU baseboard.")

_NVLINK_5 = range(144, 151)
_CLASSES = {
    **dict.fromkeys((8, 11, 13, 31, 32, 68, 69, 94), _APPLICATION),
    **dict.fromkeys((37, 38, 43, 44, 45, 66, 67, 93, 106, 107, 137, 141, 152, 153, 157, 160, 161), _HARMLESS),
    **dict.fromkeys((48, 62, 74, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158), _RESET),
    **dict.fromkeys((64, 79), _REPORT),
    **dict.fromkeys((92, 121), _WATCH),
    **dict.fromkeys((63, 154), _RESET_SOON),
}
_MEANINGS = {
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
    48: "double-bit ECC error; the GPU needs a reset",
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
    154: "the recovery action that the GPU needs has changed",
    155: "an NVLink went down",
}


def classify(xid: int | None, *, fatal: bool | None = None, switch: bool = False) -> XidClass:
    """Only the kernel log says whether an NVLink 5 error or an NVSwitch's SXid is `fatal`."""
    if switch:
        return _RESET_SWITCH if fatal else _WATCH_SWITCH
    if xid in _NVLINK_5:
        return _RESET if fatal else _WATCH
    return _CLASSES.get(xid or 0, _UNKNOWN)


def xid_alert(gpu: int | None, xid: int, *, fatal: bool | None = None, address: str = "") -> Alert:
    """A GPU that the agent does not list has no index, and goes by its PCI `address`."""
    place = f"the GPU at {address}" if gpu is None else f"GPU {gpu}"
    meaning = _MEANINGS.get(xid, "see dmesg and NVIDIA's Xid catalogue")
    message = f"Xid {xid} on {place}: {_qualified(meaning, fatal)}."
    return Alert(level=classify(xid, fatal=fatal).level, code="xid", gpu=gpu, xid=xid, fatal=fatal, message=message)


def sxid_alert(sxid: int, *, fatal: bool | None, address: str) -> Alert:
    message = f"SXid {sxid} on the NVSwitch at {address}: {_qualified('switch error', fatal)}."
    level = classify(sxid, fatal=fatal, switch=True).level
    return Alert(level=level, code="sxid", xid=sxid, fatal=fatal, message=message)


def _qualified(meaning: str, fatal: bool | None) -> str:
    if fatal is None:
        return meaning
    return f"{meaning} ({'fatal' if fatal else 'not fatal'})"
