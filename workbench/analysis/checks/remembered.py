"""Faults that an agent reported from before anyone was watching."""

from collections.abc import Iterator

from workbench.analysis.checks.context import FindingContext
from workbench.protocol.codes import AlertCode
from workbench.protocol.events import Alert
from workbench.protocol.times import spoken_duration


def remembered(context: FindingContext, *codes: AlertCode) -> Iterator[tuple[str, Alert]]:
    """Each with its node."""
    for name, node in sorted(context.state.nodes.items()):
        for alert in node.alerts.values():
            if alert.code in codes and alert.age_s is not None:
                yield name, alert


def how_long_before(alert: Alert) -> str:
    return f"{spoken_duration(alert.age_s or 0)} before watching began"
