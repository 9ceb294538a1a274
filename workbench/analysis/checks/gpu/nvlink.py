"""NVLinks that are down or noisy, and a fabric that did not come up."""

import re
from collections.abc import Iterator

from workbench.analysis.checks.context import FindingContext, GpuRecord
from workbench.analysis.results import Finding, Severity
from workbench.protocol.times import spoken_duration
from workbench.state.conditions import ConditionStats
from workbench.state.nodes import NodeState

_ERROR_RISES = 2  # in consecutive readings
_ERRORS = 10
_TAKES_A_BRIDGE = re.compile(r"PCIe|NVL|RTX|A30|A40", re.IGNORECASE)
_ON_A_BASEBOARD = re.compile(r"SXM|HBM|\b(?:H20|H200|H800|G?B[23]00)\b")
_WHOLE_BASEBOARD = 8
_MAY_BE_A_GUEST = "Unless this is a virtual machine without NVLink, check Fabric Manager and reset the node's GPUs."
_RESET = "Drain the node and reset its GPUs. If that does not cure it, report the GPU, its bridge or its baseboard."
_FABRIC = {
    "not started": "has not joined its NVLink fabric",
    "starting": "is still waiting to join its NVLink fabric",
    "failed": "failed to join its NVLink fabric",
    "unhealthy": "reports its NVLink fabric as unhealthy",
}


def nvlink(context: FindingContext) -> Iterator[Finding]:
    for record in context.gpus():
        health = record.health
        if health.still_shows("fabric"):
            state = health.evidence["fabric"].fabric or ""
            what = _FABRIC.get(state, f"reports its NVLink fabric as {state}")
            remedy = "Check that Fabric Manager runs, and that its version is the driver's: CUDA fails without it."
            yield _finding(record, "error", health.diagnoses["fabric"], what, remedy)
        elif "nvlinks_down" in health.diagnoses and (finding := _down(record, context.state.nodes[record.node])):
            yield finding
        errors = health.counters.get("nvlink_errors")
        if errors and errors.rises and errors.rises.longest >= _ERROR_RISES and errors.total >= _ERRORS:
            span = spoken_duration(errors.rises.last - errors.rises.first)
            yield _finding(
                record, "error", errors.rises, f"keeps counting NVLink errors: {errors.total:,.0f} in {span}"
            )


def _down(record: GpuRecord, node: NodeState) -> Finding | None:
    health = record.health
    stats, shown = health.diagnoses["nvlinks_down"], health.evidence["nvlinks_down"]
    down = shown.nvlinks_down or ()
    was_never_up = not health.most_nvlinks_up and shown.nvlinks_up is not None
    severity = _severity_with_no_link(record, node) if was_never_up else "error"
    if severity is None:
        return None
    total = len(down) + (shown.nvlinks_up or 0)
    which = f"{len(down)} of its {total} NVLinks down" if shown.nvlinks_up is not None else "NVLinks down"
    if shown.nvlinks_up != 0:
        which += f" (link{'s' if len(down) > 1 else ''} {', '.join(map(str, down))})"
    if health.still_shows("nvlinks_down"):
        return _finding(record, severity, stats, f"has {which}", _RESET if severity == "error" else _MAY_BE_A_GUEST)
    return _finding(record, "warning", stats, f"had {which}, and they came back")


def _severity_with_no_link(record: GpuRecord, node: NodeState) -> Severity | None:
    """A card with no bridge has none up. So may a virtual machine that is given only some of a baseboard's GPUs."""
    device = node.gpus[record.gpu].device
    if device is None or _TAKES_A_BRIDGE.search(device.model or ""):
        return None
    alike = [gpu for gpu in node.gpus.values() if gpu.device and gpu.device.model == device.model]
    if any(gpu.health.most_nvlinks_up for gpu in alike):
        return "error"
    if len(alike) == 1 or not _ON_A_BASEBOARD.search(device.model or ""):
        return None
    return "error" if len(alike) >= _WHOLE_BASEBOARD else "warning"


def _finding(record: GpuRecord, severity: Severity, stats: ConditionStats, what: str, remedy: str = _RESET) -> Finding:
    message = f"{record.name} {what}."
    return Finding("nvlink", severity, message, remedy, stats.first, stats.last, record.node, record.gpu, action="fix")
