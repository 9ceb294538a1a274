"""Every measurement against its norm, and whether a node was measured at all."""

from collections import defaultdict
from collections.abc import Iterator

from workbench.analysis.checks.base import OK, Fault, Outcome, Part, fleet_check, unchecked
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.jobs.completion import measured_nodes
from workbench.analysis.checks.network.slow_ports import slow_ports_sentence
from workbench.analysis.checks.speed.below_reference import below_reference
from workbench.analysis.checks.speed.slow_links import slow_links
from workbench.analysis.checks.speed.slow_parts import slow_parts
from workbench.analysis.checks.speed.slow_storage import slow_storage
from workbench.analysis.peer_groups import fast_devices
from workbench.protocol.labels import metric_key

_RULES = (slow_parts, slow_links, slow_storage, below_reference)


@fleet_check("speed", "speed")
def was_measured(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    measured, run = context.shared(measured_nodes), context.state.run
    should_be = bool(context.state.benchmarks) and context.status != "running" and not context.only_watched
    for name in sorted(context.state.known_nodes()):
        part, outcome = context.part(name), OK if name in measured else unchecked("No test gave a figure there.")
        if name not in measured and should_be and run and (not run.nodes or name in run.nodes):
            remedy = "Test it again. The report lists the tests that were skipped, each with its reason."
            outcome = outcome.with_faults(part.not_checked("gave no figure in any test", remedy))
        yield part, outcome


@fleet_check("measurement", "speed")
def against_norm(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    """Each record is named for its benchmark. A job on several nodes gives one to each."""
    faults = _faults_by_measurement(context)
    groups = [group for group in context.peer_groups if group.example.component]
    shown = context.ok_records_of
    for group in groups:
        bench, key = group.example.bench, group.example.key
        if group.example.kind == "collective":  # the same check, whatever its size and number of ranks
            key = metric_key(group.example.metric, {"op": dict(group.example.labels)["op"]})
        elif group.example.component == "storage":  # and whatever its file system
            key = group.example.metric
        for each, _, expected in group.rows():
            found = faults.get(id(each), ())
            if each.failed or not (each.headline or found):
                continue
            for node in each.nodes:
                if expected and not found and shown is not None and node not in shown:
                    continue
                own = tuple(fault for fault in found if node in (fault.part.node, *fault.others)) if found else ()
                unread = title = None
                if expected is None:
                    unread = "It has no peer and no reference."
                    is_named = node in context.shared(_nodes_with_peers) or each.component == "storage"
                    title = f"{bench} against peers" if is_named else "speed against peers"
                elif found and not own:
                    unread, title = "Its partner was slow.", f"{bench} with a slow partner"
                partner = (each.nodes[1] if node == each.node else each.node) if len(each.nodes) == 2 else None
                outcome = Outcome(each.value, expected, each.unit, own, unread, title, bench, key, partner)
                yield context.part(node, each.gpu), outcome


@fleet_check("reference", "speed against a reference")
def had_reference(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    """Peers alone cannot show a fault that the whole fleet shares."""
    tests = (group for group in context.peer_groups if group.traits.action == "replace")
    held = {each.node for group in tests for each, reference, _ in group.rows() if reference and each.component}
    lacking = unchecked("No test of its arithmetic or memory has a reference for its model.")
    for name in sorted(context.shared(measured_nodes)):
        yield context.part(name), OK if name in held else lacking


def fast_gpus(context: CheckContext) -> Iterator[Fault]:
    for (node, gpu), (each, usual) in fast_devices(context.analyses).items():
        what = f"ran {each.title} {each.share_of(usual) - 1:.0%} above most of its peers, which meet their reference"
        remedy = "It is not used as their norm. Check that its clocks and power limit are as meant."
        yield context.part(node, gpu).fault("fast_gpu", "info", what, remedy, context.span(each.jobs), bench=each.bench)


def _nodes_with_peers(context: CheckContext) -> set[str]:
    groups = (group for group in context.peer_groups if group.example.component and group.peer_norm is not None)
    return {node for group in groups for each in group.measurements for node in each.nodes}


def _faults_by_measurement(context: CheckContext) -> dict[int, tuple[Fault, ...]]:
    faults: dict[int, tuple[Fault, ...]] = defaultdict(tuple)
    for fault, measurements in (found for rule in _RULES for found in rule(context)):
        if fault.component == "network" and not fault.others:
            fault.message += slow_ports_sentence(context.state.nodes[fault.part.node or ""])
        for each in measurements:
            faults[id(each)] += (fault,)
    return faults
