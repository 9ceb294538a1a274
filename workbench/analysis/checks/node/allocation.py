"""Whether a pod got the GPUs that its node should give it."""

from workbench.analysis.checks.base import OK, Fault, Outcome
from workbench.analysis.checks.parts import NodePart, node_check

_REMEDY = "Read the device plugin's log: it withholds a GPU that it finds unhealthy."


@node_check("pod_gpus", "GPUs of its pod")
def pod_gpus(node: NodePart) -> Outcome | None:
    """The agent cannot tell a withheld GPU from one that is hidden on purpose, but its launcher can."""
    for alert in node.state.alerts.values():
        if alert.code == "allocation" and alert.level == "error":
            message, span = f"{node.name}: {alert.message}", (alert.time, node.context.state.time)
            return OK.with_faults(Fault(node, "gpu_missing", "error", "fix", message, _REMEDY, *span))
    return None
