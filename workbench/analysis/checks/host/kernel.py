"""What the kernel log says of the host, and reboots."""

from collections.abc import Iterator
from typing import NamedTuple

from workbench.analysis.checks.base import OK, Fault, Outcome, Part
from workbench.analysis.checks.host import memory, pcie
from workbench.analysis.checks.host.host_parts import host_check, named_part
from workbench.analysis.checks.logged import logged, logged_fault
from workbench.analysis.checks.parts import NodePart, node_check
from workbench.analysis.results import Action, Code, Severity
from workbench.protocol.codes import AlertCode
from workbench.protocol.times import local_time
from workbench.state.logged_faults import LoggedFault, happened_at

_KEEPS_COMING = 5  # reports of corrected errors, with less than `_LATELY_S` between them on average
_LATELY_S = 600.0


class _Meaning(NamedTuple):
    code: Code
    role: str | None  # of the part that its alerts name
    remedy: str
    action: Action = "fix"


_MEANINGS: dict[AlertCode, _Meaning] = {
    "pcie_error": _Meaning("pcie_errors", "pci_device", f"Reboot the node. {pcie.RESEAT}"),
    "memory_error": _Meaning("host_memory", "dimm", memory.REPLACE, "replace"),
    "kernel_fault": _Meaning("kernel_fault", None, "Read dmesg around that time. After an error, reboot the node."),
    "out_of_memory": _Meaning("kernel_fault", None, "Give each job a memory limit that is enough for it.", "retest"),
    "disk_error": _Meaning("kernel_fault", "drive", "Read dmesg and the drive's SMART log, and check its file system."),
    "adapter_fault": _Meaning("rdma_port", "adapter", "Check the adapter's airflow, its transceiver and its cable."),
    "nvlink_discovery": _Meaning("nvlink", None, "Check Fabric Manager, and reboot the node if it goes on."),
}


@host_check("host_log", "kernel log")
def log(node: NodePart) -> Iterator[tuple[Part, Outcome]]:
    if node.inventory.kernel_log:
        yield node, OK
    for seen in logged(node.state, *_MEANINGS) if node.state.logged else ():
        if fault := _fault(node, seen):
            yield fault.part, Outcome(seen.count, None, "times", (fault,))


@node_check("reboot", "reboots")
def reboots(node: NodePart) -> Outcome | None:
    if not (times := node.state.reboots):
        return OK if node.inventory.boot_id else None
    what = f"rebooted at {local_time(times[-1])}"
    if earlier := len(times) - 1:
        what += ", and once before" if earlier == 1 else f", after {earlier} earlier reboots"
    remedy = "Unless that was meant, read journalctl -b -1 and the BMC's event log."
    fault = node.fault("reboot", "warning", what, remedy, (times[0], times[-1]), action="retest", ongoing=False)
    return Outcome(len(times), None, "while watched", (fault,))


def _fault(node: NodePart, seen: LoggedFault) -> Fault | None:
    alert = seen.first
    assert alert.code
    code, role, remedy, action = _MEANINGS[alert.code]
    severity: Severity = alert.level
    is_recent = node.context.state.time - happened_at(seen.latest) < _LATELY_S
    if severity == "info" and alert.code != "out_of_memory":
        is_often = happened_at(seen.latest) - happened_at(alert) < _LATELY_S * seen.count
        if seen.count < _KEEPS_COMING or not is_often or not (is_recent or seen.latest.age_s is None):
            return None
        severity, remedy = "warning", memory.WATCH if code == "host_memory" else pcie.RESEAT
    part = named_part(node, role, alert.part) if role and alert.part else node
    if severity == "warning" and action == "replace":
        action = "retest"
    fault = logged_fault(part, seen, code, severity, action, remedy)
    fault.ongoing &= severity == "error" or is_recent
    return fault
