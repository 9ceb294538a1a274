"""Faults that an agent reported from before anyone was watching."""

from workbench.analysis.checks.base import Fault
from workbench.protocol.codes import AlertCode
from workbench.protocol.events import Alert
from workbench.protocol.times import spoken_duration
from workbench.state.nodes import NodeState


def remembered(node: NodeState, *codes: AlertCode, gpu: int | None = None, port: str | None = None) -> Alert | None:
    """The gravest at that GPU or port."""
    if not node.alerts:
        return None
    alerts = (
        alert
        for alert in node.alerts.values()
        if alert.code in codes and alert.age_s is not None and (alert.gpu, alert.port) == (gpu, port)
    )
    return min(alerts, key=lambda alert: alert.level == "info", default=None)


def from_before(fault: Fault, alert: Alert) -> Fault:
    """Gives the fault the alert's time, and marks it as over."""
    fault.start = fault.end = alert.time
    fault.age_s, fault.ongoing = alert.age_s, False
    return fault


def how_long_before(alert: Alert) -> str:
    return f"{spoken_duration(alert.age_s or 0)} before watching began"
