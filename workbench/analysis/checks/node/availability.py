"""Nodes that did not answer, or were too busy to be tested."""

from collections.abc import Iterator

from workbench.analysis.checks.context import FindingContext
from workbench.analysis.results import Finding

_SILENT_FOR_GOOD_S = 10.0


def nodes_down(context: FindingContext) -> Iterator[Finding]:
    state = context.state
    for name, node in state.known_nodes().items():
        link = node.link
        if link is None or link.status == "up":
            continue
        why = f": {link.message}" if link.message else ""
        if node.inventory is None:
            message = f"{name} never answered{why}."
        elif link.status == "down" or state.time - link.time >= _SILENT_FOR_GOOD_S:
            message = f"{name} went silent and stayed so{why}."
        else:
            continue
        remedy = "Check that the node is up and its agent is running, and test it again."
        yield Finding("node_down", "error", message, remedy, link.time, state.time, name, action="retest")


def skipped_as_busy(context: FindingContext) -> Iterator[Finding]:
    for name, node in context.state.nodes.items():
        for alert in node.alerts.values():
            if alert.code == "busy" and alert.level == "error":
                message, remedy = f"{name}: {alert.message}", "Test it again when that job has ended."
                yield Finding("gpu_busy", "error", message, remedy, alert.time, alert.time, name, action="retest")
