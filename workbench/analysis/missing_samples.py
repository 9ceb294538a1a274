"""Where a benchmark lacks the GPU samples that its peak memory and energy rest on."""

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.node_names import natural_sort_key
from workbench.state.jobs import JobState

_LEAST_SHARE = 0.8
_AT_THE_EDGES = 3  # samples that may fall just outside a job


def nodes_missing_samples(analysis: BenchmarkAnalysis) -> tuple[str, ...]:
    node_jobs = [node_job for job in analysis.jobs if job.counts for node_job in job.node_jobs]
    if not any(node_job.usage for node_job in node_jobs):  # It ran on CPUs, or has no such figures.
        return ()
    known = analysis.hardware.nodes.items()
    intervals_s = {name: node.inventory.interval_s for name, node in known if node.inventory and not node.on_cpu}
    nodes = {node_job.node for node_job in node_jobs if _lacks_samples(node_job, intervals_s.get(node_job.node))}
    return tuple(sorted(nodes, key=natural_sort_key))


def _lacks_samples(node_job: JobState, interval_s: float | None) -> bool:
    if not (node_job.start and node_job.end and interval_s):
        return False
    least = _LEAST_SHARE * (node_job.end.time - node_job.start.time) / interval_s - _AT_THE_EDGES
    return least > 0 and any(
        gpu not in node_job.usage or node_job.usage[gpu].samples < least for gpu in node_job.start.gpus
    )
