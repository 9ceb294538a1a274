"""A host's parts as the subjects of checks. A sound part has no record of its own: its node's stands for it."""

from collections.abc import Callable, Iterator

from workbench.analysis.checks.base import Check, Fault, Outcome, Part, unchecked
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.parts import NodePart
from workbench.analysis.results import Code, Subject, SubjectKind
from workbench.state.host_parts import HostPartState

NOT_READ = unchecked("Only an agent of version 0.2 or later reads it.")
_KINDS: dict[str, tuple[SubjectKind, str]] = {
    "adapter": ("adapter", "adapter"),
    "drive": ("drive", "drive"),
    "bridge": ("bridge", "PCIe bridge"),
    "gpu": ("pci_device", "GPU at"),
    "dimm": ("dimm", "DIMM"),
    "mount": ("mount", "mount"),
}
_LEAST_RISE = 10
Judge = Callable[[NodePart], Iterator[tuple[Part, Outcome]]]


def host_check(name: str, title: str) -> Callable[[Judge], Check]:
    def decorate(judge: Judge) -> Check:
        def run(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
            for node in context.nodes.values():
                yield from judge(node)

        return Check(name, title, run)

    return decorate


def was_not_read(node: NodePart) -> Iterator[tuple[Part, Outcome]]:
    """For a node that reported no part. Of other tools' benchmarks, nobody expects a host's health."""
    if node.context.purpose:
        yield node, NOT_READ


def named_part(node: NodePart, role: str, name: str) -> Part:
    """With its identity, if the node has reported it under that name or address."""
    found = (each.latest for each in node.state.parts.values() if name in (each.latest.part, each.latest.pci_bus_id))
    if (seen := next(found, None)) is None or seen.role not in _KINDS:
        kind, noun = _KINDS.get(role, ("pci_device", "PCIe device"))
        return Part(node.context, node.node, Subject(kind, None, name), f"{node.name} {noun} {name}")
    kind, noun = _KINDS[seen.role]
    subject = Subject(kind, None, seen.part, seen.model, seen.serial, None, seen.pci_bus_id, seen.firmware)
    return Part(node.context, node.node, subject, f"{node.name} {noun} {seen.part}")


def rising_errors(part: Part, state: HostPartState, code: Code, remedy: str) -> Fault | None:
    rising, latest = state.conditions.get("rising"), state.latest
    if rising is None or state.most_rising < _LEAST_RISE:
        return None
    ongoing = rising.held_at(state.readings)
    what = f"{'keeps' if ongoing else 'kept'} counting corrected errors: {latest.errors_corrected or 0:,} since boot"
    return part.fault(code, "warning", what, remedy, rising.span, ongoing=ongoing)
