"""The figures that each node reached, under the names that an expectation gives them."""

from collections import defaultdict

from workbench.analysis.results import MetricResult, Report


def metrics_by_node(report: Report) -> dict[str, list[MetricResult]]:
    by_node: dict[str, list[MetricResult]] = defaultdict(list)
    for row in report.metrics:
        for node in (row.node, *row.others):
            by_node[node].append(row)
    return by_node


def rates_by_node(report: Report) -> dict[str, dict[str, float]]:
    """By node, then benchmark: the slowest device, or 0 where a job failed."""
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for bench, result in report.benchmarks.items():
        for device in result.devices:
            found[device.node][bench] = min(found[device.node].get(bench, device.perf), device.perf)
        for name, node in report.nodes.items():
            if bench in node.unfinished:
                found[name][bench] = 0.0
            elif bench in node.benchmarks and not result.devices and result.perf:  # a published table
                found[name][bench] = result.perf
    return found


def peaks_by_node(report: Report) -> dict[str, dict[str, float]]:
    """By node, then BENCHMARK/OPERATION and BENCHMARK, which is its allreduce: the peak of the node's worst group."""
    groups: dict[tuple[str, str, tuple[str, ...]], float] = defaultdict(float)
    for row in report.collectives:
        key = row.bench, row.op, row.nodes or (row.node or "",)
        groups[key] = max(groups[key], row.busbw_gb_s or 0)
    operations = {(bench, op) for bench, op, _ in groups}
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for (bench, op, nodes), peak in groups.items():
        stands_for_all = op == "all_reduce" or sum(other == bench for other, _ in operations) == 1
        for name in nodes:
            own = 0.0 if name in report.nodes and bench in report.nodes[name].unfinished else peak
            for label in (f"{bench}/{op}", bench) if stands_for_all else (f"{bench}/{op}",):
                found[name][label] = min(found[name].get(label, own), own)
    return found
