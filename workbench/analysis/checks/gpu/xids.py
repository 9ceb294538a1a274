"""The errors that the driver raised, and the recovery that it advises."""

from workbench.analysis.checks.base import OK, Fault, Outcome, unchecked
from workbench.analysis.checks.logged import logged, logged_fault
from workbench.analysis.checks.parts import GpuPart, NodePart, gpu_check, node_check
from workbench.analysis.normal import normal
from workbench.protocol.xids import class_of
from workbench.state.logged_faults import LoggedFault
from workbench.state.nodes import NodeState

_NO_XIDS = Outcome(0, normal(catalogue=0))


@node_check("kernel_log", "kernel log")
def kernel_log(node: NodePart) -> Outcome:
    """Errors of NVSwitches, and of GPUs that the agent does not list."""
    outcome = OK if node.inventory.kernel_log else unchecked("Its agent cannot read it: that needs CAP_SYSLOG.")
    unplaced = (seen for seen in logged(node.state, "xid", "sxid") if seen.first.gpu not in node.state.gpus)
    return outcome.with_faults(*(_xid(node, node.state, seen) for seen in unplaced))


@gpu_check("xid", "Xid errors")
def xid(gpu: GpuPart) -> Outcome:
    node = gpu.node_state
    if node.logged and (own := [seen for seen in logged(node, "xid") if seen.first.gpu == gpu.index]):
        faults = tuple(_xid(gpu, node, seen) for seen in own)
        return Outcome(sum(seen.count for seen in own), _NO_XIDS.expected, faults=faults)
    if not (node.inventory and node.inventory.kernel_log):
        if any(alert.code == "xid_unwatched" for alert in node.alerts.values()):
            return unchecked("The kernel log cannot be read, and the driver offers no Xid events.")
        return unchecked("Those from before its agent started are only in the kernel log.", "kernel log")
    return _NO_XIDS


@gpu_check("recovery_action", "recovery advice")
def recovery_action(gpu: GpuPart) -> Outcome:
    if gpu.diagnostics.recovery_action is None:
        return unchecked("Its driver is too old to give any.")
    if advice := _advice(gpu.node_state, gpu.index):
        what, span = f'needs recovery. The driver advises: "{advice}"', gpu.health.diagnoses["recovery"].span
        remedy = "Drain the node, stop its workbench-agent, and do as the driver advises."
        return OK.with_faults(gpu.fault("xid", "error", what, remedy, span))
    return OK


def _xid(part: NodePart | GpuPart, node: NodeState, seen: LoggedFault) -> Fault:
    about = part.context.part(part.node, seen.first.gpu) if isinstance(part, NodePart) else part
    fault = logged_fault(about, seen, "xid", *class_of(seen.first))
    if fault.ongoing and (advice := _advice(node, seen.first.gpu)):
        fault.message += f' The driver advises: "{advice}".'
    return fault


def _advice(node: NodeState, index: int | None) -> str | None:
    gpu = None if index is None else node.gpus.get(index)
    advice = gpu.diagnostics.recovery_action if gpu and gpu.diagnostics else None
    return None if advice == "none" else advice
