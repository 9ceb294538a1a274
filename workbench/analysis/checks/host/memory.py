"""Errors of the host's memory."""

from collections.abc import Iterator

from workbench.analysis.checks.base import OK, Fault, Outcome, Part, unchecked
from workbench.analysis.checks.host.host_parts import host_check, named_part, rising_errors, was_not_read
from workbench.analysis.checks.parts import NodePart
from workbench.analysis.normal import normal
from workbench.state.host_parts import HostPartState

REPLACE = "Drain the node, read its BMC's event log, and replace the DIMM."
WATCH = "Results are right so far. Have the DIMM replaced: an uncorrected error often follows."
_NO_ERRORS = normal(catalogue=0)
_UNREAD = unchecked("No EDAC driver counts them, as in a guest, or where the firmware keeps them.")


@host_check("host_memory", "host memory errors")
def errors(node: NodePart) -> Iterator[tuple[Part, Outcome]]:
    if (memory := node.state.parts.get("memory memory")) is None:
        yield from was_not_read(node)
        return
    uncorrected, fault = memory.latest.errors_uncorrected, None
    if lost_bytes := memory.latest.corrupted_bytes:
        # The kernel also retires pages for their corrected errors.
        what = f"has taken {lost_bytes >> 10:,} KiB of its memory out of use as faulty"
        fault = node.fault("host_memory", "warning", what, "Read dmesg and the BMC's event log for the DIMM.")
    yield node, (_UNREAD if uncorrected is None else Outcome(uncorrected, _NO_ERRORS, "uncorrected")).with_faults(fault)
    for state in node.state.parts.values():
        if state.latest.role == "dimm":
            part = named_part(node, "dimm", state.latest.part)
            yield part, OK.with_faults(_uncorrected(part, state) or rising_errors(part, state, "host_memory", WATCH))


def _uncorrected(part: Part, state: HostPartState) -> Fault | None:
    if (stats := state.conditions.get("uncorrected")) is None:
        return None
    count = state.latest.errors_uncorrected
    what = f"has had uncorrected errors: {count:,} since boot" if count else "had uncorrected errors"
    ongoing = stats.held_at(state.readings)
    return part.fault("host_memory", "error", what, REPLACE, stats.span, action="replace", ongoing=ongoing)
