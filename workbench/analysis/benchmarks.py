"""One benchmark's figures, by milabench's rules."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

import msgspec

from workbench.analysis.jobs import JobResult
from workbench.analysis.node_names import join_truncated, natural_sort_key
from workbench.analysis.results import FAILURES, BenchmarkResult, DeviceResult, Status
from workbench.state.history import Place
from workbench.state.trimmed_stats import Stats, TrimmedStats
from workbench.state.usage import Usage


@dataclass(frozen=True, slots=True)
class NodeFigures:
    """What a benchmark gives to one node's Score."""

    perf: float
    score: float
    whole: bool  # every job there succeeded
    devices: dict[int | None, TrimmedStats]


def jobs_by_node(jobs: Sequence[JobResult]) -> dict[str, list[JobResult]]:
    by_node: dict[str, list[JobResult]] = defaultdict(list)
    for job in jobs:
        for node in job.nodes:
            by_node[node].append(job)
    return by_node


def own_jobs(jobs: Sequence[JobResult]) -> dict[str, list[JobResult]]:
    """By node, the jobs of its first group. In a later one it is only the partner of a node that was left over."""
    by_node = jobs_by_node(jobs)
    for node, all_of_them in by_node.items():
        if len({job.nodes for job in all_of_them}) > 1:
            first = min(all_of_them, key=lambda job: job.round)
            by_node[node] = [job for job in all_of_them if job.nodes == first.nodes]
    return by_node


def node_figures(jobs: Sequence[JobResult]) -> dict[str, NodeFigures]:
    """Only nodes with an observation appear. A job on several nodes gives its result to each of them."""
    by_node = own_jobs(jobs)
    return {node: figures for node in sorted(by_node) if (figures := _figures(by_node[node]))}


def _figures(jobs: Sequence[JobResult]) -> NodeFigures | None:
    if table := jobs[0].leader.summary:
        known = table.perf is not None and table.score is not None
        return NodeFigures(table.perf or 0, table.score or 0, not table.fail, {}) if known else None
    counted = [job for job in jobs if job.counts]
    by_device: dict[int | None, list[TrimmedStats]] = defaultdict(list)
    for job in counted:
        by_device[job.gpu].append(job.leader.rates)
    devices = {gpu: TrimmedStats.pooled(rates) for gpu, rates in by_device.items()}
    perf = TrimmedStats.pooled(list(devices.values())).mean
    if perf is None:
        return None
    total = sum([rates.mean or 0 for gpu, rates in devices.items() if gpu is not None])
    succeeded = sum(job.status not in FAILURES for job in counted) / len(counted)
    return NodeFigures(perf, (total or perf) * succeeded, all(j.status == "ok" for j in jobs), devices)


def benchmark_result(
    jobs: Sequence[JobResult], nodes: dict[str, NodeFigures], norms: Mapping[Place, float]
) -> BenchmarkResult:
    counted = [job for job in jobs if job.counts]
    rates = TrimmedStats.pooled([job.leader.rates for job in counted])
    pooled = rates.summary()
    usages = [usage for job in counted for node_job in job.node_jobs for usage in node_job.usage.values()]
    energies = [usage.energy_mj for usage in usages if usage.energy_mj is not None]
    # A node whose jobs all failed before their first observation is the worst, and must pull the median down.
    scores = {node: 0.0 for job in counted if job.status in FAILURES for node in job.nodes} if nodes else {}
    scores |= {node: figures.score for node, figures in nodes.items()}
    worst = min(sorted(scores), key=scores.__getitem__, default=None)
    status, message = _status(jobs)
    result = BenchmarkResult(
        status=status,
        message=message,
        weight=0.0,
        n=len(counted),
        fail=sum(job.status in FAILURES for job in counted),
        failed_pairs=tuple(job.nodes for job in counted if job.status in FAILURES and len(job.nodes) == 2),
        ngpu=max((job.ngpu for job in counted if job.ngpu), default=None),
        perf=pooled.mean if pooled else None,
        unit=next((job.leader.rate.unit for job in counted if job.leader.rate), None),
        std=_fraction(pooled.std if pooled else None, pooled),
        sem=_fraction(pooled.sem if pooled else None, pooled),
        observations=rates.count,
        peak_memory_mib=_peak_memory(counted),
        energy_j=sum(energies) / 1000 if energies else None,
        items_per_j=_items_per_joule(counted),
        score=statistics.median(scores.values()) if scores else None,
        worst_node=worst,
        worst_score=None if worst is None else scores[worst],
        devices=tuple(_devices(nodes, norms)),
    )
    if jobs and (table := jobs[0].leader.summary):
        stated = {name: getattr(table, name) for name in ("n", "fail", "perf", "std", "sem", "peak_memory_mib")}
        return msgspec.structs.replace(result, unit="items/s", **stated)
    return result


