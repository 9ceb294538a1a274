"""Lends a retest the nodes of earlier runs as its peers."""

from collections.abc import Sequence, Set
from dataclasses import replace

import msgspec

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.hardware import Hardware


def with_earlier_fleet(own: CheckContext, earlier: Sequence[CheckContext], former_names: Set[str]) -> CheckContext:
    """Adds each other node as it was last seen, with its first results in the benchmarks that `own` ran.

    `former_names` are what the nodes of `own` were called in earlier runs.
    """
    retested = own.state.nodes.keys() | former_names
    others = {
        name: node
        for context in earlier
        for name, node in context.state.nodes.items()
        if node.inventory and name not in retested
    }
    if not others:
        return own
    state = msgspec.structs.replace(own.state, nodes=others | own.state.nodes)
    hardware = Hardware.of(state)
    analyses = [_with_earlier_jobs(analysis, earlier, others.keys(), hardware) for analysis in own.analyses]
    return replace(own, state=state, analyses=analyses, _shared={})


def _with_earlier_jobs(
    own: BenchmarkAnalysis, earlier: Sequence[CheckContext], others: Set[str], hardware: Hardware
) -> BenchmarkAnalysis:
    jobs, waiting = list(own.jobs), set(others)
    for analysis in (each for context in earlier for each in context.analyses):
        if (analysis.bench, analysis.definition) == (own.bench, own.definition):
            lent = [job for job in analysis.jobs if job.status == "ok" and waiting.issuperset(job.nodes)]
            waiting -= {node for job in lent for node in job.nodes}
            jobs += lent
    return BenchmarkAnalysis(own.bench, own.definition, jobs, own.superseded, hardware)
