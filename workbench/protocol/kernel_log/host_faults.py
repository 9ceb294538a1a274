"""The lines of the kernel log that tell of a fault of the host. A new one is a row of `HOST_RULES`.

An error lasts until the node boots, and a warning passes. An `info` is harmless, unless it keeps coming.
"""

import re
from typing import NamedTuple

from workbench.protocol.codes import AlertCode
from workbench.protocol.events import Alert, Level
from workbench.protocol.text import one_line


class HostFault(NamedTuple):
    """`keyword` is in every line that `pattern` matches. In `message`, `{}` stands for the group called `part`."""

    code: AlertCode
    level: Level
    keyword: str
    pattern: str
    message: str

    def alert(self, found: re.Match[str], _: object) -> Alert:
        part = one_line(found.groupdict().get("part") or "") or None
        return Alert(
            level=self.level, code=self.code, part=part, message=self.message.format(part or "of unknown place")
        )


_PCI = r"(?P<part>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])"
_BUS_ERROR = rf"{_PCI}: (?:AER: )?PCIe Bus Error: severity="
_RECEIVED = rf" error (?:message )?received(?::| from) {_PCI}"
_FATAL, _NOT_FATAL = r"Uncorrect(?:ed|able) \(Fatal\)", r"Uncorrect(?:ed|able) \(Non-Fatal\)"
_ON_A_DIMM = r" (?:.{0,200}? )?on (?:(?:unknown|any) memory|(?P<part>.{1,80}?)(?: \(|$))"
_DISK = r"(?P<part>(?:nvme|sd|vd|xvd|md)[0-9a-z]{1,12})"
_VOLUME = r"\((?:device )?(?!loop|nbd)(?P<part>[\w-]{1,32})[^)]{0,20}\)"
_KILLED = r"ut of memory(?: \([^)]{1,40}\))?: Kill(?:ed)? process [0-9]+ \((?P<part>[^)]{1,20})\)"


def _pcie(level: Level, severity: str, message: str) -> list[HostFault]:
    return [
        HostFault("pcie_error", level, "Bus Error", _BUS_ERROR + severity, message),
        HostFault("pcie_error", level, "AER: ", severity + _RECEIVED, message),
    ]


def _memory(level: Level, keyword: str, pattern: str, message: str) -> HostFault:
    return HostFault("memory_error", level, keyword, pattern, message)


def _kernel(level: Level, keyword: str, pattern: str, message: str) -> HostFault:
    return HostFault("kernel_fault", level, keyword, pattern, message)


def _disk(level: Level, keyword: str, pattern: str, message: str) -> HostFault:
    return HostFault("disk_error", level, keyword, pattern, message)


_MADE_READ_ONLY = "The file system on {} was stopped or made read-only after errors."
HOST_RULES = (
    *_pcie("error", _FATAL, "The PCIe device at {} had a fatal error."),
    *_pcie("warning", _NOT_FATAL, "The PCIe device at {} had an uncorrected error."),
    *_pcie("info", r"Correct(?:ed|able)", "The PCIe device at {} had corrected errors."),
    HostFault(
        "pcie_error",
        "error",
        "AER: ",
        rf"{_PCI}: AER: [Dd]evice recovery failed",
        "The kernel could not recover the devices under the PCIe port at {}.",
    ),
    _memory("error", "EDAC ", rf"EDAC MC[0-9]+: [0-9]+ UE{_ON_A_DIMM}", "The DIMM {} had an uncorrected error."),
    _memory("info", "EDAC ", rf"EDAC MC[0-9]+: [0-9]+ CE{_ON_A_DIMM}", "The DIMM {} had corrected errors."),
    _memory("error", "mce: ", "Uncorrected hardware memory error", "A program met an uncorrected memory error."),
    _memory("error", "Memory failure", "Memory failure: 0x[0-9a-f]+: recovery", "A page of the host's memory failed."),
    _memory("error", "Hardware Error", "Machine Check Exception: ", "A CPU raised a machine check."),
    _kernel("error", "Hardware Error", "event severity: fatal", "The firmware reported a fatal hardware error."),
    _kernel("warning", "Hardware Error", "event severity: recoverable", "The firmware reported a hardware error."),
    # The first digit of the bank's status holds its flags of a valid and an uncorrected error.
    _memory("warning", "Hardware Error", r"Bank [0-9]+: [abef][0-9a-f]{15}", "A CPU logged an uncorrected error."),
    _memory("info", "Hardware Error", "Machine check events logged", "The CPUs logged machine checks."),
    _kernel("error", "LOCKUP", "detected hard LOCKUP", "A CPU locked up with its interrupts off."),
    _kernel("warning", "soft lockup", "BUG: soft lockup - CPU", "A CPU was stuck (soft lockup)."),
    _kernel("warning", "detected stall", r"rcu_\w+ (?:self-)?detected stall", "A CPU was stuck (RCU stall)."),
    _kernel("warning", "blocked for more", r"INFO: task .{1,40} blocked for more than", "A task hung in the kernel."),
    _kernel("error", "Oops", r"\bOops: .{1,120}\[#[0-9]+\]", "The kernel hit a bug (an oops)."),
    _kernel("error", "kernel BUG", "kernel BUG at ", "The kernel hit a bug (an oops)."),
    HostFault("out_of_memory", "info", "ut of memory", f"cgroup o{_KILLED}", "{} was killed at its own memory limit."),
    HostFault("out_of_memory", "warning", "ut of memory", f"O{_KILLED}", "The node ran out of memory, and killed {}."),
    _disk("error", "error, dev", rf"critical medium error, dev {_DISK}", "The drive {} has a bad sector."),
    _disk("warning", "error, dev", rf"\bI/O error, dev {_DISK}", "The drive {} had an I/O error."),
    _disk("warning", "nvme nvme", rf"nvme {_DISK}: controller is down", "The drive {} stopped, and was reset."),
    _disk(
        "error", "nvme nvme", rf"nvme {_DISK}: (?:Removing|Disabling device) after \w+ failure", "The drive {} failed."
    ),
    _disk("error", "read-only", rf"-fs {_VOLUME}: Remounting filesystem read-only", _MADE_READ_ONLY),
    _disk("error", "XFS (", rf"XFS {_VOLUME}: .*(?:Shutting down filesystem|has been shut down)", _MADE_READ_ONLY),
    _disk("error", "forced readonly", rf"BTRFS \w+ {_VOLUME}: forced readonly", _MADE_READ_ONLY),
    HostFault(
        "adapter_fault",
        "warning",
        "mlx5_core",
        rf"{_PCI}: .{{0,80}}(?:Cable error, High Temperature|High temperature on sensors)",
        "The adapter at {}, or its transceiver, is too hot.",
    ),
    HostFault(
        "adapter_fault",
        "warning",
        "mlx5_core",
        rf"{_PCI}: .{{0,80}}(?:Port module event\[error\]|device's health compromised)",
        "The adapter at {} reported a fault of its cable or its firmware.",
    ),
    HostFault(
        "nvlink_discovery",
        "warning",
        "NVRM",
        "Failed to update Rx Detect Link mask|postRxDetLinkMask failed",
        "The driver failed to discover NVLinks.",
    ),
)
