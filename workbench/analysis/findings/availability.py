"""Nodes that did not answer."""

from collections.abc import Iterator

from workbench.analysis.findings.context import FindingContext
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
