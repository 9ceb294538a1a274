"""The report of a state."""

from collections.abc import Iterable, Mapping

import msgspec

from workbench.analysis.benchmarks import benchmark_result, jobs_by_node, node_figures, own_jobs
from workbench.analysis.cache import AnalysisCache, BenchmarkAnalysis
from workbench.analysis.findings import find
from workbench.analysis.findings.context import FindingContext
from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.results import BenchmarkResult, Formula, NodeResult, Report, RunStatus
from workbench.analysis.rows import CollectiveRow, Inventory, MimicRow, TicksRow, row_of
from workbench.analysis.score import fleet_score, node_score, shares, term
from workbench.protocol.events import Alert
from workbench.state.fold import State


class _Figures:
    """What one benchmark brings to the report, whatever its weight."""

    def __init__(self, analysis: BenchmarkAnalysis) -> None:
        jobs = analysis.jobs
        self.nodes = node_figures(jobs)
        self.result = benchmark_result(jobs, self.nodes)
        # With no rates to say which group is a node's own, as in a pairwise sweep, all of its groups count.
        held = own_jobs(jobs) if self.nodes else jobs_by_node(jobs)
        self.unfinished = {node for node, own in held.items() if any(j.status not in ("ok", "skipped") for j in own)}
        self.ticks = [row_of(point, TicksRow) for job in jobs for point in job.leader.ticks]
        self.collectives = [row_of(row, CollectiveRow) for job in jobs for row in job.leader.collectives]
        self.mimic = [row_of(row, MimicRow) for job in jobs for row in job.leader.mimic]


def build_report(
    state: State,
    *,
    formula: Formula = "plus-one",
    weights: Mapping[str, float] | None = None,
    live: bool = False,
    analyses: Mapping[str, BenchmarkAnalysis] | None = None,
) -> Report:
    """`weights` replaces those in the recording. A `live` report counts the rates of jobs that are still running."""
    live = live and state.run_end is None
    entries = sorted(state.benchmarks.values(), key=lambda entry: entry.position)
    reweighed = weights is not None
    if weights is None:
        weights = {entry.bench: entry.weight for entry in entries if entry.enabled}
    weights = {name: weight for name, weight in weights.items() if weight > 0}
    analyses = AnalysisCache().analyses(state, live=live) if analyses is None else analyses
    names = list(dict.fromkeys([*(entry.bench for entry in entries if entry.selected), *analyses]))
    figures = {name: (analyses.get(name) or BenchmarkAnalysis(name, ())).derived(_Figures) for name in names}

    known = state.known_nodes()
    members = state.run.nodes if state.run and state.run.nodes else tuple(known)
    by_node = {node: {name: own.nodes[node] for name, own in figures.items() if node in own.nodes} for node in members}
    # A viewer may see only some of a run's nodes, and can say nothing of the others.
    scores = {node: node_score(by_node[node], weights, formula) for node in members if weights and node in known}
    benchmarks = _benchmarks(state, figures, weights, formula, live=live)
    smoke = bool(state.run.smoke if state.run else None)
    changed = any(changes for notes in state.notes.values() for changes in notes.values())
    return Report(
        source=state.run.source if state.run else "workbench",
        simulated=state.simulated,
        comparable=not (smoke or state.simulated or changed),
        suite=state.run.suite if state.run else None,
        status=_status(state, live=live),
        smoke=smoke,
        started=state.start if state.events and state.start > 0 else None,
        duration_s=round(state.time - state.start, 3) if state.events else 0.0,
        score=fleet_score(scores, weights, formula) if weights else None,
        benchmarks=benchmarks,
        nodes={
            node: NodeResult(
                score=scores[node].value if node in scores else None,
                complete=scores[node].complete if node in scores else None,
                benchmarks={name: own.score for name, own in by_node.get(node, {}).items()},
                unfinished=tuple(name for name, own in figures.items() if node in own.unfinished),
                inventory=row_of(inventory, Inventory) if (inventory := known[node].inventory) else Inventory(),
                usable_gpus=known[node].usable_gpus,
            )
            for node in sorted(known, key=natural_sort_key)
        },
        ticks=tuple(row for own in figures.values() for row in own.ticks),
        collectives=tuple(row for own in figures.values() for row in own.collectives),
        mimic=tuple(row for own in figures.values() for row in own.mimic),
        findings=find(FindingContext(state, [analyses[name] for name in names if name in analyses])),
        problems=tuple(_problems(state, reweighed=reweighed)),
        notes=(*state.remarks, *sorted(note for name in state.notes.keys() - names for note in state.notes[name])),
    )


def _status(state: State, *, live: bool) -> RunStatus:
    if state.run_end:
        return state.run_end.status
    if state.run is None:
        return "watched"
    return "running" if live else "interrupted"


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


def _problems(state: State, *, reweighed: bool) -> Iterable[str]:
    yield from dict.fromkeys(
        f"{event.node}: {event.message}" if event.node else event.message
        for event in state.problems
        if not (reweighed and isinstance(event, Alert) and event.code == "unweighed")
    )
    if unlisted := state.problem_count - len(state.problems):
        yield f"{unlisted} later problems are not listed: see the recording's alert and gap events."
