"""NVLinks that are down or noisy, and a fabric that did not come up."""

import re

from workbench.analysis.checks.base import OK, Fault, Outcome, unchecked
from workbench.analysis.checks.parts import GpuPart, gpu_check
from workbench.analysis.normal import normal
from workbench.analysis.results import Severity
from workbench.protocol.times import spoken_duration

_ERROR_RISES = 2  # in consecutive readings
_ERRORS = 10
_TAKES_A_BRIDGE = re.compile(r"PCIe|NVL|RTX|A30|A40", re.IGNORECASE)
_ON_A_BASEBOARD = re.compile(r"SXM|HBM|\b(?:H20|H200|H800|G?B[23]00)\b")
_WHOLE_BASEBOARD = 8
_MAY_BE_A_GUEST = "Unless this is a virtual machine without NVLink, check Fabric Manager and reset the node's GPUs."
_RESET = "Drain the node and reset its GPUs. If that does not cure it, report the GPU, its bridge or its baseboard."
_UNREAD = unchecked("Its driver does not report it.")
_FABRIC = {
    "not started": "has not joined its NVLink fabric",
    "starting": "is still waiting to join its NVLink fabric",
    "failed": "failed to join its NVLink fabric",
    "unhealthy": "reports its NVLink fabric as unhealthy",
}


@gpu_check("nvlinks", "NVLink")
def links(gpu: GpuPart) -> Outcome | None:
    up, down = gpu.diagnostics.nvlinks_up, len(gpu.diagnostics.nvlinks_down or ())
    fault = _down(gpu) if "nvlinks_down" in gpu.health.diagnoses and not gpu.health.still_shows("fabric") else None
    if up is None:
        return _UNREAD.with_faults(fault)
    return Outcome(up, normal(own=up + down), "links").with_faults(fault) if up or fault else None


@gpu_check("nvlink_errors", "NVLink errors")
def errors(gpu: GpuPart) -> Outcome | None:
    counter = gpu.health.counters.get("nvlink_errors")
    if counter is None:
        return _UNREAD if gpu.diagnostics.nvlinks_up else None
    outcome, rises = Outcome(counter.total, None, "while watched"), counter.rises
    if rises is None or rises.longest < _ERROR_RISES or counter.total < _ERRORS:
        return outcome
    what = f"keeps counting NVLink errors: {counter.total:,.0f} in {spoken_duration(rises.last - rises.first)}"
    return outcome.with_faults(gpu.fault("nvlink", "error", what, _RESET, rises.span, ongoing=counter.is_rising))


@gpu_check("nvlink_fabric", "NVLink fabric")
def fabric(gpu: GpuPart) -> Outcome | None:
    state = gpu.diagnostics.fabric
    if state is None or state == "none":
        return _UNREAD if state is None and gpu.diagnostics.nvlinks_up else None
    if state == "ok":
        return OK
    what = _FABRIC.get(state, f"reports its NVLink fabric as {state}")
    remedy = "Check that Fabric Manager runs, and that its version is the driver's: CUDA fails without it."
    return OK.with_faults(gpu.fault("nvlink", "error", what, remedy, gpu.health.diagnoses["fabric"].span))


def _down(gpu: GpuPart) -> Fault | None:
    health = gpu.health
    span, shown = health.diagnoses["nvlinks_down"].span, health.evidence["nvlinks_down"]
    down = shown.nvlinks_down or ()
    was_never_up = not health.most_nvlinks_up and shown.nvlinks_up is not None
    severity = _severity_with_no_link(gpu) if was_never_up else "error"
    if severity is None:
        return None
    total = len(down) + (shown.nvlinks_up or 0)
    which = f"{len(down)} of its {total} NVLinks down" if shown.nvlinks_up is not None else "NVLinks down"
    if shown.nvlinks_up != 0:
        which += f" (link{'s' if len(down) > 1 else ''} {', '.join(map(str, down))})"
    if health.still_shows("nvlinks_down"):
        return gpu.fault("nvlink", severity, f"has {which}", _RESET if severity == "error" else _MAY_BE_A_GUEST, span)
    return gpu.fault("nvlink", "warning", f"had {which}, and they came back", _RESET, span, ongoing=False)


def _severity_with_no_link(gpu: GpuPart) -> Severity | None:
    """A card with no bridge has none up. So may a virtual machine that is given only some of a baseboard's GPUs."""
    model = gpu.device.model
    if gpu.state.device is None or _TAKES_A_BRIDGE.search(model or ""):
        return None
    alike = [each for each in gpu.node_state.gpus.values() if each.device and each.device.model == model]
    if any(each.health.most_nvlinks_up for each in alike):
        return "error"
    if len(alike) == 1 or not _ON_A_BASEBOARD.search(model or ""):
        return None
    return "error" if len(alike) >= _WHOLE_BASEBOARD else "warning"
