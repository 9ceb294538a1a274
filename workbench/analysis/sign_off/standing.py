"""Turns the ledger into each node's standing, and the whole into a summary."""

from collections.abc import Iterator, Sequence
from copy import copy
from pathlib import PurePath
from typing import NamedTuple

from msgspec.structs import asdict, replace

from workbench.analysis.checks.base import Check, Fault, Part, unchecked
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.site.expectation import Expectation, stored_expectation
from workbench.analysis.node_names import join_truncated, natural_sort_key
from workbench.analysis.report import unjudged_report
from workbench.analysis.results import CheckRecord, MetricResult, Report
from workbench.analysis.sign_off.ledger import Ledger
from workbench.analysis.sign_off.parts import Slot, TrackedNode
from workbench.analysis.sign_off.summary import Standing, Summary, SummaryRun
from workbench.analysis.verdicts.causes import without_needless
from workbench.analysis.verdicts.judging import Judgement, apply_site_rules, record_of
from workbench.analysis.verdicts.node_verdict import acceptance_of, node_verdict, worst_verdict
from workbench.state.fold import State

_NEW_PART = Check("new_part", "swapped GPUs", lambda _: ())


class RecordedRun(NamedTuple):
    path: str
    sha256: str
    state: State


def sign_off(recorded: Sequence[RecordedRun], expected: Expectation | None = None) -> Summary:
    """A run with no `--expect` or `--reference` of its own is held to those of the run before."""
    recorded = sorted(recorded, key=lambda each: each.state.start)
    ledger, reports, stored, reference = Ledger(), [], None, None
    for _, _, state in recorded:
        stored = stored_expectation(state.run) or stored
        if state.run:
            reference = state.run.reference or reference
            state = replace(state, run=replace(state.run, reference=reference))
        site = expected or stored
        report, context = unjudged_report(
            state, expected=site if state.benchmarks or not site else site.without_figures()
        )
        reports.append(report)
        ledger.add(context)
    runs = tuple(
        SummaryRun(path=path, sha256=sha256, started=state.start, suite=report.suite, status=report.status)
        for (path, sha256, state), report in zip(recorded, reports, strict=True)
    )
    standings = _Standings(ledger, runs, reports)
    nodes = {name: standings.of(ledger.parts.nodes[name]) for name in sorted(ledger.parts.nodes, key=natural_sort_key)}
    return Summary(
        source=reports[0].source,
        verdict=worst_verdict(nodes),
        simulated=any(report.simulated for report in reports),
        comparable=all(report.comparable for report in reports),
        suite=reports[0].suite,
        purpose=reports[0].purpose,
        status=reports[-1].status,
        smoke=any(report.smoke for report in reports),
        started=runs[0].started,
        duration_s=round(sum(report.duration_s for report in reports), 3),
        score=None,
        benchmarks={
            name: result
            for report in reports
            for name, result in report.benchmarks.items()
            if result.status != "skipped"
        },
        runs=runs,
        nodes=nodes,
        ticks=next((report.ticks for report in reversed(reports) if report.ticks), ()),
        collectives=next((report.collectives for report in reversed(reports) if report.collectives), ()),
        metrics=_latest_metrics(reports, ledger),
        findings=Judgement({}, list(dict.fromkeys(standings.faults)), {}).findings,
        problems=tuple(
            f"{_file(run)}: {each}" for run, report in zip(runs, reports, strict=True) for each in report.problems
        ),
        acceptance=acceptance_of(nodes) if expected or stored else None,
    )


