"""What the keeper of a site's file should know: waivers that have expired or waive nothing, and unknown nodes."""

import difflib
from collections.abc import Collection, Iterable, Iterator

from workbench.analysis.checks.base import Fault
from workbench.analysis.checks.context import CheckContext
from workbench.protocol.times import local_time


def site_notes(context: CheckContext, faults: Iterable[Fault]) -> Iterator[str]:
    """One file serves all of a site's nodes, so a lone node hears nothing of what is meant for the others.

    The notes quote no host list, whose names a redacted report would not know to hide.
    """
    if context.expected is None:
        return
    nodes = context.state.known_nodes().keys()
    used = {fault.waiver for fault in faults}
    for number, waiver in enumerate(context.expected.waivers, 1):
        name = f"Waiver {number} of the site's file ({waiver.code}: {waiver.reason})"
        if waiver.nodes and waiver.nodes.isdisjoint(nodes):
            yield from _unknown_nodes(name, waiver.nodes, nodes)
        elif waiver.until is not None and waiver.has_expired(context.state.time):
            yield f"{name} expired at {local_time(waiver.until)}."
        elif waiver not in used:
            yield f"{name} is unused: it matches no finding here."
    for number, group in enumerate(context.expected.groups, 1):
        if group.nodes.isdisjoint(nodes):
            yield from _unknown_nodes(f"Group {number} of the site's file", group.nodes, nodes)


def _unknown_nodes(name: str, listed: Collection[str], nodes: Collection[str]) -> Iterator[str]:
    if len(nodes) > 1:
        [nearest] = difflib.get_close_matches(min(listed), sorted(nodes), n=1, cutoff=0)
        yield f"{name} is unused: it names none of these nodes. The nearest is {nearest}."
