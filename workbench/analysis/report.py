"""Builds the report from a state."""

from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import closing

import msgspec

from workbench.analysis.benchmarks import benchmark_result, jobs_by_node, node_figures, own_jobs, without_broken_nodes
from workbench.analysis.cache import AnalysisCache, BenchmarkAnalysis
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.gpu import presence
from workbench.analysis.checks.jobs.correctness import Correctness
from workbench.analysis.checks.jobs.outside_jobs import job_summaries
from workbench.analysis.checks.node import availability
from workbench.analysis.checks.site.expectation import Expectation, expectation_of
from workbench.analysis.gpu_kinds import gpu_kinds
from workbench.analysis.metric_rows import metric_rows
from workbench.analysis.missing_samples import nodes_missing_samples
from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.peer_groups import FastDevices, PeerGroup, peer_groups
from workbench.analysis.results import BenchmarkResult, Formula, NodeResult, Report
from workbench.analysis.rows import CollectiveRow, Inventory, MimicRow, TicksRow, row_of
from workbench.analysis.scaling import scaling_results
from workbench.analysis.score import fleet_score, node_score, shares, term
from workbench.analysis.verdicts.judging import Judgement, faults_of, judge
from workbench.analysis.verdicts.node_verdict import acceptance_of, faults_by_node, node_verdict, worst_verdict
from workbench.analysis.verdicts.site_notes import site_notes
from workbench.catalog import options_of
from workbench.protocol.events import Alert
from workbench.state.fold import State
from workbench.state.history import Place


class _Figures:
    """What one benchmark brings to the report, whatever its weight."""

    def __init__(self, analysis: BenchmarkAnalysis, fast: FastDevices) -> None:
        jobs, groups = analysis.jobs, analysis.derived(peer_groups, fast)
        self.nodes = node_figures(jobs)
        result = benchmark_result(jobs, self.nodes, _rate_norms(groups))
        self.result = msgspec.structs.replace(
            result,
            definition=analysis.definition,
            samples_missing_on=nodes_missing_samples(analysis),
            wrong_results=bool(analysis.derived(Correctness).wrong),
        )
        self.metrics = analysis.derived(metric_rows, fast)
        # With no rates to say which group is a node's own, as in a pairwise sweep, all of its groups count.
        held = own_jobs(jobs) if self.nodes else jobs_by_node(jobs)
        self.unfinished = {node for node, own in held.items() if any(j.status not in ("ok", "skipped") for j in own)}
        self.ticks = [row_of(point, TicksRow) for job in jobs for point in job.leader.ticks]
        self.collectives = [row_of(row, CollectiveRow) for job in jobs for row in job.leader.collectives]
        self.mimic = [row_of(row, MimicRow) for job in jobs for row in job.leader.mimic]


def _gives_no_rate(analysis: BenchmarkAnalysis) -> bool:
    """Of a command, that is known only once it has succeeded without one."""
    if declared := options_of(analysis.definition):
        return not declared.gives_rate
    jobs = analysis.jobs
    return bool(jobs) and all(job.status == "ok" and job.leader.metrics and not job.leader.rate for job in jobs)


def _rate_norms(groups: Sequence[PeerGroup]) -> dict[Place, float]:
    rated = [(group.measurements, group.peer_norm) for group in groups if group.example.kind == "rate"]
    return {(node, each.gpu): norm for same, norm in rated if norm for each in same for node in each.nodes}


def build_report(
    state: State,
    *,
    formula: Formula | None = None,
    weights: Mapping[str, float] | None = None,
    live: bool = False,
    analyses: Mapping[str, BenchmarkAnalysis] | None = None,
    expected: Expectation | None = None,
    ok_records_of: Container[str] | None = None,
) -> Report:
    """`weights` replaces those in the recording. A `live` report counts the rates of jobs that are still running.

    Where a large fleet's `ok` records will not be shown, `ok_records_of` saves their time and memory.
    """
    report, context = unjudged_report(state, formula, weights, live, analyses, expected)
    context.ok_records_of = ok_records_of
    with closing(context):
        return _judged(report, context, judge(context))


