"""Turns the repeats of a fault of the kernel log into one finding."""

from collections.abc import Iterator

from workbench.analysis.checks.base import Fault, Part
from workbench.analysis.checks.remembered import how_long_before
from workbench.analysis.results import Action, Code, Severity
from workbench.protocol.codes import AlertCode
from workbench.state.logged_faults import LoggedFault
from workbench.state.nodes import NodeState


def logged(node: NodeState, *codes: AlertCode) -> Iterator[LoggedFault]:
    return (seen for seen in node.logged.values() if seen.first.code in codes)


def logged_fault(
    part: Part, seen: LoggedFault, code: Code, severity: Severity, action: Action | None, remedy: str
) -> Fault:
    """One that has ended is `info`, unless it came during a watch or a run, whose report covers that time."""
    first, latest = seen.first, seen.latest
    sentences = [f"{part.node}: {first.message}"]
    if seen.count > 1:
        sentences.append(f"It came {seen.count} times.")
    if latest.age_s is not None and latest.age_s >= 1:
        sentences.append(f"{'The last' if seen.count > 1 else 'That'} was {how_long_before(latest)}.")
    if seen.ended_by:
        sentences.append(f"It has ended. {seen.ended_by.message}")
        if latest.age_s is not None or part.context.purpose == "health":
            severity, remedy = "info", "Test it under load, unless that has been done since."
    ongoing = severity != "info" and seen.ended_by is None
    fault = Fault(part, code, severity, action, " ".join(sentences), remedy, first.time, latest.time, ongoing)
    fault.action, fault.xid, fault.age_s = None if severity == "info" else action, first.xid, latest.age_s
    return fault
