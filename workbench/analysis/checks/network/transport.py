"""Whether NCCL used the node's RDMA ports."""

from collections import defaultdict
from collections.abc import Iterator

from workbench.analysis.cache import BenchmarkAnalysis
from workbench.analysis.checks.base import OK, Outcome, Part, fleet_check
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.jobs import JobResult
from workbench.protocol.events import Collective, Mimic


@fleet_check("transport", "NCCL's transport")
def transport(context: CheckContext) -> Iterator[tuple[Part, Outcome]]:
    on_sockets: dict[str, list[JobResult]] = defaultdict(list)
    for job, kind in context.from_each(_transports):
        for name in job.nodes:
            on_sockets[name] += [job] if kind == "Socket" else []
    for node in (context.nodes[name] for name in sorted(on_sockets) if name in context.nodes):
        jobs, inventory = on_sockets[node.name], node.inventory
        ports = inventory.rdma_devices if inventory.rdma_active_ports is None else inventory.rdma_active_ports
        if ports and jobs:
            bench, span = jobs[0].leader.bench, context.span(jobs)
            what = f"used sockets for NCCL in {bench}, although it has {', '.join(ports[:4])}"
            remedy = "Check NCCL_IB_DISABLE, NCCL_NET and the network plugin; NCCL_DEBUG=INFO says why."
            yield node, OK.with_faults(node.fault("socket_fallback", "warning", what, remedy, span, bench=bench))
        elif ports:
            yield node, OK


def _transports(analysis: BenchmarkAnalysis) -> list[tuple[JobResult, str]]:
    """Of the jobs on several nodes. A link limit forces sockets on purpose."""
    found = []
    for job in analysis.jobs:
        if len(job.nodes) > 1:
            rows: list[Collective | Mimic] = [*job.leader.collectives[:1], *job.leader.mimic[:1]]
            found += [(job, row.transport) for row in rows if row.transport and row.link_gbit is None]
            named = {metric.latest.transport for metric in job.leader.metrics.values()}
            found += [(job, kind) for kind in named if kind]
    return found
