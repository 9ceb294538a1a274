"""Where a benchmark lacks the GPU samples that its peak memory and energy rest on."""

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.findings.context import FindingContext
from workbench.analysis.node_names import natural_sort_key
from workbench.state.jobs import JobState

_LEAST_SHARE = 0.8
_AT_THE_EDGES = 3  # samples that may fall just outside a job


def nodes_missing_samples(analysis: BenchmarkAnalysis, context: FindingContext) -> tuple[str, ...]:
    parts = [part for job in analysis.jobs if job.counts for part in job.parts]
    if not any(part.usage for part in parts):  # It ran on CPUs, or has no such figures.
        return ()
    intervals_s = {name: each.interval_s for name, each in context.inventories.items() if not each.cpu_slots}
    nodes = {part.node for part in parts if _lacks_samples(part, intervals_s.get(part.node))}
    return tuple(sorted(nodes, key=natural_sort_key))


def _lacks_samples(part: JobState, interval_s: float | None) -> bool:
    if not (part.start and part.end and interval_s):
        return False
    least = _LEAST_SHARE * (part.end.time - part.start.time) / interval_s - _AT_THE_EDGES
    return least > 0 and any(gpu not in part.usage or part.usage[gpu].samples < least for gpu in part.start.gpus)
