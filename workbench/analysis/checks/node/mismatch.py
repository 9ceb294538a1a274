"""Software that differs between nodes, and results that are in different units."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.base import OK, Fault, Outcome, Part, fleet_check
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.inventory_diff import SOFTWARE, differences, nccl_differences
from workbench.analysis.jobs import JobResult
from workbench.analysis.measurements import Measurement, measurements_of
from workbench.analysis.node_names import join_truncated


@fleet_check("software", "software against other nodes")
def software(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    inventories = {name: node.inventory for name, node in context.nodes.items()}
    differing = {field: holders for field, holders in differences(inventories).items() if field in SOFTWARE}
    faults: dict[str, list[Fault]] = defaultdict(list)
    for field, holders in (differing | nccl_differences(inventories)).items():
        (usual, most), *others = holders.items()
        for value, nodes in others:
            message = f"{join_truncated(nodes)}: {field} is {value}, against {usual} on {join_truncated(most)}."
            remedy = "Make it the same on every node: software alone can change a rate by tens of percent."
            fault = Fault(context.part(nodes[0]), "mismatch", "warning", "fix", message, remedy, *context.whole_span)
            fault.others = tuple(nodes[1:])
            for name in nodes:
                faults[name].append(fault)
    for name, what, job in context.from_each(_other_units):
        remedy = "That result is not compared with theirs. Run the same script with the same options on every node."
        part, span = context.part(name), context.span([job])
        faults[name].append(part.fault("mismatch", "warning", f"reported {what}", remedy, span, bench=job.leader.bench))
    for name in sorted({*faults, *(inventories if len(inventories) > 1 else ())}):
        yield context.part(name), OK.with_faults(*faults[name])


def _other_units(analysis: BenchmarkAnalysis) -> list[tuple[str, str, JobResult]]:
    """A node whose result is in another unit than its peers' was not compared with them."""
    odd: dict[str, tuple[str, JobResult]] = {}
    for job in analysis.jobs:
        if job.other_unit and job.leader.rate:
            usual = next(each.leader.rate.unit for each in analysis.jobs if each.leader.rate and not each.other_unit)
            odd[job.nodes[0]] = f"{analysis.bench} in {job.leader.rate.unit}, where its peers report {usual}", job
    by_metric: dict[str, list[Measurement]] = defaultdict(list)
    for each in analysis.derived(measurements_of):
        if each.kind == "metric":
            by_metric[each.metric].append(each)
    for same in by_metric.values():
        [(usual_kind, _)] = Counter((each.unit, each.higher_is_better) for each in same).most_common(1)
        for each in same:
            if (each.unit, each.higher_is_better) != usual_kind:
                odd[each.node] = f"{each.title} with another unit or direction than its peers", each.jobs[0]
    return [(node, what, job) for node, (what, job) in odd.items()]