def unjudged_report(
    state: State,
    formula: Formula | None = None,
    weights: Mapping[str, float] | None = None,
    live: bool = False,
    analyses: Mapping[str, BenchmarkAnalysis] | None = None,
    expected: Expectation | None = None,
) -> tuple[Report, CheckContext]:
    """The report's figures, and the input of its checks."""
    live = live and state.run_end is None
    expected = expected or expectation_of(state)
    formula = formula or (expected.formula if expected else "plus-one")
    entries = sorted(state.benchmarks.values(), key=lambda entry: entry.position)
    reweighed = weights is not None
    if weights is None:
        weights = {entry.bench: entry.weight for entry in entries if entry.enabled}
    analyses = AnalysisCache().analyses(state, live=live) if analyses is None else analyses
    names = list(dict.fromkeys([*(entry.bench for entry in entries if entry.selected), *analyses]))
    definitions = {entry.bench: entry.definition for entry in entries}
    every = {name: analyses.get(name) or BenchmarkAnalysis(name, definitions.get(name)) for name in [*names, *weights]}
    context = CheckContext(state, [analyses[name] for name in names if name in analyses], live, expected)
    figures: dict[str, _Figures] = {name: every[name].derived(_Figures, context.fast) for name in names}
    unrated = [name for name, weight in weights.items() if weight > 0 and every[name].derived(_gives_no_rate)]
    weights = {name: weight for name, weight in weights.items() if weight > 0 and name not in unrated}
    absences = faults_of(context, presence.answers, availability.answers)
    context.broken = broken = {each.part.node or "" for each in absences if each.code in ("gpu_lost", "node_down")}

    known = state.known_nodes()
    members = state.run.nodes if state.run and state.run.nodes else tuple(known)
    by_node = {node: {name: own.nodes[node] for name, own in figures.items() if node in own.nodes} for node in members}
    # A viewer may see only some of a run's nodes, and can say nothing of the others.
    scores = {node: node_score(by_node[node], weights, formula) for node in members if weights and node in known}
    benchmarks = _benchmarks(state, figures, weights, formula, live=live)
    for name, result in benchmarks.items():
        if broken and result.fail:
            benchmarks[name] = without_broken_nodes(result, every[name].jobs, broken)
    smoke = bool(state.run.smoke if state.run else None)
    changed = any(changes for notes in state.notes.values() for changes in notes.values())
    report = Report(
        source=state.run.source if state.run else "workbench",
        simulated=state.simulated,
        comparable=not (smoke or state.simulated or changed),
        suite=state.run.suite if state.run else None,
        purpose=state.run.purpose if state.run else None,
        status=context.status,
        smoke=smoke,
        started=state.start if state.events and state.start > 0 else None,
        duration_s=round(state.time - state.start, 3) if state.events else 0.0,
        score=fleet_score(scores, weights, formula, broken) if weights else None,
        benchmarks=benchmarks,
        nodes={
            node: NodeResult(
                score=scores[node].value if node in scores else None,
                complete=scores[node].complete if node in scores else None,
                benchmarks={name: own.score for name, own in by_node.get(node, {}).items()},
                unfinished=tuple(name for name, own in figures.items() if node in own.unfinished),
                inventory=row_of(inventory, Inventory) if (inventory := known[node].inventory) else Inventory(),
                usable_gpus=known[node].usable_gpus,
                gpu_kinds=gpu_kinds(known[node]),
                verdict="warn",  # until it has been judged
            )
            for node in sorted(known, key=natural_sort_key)
        },
        ticks=tuple(row for own in figures.values() for row in own.ticks),
        collectives=tuple(row for own in figures.values() for row in own.collectives),
        mimic=tuple(row for own in figures.values() for row in own.mimic),
        metrics=tuple(row for own in figures.values() for row in own.metrics),
        scaling=tuple(scaling_results(benchmarks, every)),
        outside_jobs=tuple(each.result for each in context.shared(job_summaries)),
        problems=tuple(_problems(state, unrated, reweighed=reweighed)),
        notes=(*state.remarks, *sorted(note for name in state.notes.keys() - names for note in state.notes[name])),
    )
    context.report, context.scores = report, scores
    return report, context


def _judged(report: Report, context: CheckContext, judgement: Judgement) -> Report:
    faults = faults_by_node(judgement.faults)
    nodes = {
        name: msgspec.structs.replace(node, **node_verdict(judgement.records[name], faults[name])._asdict())
        for name, node in report.nodes.items()
    }
    acceptance = acceptance_of(nodes) if context.expected and not context.live else None
    return msgspec.structs.replace(
        report,
        nodes=nodes,
        findings=judgement.findings,
        verdict=worst_verdict(nodes),
        acceptance=acceptance,
        notes=(*report.notes, *site_notes(context, judgement.faults)),
    )


def _benchmarks(
    state: State,
    figures: Mapping[str, _Figures],
    weights: Mapping[str, float],
    formula: Formula,
    *,
    live: bool,
) -> dict[str, BenchmarkResult]:
    results = {name: own.result for name, own in figures.items()}
    parts = shares(
        {
            name: term(formula, perf=result.perf, score=result.score)
            for name, result in results.items()
            if result.perf is not None and result.score is not None
        },
        weights,
    )
    real_size = not (state.simulated or (state.run.smoke if state.run else None))
    for name, result in results.items():
        notes = state.notes.get(name, {})
        if result.status == "pending" and not live:
            result = msgspec.structs.replace(result, status="cancelled", message="The run ended before its turn.")
        results[name] = msgspec.structs.replace(
            result,
            weight=weights.get(name, 0.0),
            share=parts.get(name),
            notes=tuple(sorted(notes)),
            comparable=real_size and not any(notes.values()),
        )
    return results


def _problems(state: State, unrated: Sequence[str], *, reweighed: bool) -> Iterable[str]:
    yield from dict.fromkeys(
        f"{event.node}: {event.message}" if event.node else event.message
        for event in state.problems
        if not (reweighed and isinstance(event, Alert) and event.code == "unweighed")
    )
    said = {event.message for event in state.problems}
    for name in unrated:
        if (
            message := f"{name} has a weight, but its workload gives no rate, so it stays out of the Score."
        ) not in said:
            yield message
    if unlisted := state.problem_count - len(state.problems):
        yield f"{unlisted} later problems are not listed: see the recording's alert and gap events."
