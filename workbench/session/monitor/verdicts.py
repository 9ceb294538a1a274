"""Judges the fleet round by round, and says whose verdict has changed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from workbench.analysis.checks.base import Fault
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.site.expectation import Expectation
from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.report import build_report
from workbench.analysis.results import Report, Verdict
from workbench.analysis.verdicts.judging import apply_site_rules, findings_of, standing_faults
from workbench.analysis.verdicts.node_verdict import faults_by_node, node_verdict, worst_verdict
from workbench.analysis.verdicts.present import PresentFaults
from workbench.analysis.verdicts.site_notes import site_notes
from workbench.protocol.events import Event
from workbench.protocol.times import spoken_duration
from workbench.session.monitor.changes import VerdictChange, verdict_change
from workbench.session.monitor.evidence import Evidence
from workbench.state.nodes import NodeState

_HOLD_ROUNDS = 5
_OLDEST_SAMPLE_S = 90.0
# A node may be silent for half a round, within these bounds, before it fails: its agent may only be restarting.
_LEAST_GRACE_S, _MOST_GRACE_S = 8.0, 30.0


@dataclass(frozen=True)
class Round:
    time: float = 0.0
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    faults: Sequence[Fault] = ()
    simulated: frozenset[str] = frozenset()  # nodes
    changes: Sequence[VerdictChange] = ()
    notes: Sequence[str] = ()  # on the site's file


class FleetVerdicts:
    def __init__(self, expected: Expectation | None, every_s: float, now: float) -> None:
        self.latest = Round()
        self._expected = expected
        self._has_new_rules = False
        self._grace_s = min(max(every_s / 2, _LEAST_GRACE_S), _MOST_GRACE_S)
        self._evidence = Evidence(now)
        self._present = PresentFaults(_HOLD_ROUNDS * every_s, since=now)

    def add(self, events: Iterable[Event]) -> None:
        self._evidence.add(events)

    def expect(self, expected: Expectation) -> None:
        """From the next round on. What it waives then clears at once."""
        self._expected, self._has_new_rules = expected, True

    def judge(self, now: float, *, is_last: bool = False) -> Round:
        state = self._evidence.state
        state.time = max(state.time, now)  # Time passes though no node answers.
        nodes = state.known_nodes()
        context = CheckContext(state, live=True, expected=self._expected)
        found = [*standing_faults(context), *_without_samples(context)]
        silent = {name for name, since in self._evidence.silent_since.items() if now - since < self._grace_s}
        if is_last:
            silent.intersection_update(self.latest.verdicts)
        self._present.update((fault for fault in found if _counts(fault, silent, nodes)), now)
        if self._has_new_rules:
            self._present.release(now)
            self._has_new_rules = False
        self._evidence.forget(found, now)

        faults = [fault for fault in self._present.faults if fault.part.node in nodes]
        by_node = faults_by_node(faults)
        verdicts: dict[str, Verdict] = {}
        changes = []
        for name in sorted(nodes, key=natural_sort_key):
            was = self._verdict_before(name, nodes[name])
            if by_node[name] or _was_read(nodes[name]):
                verdict = node_verdict((), by_node[name])
                verdicts[name] = verdict.verdict
                if verdict.verdict != (was or "pass"):
                    changes.append(verdict_change(name, was, verdict, now, simulated=_is_simulated(nodes[name])))
            elif was:
                verdicts[name] = was
        simulated = frozenset(name for name, node in nodes.items() if _is_simulated(node))
        self.latest = Round(now, verdicts, faults, simulated, changes, tuple(site_notes(context, found)))
        return self.latest

    def report(self) -> Report:
        """With the verdicts and findings of the latest round."""
        report = build_report(self._evidence.state, live=True, expected=self._expected)
        by_node = faults_by_node(self.latest.faults)
        nodes = {
            name: replace(node, **node_verdict(node.checks, by_node[name])._asdict())
            for name, node in report.nodes.items()
            if name in self.latest.verdicts
        }
        return replace(report, nodes=nodes, findings=findings_of(self.latest.faults), verdict=worst_verdict(nodes))

    def _verdict_before(self, name: str, node: NodeState) -> Verdict | None:
        """A node went by its address until its agent answered."""
        verdicts = self.latest.verdicts
        return verdicts.get(name) or (verdicts.get(node.inventory.address or "") if node.inventory else None)


def _counts(fault: Fault, silent: set[str], nodes: dict[str, NodeState]) -> bool:
    """Of a node that may be restarting, only what its agent has told counts."""
    name = fault.part.node or ""
    return name not in silent or (fault.code != "node_down" and nodes[name].inventory is not None)


def _without_samples(context: CheckContext) -> Iterator[Fault]:
    """An agent may go on answering after its sampling has stopped, and old readings must not pass for the present."""
    for node in context.nodes.values():
        host, link = node.state.host, node.state.link
        if host and link and link.status == "up":
            age_s = context.state.time - max(host.time, link.time)
            if age_s > _OLDEST_SAMPLE_S + (node.inventory.interval_s or 0):
                fault = node.not_checked(f"has sent no sample for {spoken_duration(age_s)}", "Restart its agent.")
                apply_site_rules(fault)
                yield fault


def _was_read(node: NodeState) -> bool:
    return node.host is not None and all(gpu.sample for gpu in node.gpus.values())


def _is_simulated(node: NodeState) -> bool:
    return node.inventory is not None and node.inventory.simulated
