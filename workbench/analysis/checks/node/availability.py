"""Whether a node answered, was free to be tested, and was seen for the whole time."""

from collections.abc import Iterator

from workbench.analysis.checks.base import OK, Fault, Outcome, Part, fleet_check, unchecked
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.jobs.completion import measured_nodes
from workbench.analysis.checks.parts import NodePart, node_check

_SILENT_FOR_GOOD_S = 10.0
_UNWATCHED_S = 3600.0  # of a window that was asked for; a shorter stretch is only listed as unchecked
_FIRST_READING_S = 15.0  # a driver without persistence mode can take this long to start


@fleet_check("node_answers", "answer from its agent")
def answers(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    now = context.state.time
    for name, node in sorted(context.state.known_nodes().items()):
        part, link = context.part(name), node.link
        if link is None:
            continue
        if link.status == "up" or (node.inventory and link.status == "stale" and now - link.time < _SILENT_FOR_GOOD_S):
            yield part, OK
            continue
        what = "went silent and stayed so" if node.inventory else "never answered"
        what += f": {link.message}" if link.message else ""
        remedy = "Check that the node is up and its agent is running, and test it again."
        yield part, OK.with_faults(part.fault("node_down", "error", what, remedy, (link.time, now), action="retest"))


@node_check("node_free", "freedom from other jobs")
def free(node: NodePart) -> Outcome | None:
    for alert in node.state.alerts.values():
        if alert.code == "busy" and alert.level == "error":
            message, remedy = f"{node.name}: {alert.message}", "Test it again when that job has ended."
            return OK.with_faults(Fault(node, "gpu_busy", "error", "retest", message, remedy, alert.time, alert.time))
    return OK if node.context.purpose == "accept" and node.state.usable_gpus else None


@fleet_check("readings", "readings")
def readings(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    """A node passes only if something of it was looked at: its GPUs, if it has any."""
    state, measured = context.state, context.shared(measured_nodes)
    for name, node in sorted(state.known_nodes().items()):
        part, inventory = context.part(name), node.inventory
        if inventory and inventory.gpu_count:
            was_read = any(gpu.health.answered or gpu.diagnostics for gpu in node.gpus.values())
            outcome = OK if was_read else unchecked("None of its GPUs gave a reading.", "GPU readings")
        else:
            is_a_log = inventory and inventory.kernel_log and state.run and state.run.source == "dump"
            was_read = bool(node.host or node.gpus or node.ports or node.logged or name in measured or is_a_log)
            outcome = OK if was_read else unchecked("It gave no reading and no result.")
        is_starting = context.live and state.time - (inventory.time if inventory else state.start) < _FIRST_READING_S
        if not (was_read or name in measured or is_starting):
            remedy = "Check that its agent was running then, and check the node again."
            outcome = outcome.with_faults(part.not_checked("gave no reading to judge it by", remedy))
        yield part, outcome


@fleet_check("whole_time", "part of the time")
def whole_time(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    """A stretch that was lost may have held a fault."""
    state = context.state
    for name, node in sorted(state.known_nodes().items()):
        part = context.part(name)
        if (gap := state.gap or node.gap) is None:
            continue
        outcome = unchecked(gap.message)
        if gap.unwatched_s is None or gap.unwatched_s > _UNWATCHED_S:
            what = f"was not seen for part of the time. {gap.message.rstrip('.')}"
            fault = part.not_checked(what, "Check it again, or judge only the time that was seen: --since, --until.")
            fault.start, fault.end, fault.ongoing = gap.time, gap.time, False
            outcome = outcome.with_faults(fault)
        yield part, outcome
