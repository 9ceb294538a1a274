"""How much of its speed each device keeps when the same work is spread over more of them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.results import BenchmarkResult, ScalingResult
from workbench.catalog import WORKLOADS


def scaling_results(
    results: Mapping[str, BenchmarkResult], analyses: Mapping[str, BenchmarkAnalysis]
) -> Iterator[ScalingResult]:
    """Benchmarks with one workload and the same options give each device the same batch, whatever their size."""
    alike: dict[object, list[tuple[int, str, float]]] = defaultdict(list)
    for name, result in results.items():
        if result.ngpu and result.perf and not result.fail and (work := analyses[name].derived(_work)):
            alike[work, result.unit].append((result.ngpu, name, result.perf))
    for same in alike.values():
        same.sort()
        base_ngpu, base, base_perf = same[0]
        for ngpu, name, perf in same:
            if ngpu > base_ngpu:
                efficiency = (perf / ngpu) / (base_perf / base_ngpu)
                yield ScalingResult(bench=name, ngpu=ngpu, base=base, base_ngpu=base_ngpu, efficiency=efficiency)


def _work(analysis: BenchmarkAnalysis) -> tuple[str | None, str] | None:
    """None unless all its jobs did the same work, with one process on each of as many devices."""
    workload = WORKLOADS.get(analysis.definition or "")
    if workload is None or not workload.per_device:
        return None
    shapes = {(job.ngpu, job.leader.start.config) for job in analysis.jobs if job.counts and job.leader.start}
    if len(shapes) != 1:
        return None
    [(_, options)] = shapes
    return (analysis.definition, options) if options else None
