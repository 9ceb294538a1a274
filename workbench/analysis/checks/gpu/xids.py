"""The errors that the driver raised, and the recovery that it advises."""

from workbench.analysis.checks.base import OK, Fault, Outcome, unchecked
from workbench.analysis.checks.parts import GpuPart, NodePart, gpu_check, node_check
from workbench.analysis.checks.remembered import how_long_before
from workbench.analysis.normal import normal
from workbench.protocol.xids import classify
from workbench.state.nodes import NodeState, Xid

_XID_FAILS_FOR_S = 3600.0
_NO_XIDS = Outcome(0, normal(catalogue=0))


@node_check("kernel_log", "kernel log")
def kernel_log(node: NodePart) -> Outcome:
    """Errors of NVSwitches, and of GPUs that the agent does not list."""
    outcome = OK if node.inventory.kernel_log else unchecked("Its agent cannot read it: that needs CAP_SYSLOG.")
    unplaced = (seen for seen in node.state.xids.values() if seen.first.gpu not in node.state.gpus)
    return outcome.with_faults(*(_xid(node, node.state, seen) for seen in unplaced))


@gpu_check("xid", "Xid errors")
def xid(gpu: GpuPart) -> Outcome:
    node = gpu.node_state
    if own := [seen for seen in node.xids.values() if seen.first.gpu == gpu.index]:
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
        return OK.with_faults(gpu.fault("xid", "error", what, "Drain the node, and do as the driver advises.", span))
    return OK


def _xid(part: NodePart | GpuPart, node: NodeState, seen: Xid) -> Fault:
    first, latest = seen.first, seen.latest
    severity, action, remedy = classify(first.xid, fatal=seen.fatal, switch=first.code == "sxid")
    sentences = [f"{part.node}: {first.message}"]
    if seen.count > 1:
        sentences.append(f"It came {seen.count} times.")
    if latest.age_s is not None and latest.age_s >= 1:
        sentences.append(f"{'The last' if seen.count > 1 else 'That'} was {how_long_before(latest)}.")
    if advice := _advice(node, first.gpu):
        sentences.append(f'The driver advises: "{advice}".')
    elif severity == "error" and (latest.age_s or 0) > _XID_FAILS_FOR_S:
        # Nothing records a reset, so an old error would otherwise fail its node for as long as the log holds it.
        severity, action, remedy = "warning", "retest", "Test it under load, unless it has been reset and tested since."
    about = part.context.part(part.node, first.gpu) if isinstance(part, NodePart) else part
    return Fault(about, "xid", severity, action, " ".join(sentences), remedy, first.time, latest.time, xid=first.xid)


def _advice(node: NodeState, index: int | None) -> str | None:
    gpu = None if index is None else node.gpus.get(index)
    advice = gpu.diagnostics.recovery_action if gpu and gpu.diagnostics else None
    return None if advice == "none" else advice