def _devices(nodes: dict[str, NodeFigures], norms: Mapping[Place, float]) -> Iterator[DeviceResult]:
    for node, figures in nodes.items():
        for gpu, rates in sorted(figures.devices.items(), key=lambda item: item[0] or 0):
            if own := rates.summary():
                norm, std = norms.get((node, gpu)), _fraction(own.std, own)
                share = own.mean / norm if norm else None
                yield DeviceResult(
                    node=node, gpu=gpu, perf=own.mean, std=std, observations=rates.count, norm=norm, share=share
                )


def without_broken_nodes(result: BenchmarkResult, jobs: Sequence[JobResult], broken: Set[str]) -> BenchmarkResult:
    """Failures on nodes that are known to be broken say nothing of the benchmark, if most other jobs ran."""
    sound = [job for job in jobs if broken.isdisjoint(job.nodes)]
    failed = [job for job in jobs if job.status in FAILURES]
    if not any(job.counts for job in sound) or 2 * len(failed) >= len(jobs) or _status(sound)[0] in FAILURES:
        return result
    nodes = sorted({node for job in failed for node in job.nodes if node in broken}, key=natural_sort_key)
    message = f"It failed on {join_truncated(nodes)}: see the verdict there."
    return msgspec.structs.replace(result, status=_status(sound)[0], message=message, failed_on=tuple(nodes))


def _status(jobs: Sequence[JobResult]) -> tuple[Status, str | None]:
    for wanted in (("running",), FAILURES, ("cancelled",), ("ok",), ("skipped",)):
        for job in jobs:
            if job.status in wanted:
                where = f"{job.nodes[0]}{'' if job.gpu is None else f' device {job.gpu}'}: "
                named = job.status in FAILURES and len(jobs) > 1 and len(job.nodes) == 1
                return job.status, (where if named else "") + job.message if job.message else None
    return "pending", None


def _fraction(spread: float | None, summary: Stats | None) -> float | None:
    return spread / summary.mean if spread is not None and summary and summary.mean else None


def _peak_memory(jobs: Sequence[JobResult]) -> float | None:
    by_device: dict[tuple[str, int], Usage] = {}
    for job in jobs:
        for node_job in job.node_jobs:
            for gpu, usage in node_job.usage.items():
                earlier = by_device.get(place := (node_job.node, gpu))
                by_device[place] = earlier.with_memory_of(usage) if earlier else usage
    return max((usage.peak_memory_mib for usage in by_device.values() if usage.memory_samples), default=None)


def _items_per_joule(jobs: Sequence[JobResult]) -> float | None:
    """Rate over the GPUs' power while it was measured, so that set-up and warm-up do not count."""
    items_s = watts = 0.0
    for job in jobs:
        rate = job.leader.rates.mean
        if rate is None or not job.ngpu:
            continue
        if powers := [power_w for usage in job.leader.usage.values() if (power_w := usage.power_w) is not None]:
            items_s += rate
            watts += sum(powers) / len(powers) * job.ngpu
    return items_s / watts if watts else None
