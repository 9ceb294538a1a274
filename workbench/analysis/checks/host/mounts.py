"""File systems that are missing, silent, read-only or full."""

from collections.abc import Iterator

from workbench.analysis.checks.base import Fault, Outcome, Part, unchecked
from workbench.analysis.checks.host.host_parts import host_check, named_part, was_not_read
from workbench.analysis.checks.parts import NodePart
from workbench.analysis.results import Severity
from workbench.protocol.times import spoken_duration
from workbench.state.host_parts import HostPartState

_SERVER = "Check its server and the network to it, and mount it again."
_CLEAR = "Delete what is not needed there."
# By condition: what it is now, what it was, and the remedy.
_FAULTS = {
    "missing": ("is missing", "was missing", "Mount it."),
    "silent": ("does not answer", "did not answer", _SERVER),
    "failing": ("answers with an error", "answered with an error", _SERVER),
    "made read-only": ("has become read-only", "was read-only", "Read dmesg for its drive's errors, and check it."),
    "read-only": ("is read-only", "was read-only", "Mount it for writing."),
    "full": ("is full", "was full", _CLEAR),
    "no inodes": ("is out of inodes", "was out of inodes", _CLEAR),
}


@host_check("mounts", "mounts")
def mounts(node: NodePart) -> Iterator[tuple[Part, Outcome]]:
    """The agent's own, and those that this site names. Another reader may have asked it for more."""
    named = node.site.hardware.mounts or ()
    if not (node.state.parts or named):
        yield from was_not_read(node)
    for path in named:
        if f"mount {path}" not in node.state.parts:
            yield named_part(node, "mount", path), unchecked("Its agent was not asked about it.", f"mount {path}")
    for state in node.state.parts.values():
        mount = state.latest
        if mount.role == "mount" and (mount.part in named or not mount.requested):
            part = named_part(node, "mount", mount.part)
            outcome = Outcome(None if mount.free_bytes is None else mount.free_bytes >> 30, None, "GiB free")
            if mount.state is None:
                outcome = unchecked("Its agent may not look at it.", f"mount {mount.part}")
            yield part, outcome.with_faults(_fault(part, state, is_named=mount.part in named))


def _fault(part: Part, state: HostPartState, *, is_named: bool) -> Fault | None:
    """The one that holds now, or else the first that did. A container's root is often meant to be read-only."""
    seen = [each for each in state.conditions if each in _FAULTS and (is_named or each != "read-only")]
    if not seen:
        return None
    condition = max(seen, key=lambda each: state.conditions[each].held_at(state.readings))
    stats, latest, (now, before, remedy) = state.conditions[condition], state.latest, _FAULTS[condition]
    if not stats.held_at(state.readings):
        return part.fault("mount", "warning", f"{before} for a time", remedy, stats.span, ongoing=False)
    if latest.stalled_s:
        now += f": it has been silent for {spoken_duration(latest.stalled_s)}"
    elif latest.message:
        now += f": {latest.message}"
    elif condition == "full":
        now += f": {(latest.free_bytes or 0) >> 20:,} MiB are free"
    severity: Severity = "warning" if condition in ("full", "no inodes") and not is_named else "error"
    return part.fault("mount", severity, now, remedy, stats.span)
