"""The lines of the kernel log that matter. A new one is a row of `RULES`."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from workbench.protocol.events import Alert
from workbench.protocol.kernel_log.host_faults import HOST_RULES
from workbench.protocol.pci import short_address
from workbench.protocol.xids import (
    FATAL_SXIDS,
    RECOVERY_ACTIONS,
    RECOVERY_CHANGED,
    SWITCH_SLOWDOWN,
    THERMAL_SXIDS,
    sxid_alert,
    xid_alert,
)

Gpus = Mapping[str, int]  # indices, by short PCI address

_ADDRESS = r"(?P<address>[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.[0-9])?"
_NUMBERED = rf" \((?:PCI:)?{_ADDRESS}[^)]{{0,40}}\): (?P<number>[0-9]{{1,9}})\b(?P<rest>.*)"
_PROBED = rf"NVRM: The NVIDIA GPU {_ADDRESS} \(PCI ID: 10de:(?P<id>[0-9a-f]{{4}})\) installed in this system"
_SEVERITY = re.compile(r"\b(Non-?fatal|Fatal)\b")
_NEW_ACTION = re.compile(r"\bto 0x([0-9a-fA-F]{1,8})\b")
FALLEN_OFF = 79


class Rule(NamedTuple):
    """`keyword` is in every line that `pattern` matches, so that the other lines of a long log cost little."""

    keyword: str
    pattern: str
    alert: Callable[[re.Match[str], Gpus], Alert | None]


def _is_fatal(text: str) -> bool | None:
    severity = _SEVERITY.search(text)
    return severity[1] == "Fatal" if severity else None


def _xid(found: re.Match[str], gpus: Gpus) -> Alert:
    address, number, action = short_address(found["address"]), int(found["number"]), None
    if number == RECOVERY_CHANGED and (new := _NEW_ACTION.search(found["rest"])):
        action = RECOVERY_ACTIONS.get(int(new[1], 16), f"take action {int(new[1], 16)}")
    return xid_alert(gpus.get(address), number, fatal=_is_fatal(found["rest"]), address=address, recovery_action=action)


def _sxid(found: re.Match[str], _: Gpus) -> Alert | None:
    number, fatal = int(found["number"]), _is_fatal(found["rest"])
    if fatal is None:
        if number in FATAL_SXIDS or (number == SWITCH_SLOWDOWN and "Shutting Down" in found["rest"]):
            fatal = True
        elif number not in THERMAL_SXIDS:
            return None  # the register values that follow each SXid
    return sxid_alert(number, fatal=fatal, address=short_address(found["address"]))


def _fallen_off(found: re.Match[str], gpus: Gpus) -> Alert:
    address = short_address(found["address"])
    return xid_alert(gpus.get(address), FALLEN_OFF, address=address)


def _off_bus_at_probe(found: re.Match[str], _: Gpus) -> Alert:
    address = short_address(found["address"])
    message = f"The GPU at {address} had fallen off the bus when the driver loaded."
    return Alert(level="error", code="gpu_off_bus", pci_bus_id=address, pci_device_id=found["id"], message=message)


def _rejected(found: re.Match[str], _: Gpus) -> Alert:
    address = short_address(found["address"])
    message = f"The driver says that it does not support the card at {address} (PCI id {found['id']})."
    return Alert(code="gpu_rejected", pci_bus_id=address, pci_device_id=found["id"], message=message)


def _legacy(found: re.Match[str], _: Gpus) -> Alert:
    return Alert(code="gpu_rejected", message=f"The driver says that the {found['name']} needs a legacy driver.")


BOOTED = Alert(level="info", code="booted", message="The node booted.")
DRIVER_LOADED = Alert(level="info", code="driver_loaded", message="The NVIDIA driver was loaded.")
# The driver logs the first of these, probes its devices, and then logs the second.
LOAD_BEGINS, LOAD_ENDS = "Nvlink Core is being initialized", "NVRM: loading NVIDIA"

RULES = (
    Rule("NVRM", rf"NVRM: Xid{_NUMBERED}", _xid),
    Rule("SXid", rf"SXid{_NUMBERED}", _sxid),
    Rule("NVRM", rf"NVRM: GPU (?:at )?{_ADDRESS}:? (?:GPU )?has fallen off the bus", _fallen_off),
    Rule("NVRM", rf"{_PROBED} has fallen off the bus", _off_bus_at_probe),
    Rule("NVRM", rf"{_PROBED} is not supported", _rejected),
    Rule("NVRM", r"NVRM: The NVIDIA (?P<name>[\w .-]{1,60}) GPU installed in this system is supported thr", _legacy),
    Rule("NVRM", LOAD_ENDS, lambda *_: DRIVER_LOADED),
    Rule("Nvlink Core", LOAD_BEGINS, lambda *_: DRIVER_LOADED),
    Rule("Linux version", r"(?:^|: |\] )Linux version [0-9]", lambda *_: BOOTED),
    Rule("-- Boot", r"^-- Boot [0-9a-f]{32} --", lambda *_: BOOTED),
    Rule("-- Reboot", r"^-- Reboot --", lambda *_: BOOTED),
    *(Rule(each.keyword, each.pattern, each.alert) for each in HOST_RULES),
)