class _Standings:
    def __init__(self, ledger: Ledger, runs: Sequence[SummaryRun], reports: Sequence[Report]) -> None:
        self._ledger, self._runs, self._reports = ledger, runs, reports
        accepting = [run for run, each in enumerate(ledger.contexts) if each.purpose == "accept" and each.analyses]
        self._accepted_in = accepting[0] if accepting else len(runs)
        self._acceptance = ledger.contexts[accepting[0]] if accepting else None
        self._tests = _tests_of_a_gpu(self._acceptance) if self._acceptance else []
        self.faults: list[Fault] = []

    def of(self, node: TrackedNode) -> Standing:
        held = {fault: slot for slot in node.slots for check in slot.checks.values() for fault in check.faults}
        faults = [self._as_it_stands(fault, node, slot, fault.cause in held) for fault, slot in held.items()]
        records = [_of_the_part_in(slot, check.record) for slot in node.slots for check in slot.checks.values()]
        for record, fault in self._untested(node):
            records.append(record)
            faults.append(fault)
        needed = set(without_needless([fault for fault in faults if fault.code == "not_checked" or not fault.others]))
        faults = [fault for fault in faults if fault in needed or fault.code != "not_checked"]
        self.faults += faults
        results = [self._reports[visit.run].nodes[visit.name] for visit in node.history]
        latest = next((each for each in reversed(results) if each.inventory.version), results[-1])
        judged = node_verdict(records, [fault for fault in faults if fault.severity != "info"])
        fields = asdict(replace(latest, score=None, complete=None, **judged._asdict()))
        return Standing(**fields, history=tuple(node.history), swaps=tuple(node.swaps))

    def _as_it_stands(self, fault: Fault, node: TrackedNode, slot: Slot, has_cause: bool) -> Fault:
        """One from before the node's last run says where it was found, and why it is still held."""
        run = self._ledger.found_in[fault]
        if run == node.history[-1].run:
            return fault
        found, old = copy(fault), fault.part
        where = f"{fault.message.rstrip('.')}. That was in {_file(self._runs[run])}"
        if not fault.others:
            found.part = Part(
                old.context, node.name, slot.subject if old.subject.kind != "node" else old.subject, old.name
            )
        if old.subject.kind == "gpu" and old.node not in {visit.name for visit in node.history if visit.run == run}:
            found.message = f"{where}, and the card is now {node.name} GPU {slot.subject.gpu}."
        elif fault.code == "wrong_results" and fault.action == "replace":
            found.message = f"{where}, and no later run clears it while the part is there."
        else:
            found.message = f"{where}, and no later run has passed that check."
        if fault.cause and not has_cause:
            found.cause, found.action, found.remedy = None, "retest", "Its cause is gone: run that test again."
        return found

    def _untested(self, node: TrackedNode) -> Iterator[tuple[CheckRecord, Fault]]:
        """A GPU that came after the acceptance run needs that run's tests. A slot whose card moved needs a look."""
        context = self._ledger.contexts[node.history[-1].run]
        for slot in node.slots:
            if slot.subject.kind != "gpu":
                continue
            part = Part(self._acceptance or context, node.name, slot.subject, f"{node.name} GPU {slot.subject.gpu}")
            done = {check.record.bench for check in slot.checks.values() if check.record.metric}
            lacking = [bench for bench in self._tests if bench not in done]
            is_empty = slot.removed is not None
            if slot.is_unknown:
                what = "has not been seen since its card was taken out"
            elif lacking and not is_empty and slot.changed_in > self._accepted_in:
                what = f"is new there, and has not been tested with {join_truncated(lacking)}"
            else:
                continue
            fault = part.not_checked(what, "Run `workbench accept` on the node.")
            apply_site_rules(fault)
            record = record_of(_NEW_PART, part, unchecked(fault.message), (fault.start, fault.end))
            yield replace(record, codes=(fault.code,)), fault


def _tests_of_a_gpu(context: CheckContext) -> list[str]:
    """The hardware tests that need no second node."""
    examples = (group.example for group in context.peer_groups if group.is_hardware_test)
    return list(dict.fromkeys(each.bench for each in examples if each.gpu is not None and len(each.jobs[0].nodes) == 1))


def _of_the_part_in(slot: Slot, record: CheckRecord) -> CheckRecord:
    return record if record.subject is slot.subject else replace(record, subject=slot.subject)


def _latest_metrics(reports: Sequence[Report], ledger: Ledger) -> tuple[MetricResult, ...]:
    names = {(visit.run, visit.name): node.name for node in ledger.parts.nodes.values() for visit in node.history}
    latest: dict[tuple[object, ...], MetricResult] = {}
    for run, report in enumerate(reports):
        for each in report.metrics:
            name = names.get((run, each.node), each.node)
            place = name, each.gpu, each.others, each.bench, each.metric, *each.labels.items()
            latest[place] = each if name == each.node else replace(each, node=name)
    return tuple(latest.values())


def _file(run: SummaryRun) -> str:
    return PurePath(run.path).name
