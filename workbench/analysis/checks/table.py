"""Findings: pure functions of the state. Each rule is a function in a file here, and a line in `_RULES`."""

from collections.abc import Callable, Iterable
from typing import get_args

from workbench.analysis.checks.context import FindingContext
from workbench.analysis.checks.gpu import memory, nvlink, pcie, presence, throttling
from workbench.analysis.checks.jobs import bottlenecks, correctness, outside_jobs, validity
from workbench.analysis.checks.network import rdma_ports
from workbench.analysis.checks.network.slow_ports import with_slow_ports
from workbench.analysis.checks.node import availability
from workbench.analysis.checks.speed import below_reference, slow_links, slow_parts
from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.results import Finding, Severity
from workbench.analysis.verdicts.causes import explained

_RULES: tuple[Callable[[FindingContext], Iterable[Finding]], ...] = (
    presence.absences,
    presence.missing,
    presence.xids,
    memory.ecc,
    memory.row_remap,
    throttling.thermal,
    throttling.power,
    pcie.degraded,
    nvlink.nvlink,
    rdma_ports.rdma_ports,
    outside_jobs.stragglers,
    outside_jobs.busy,
    slow_parts.slow_parts,
    slow_links.slow_links,
    below_reference.below_reference,
    correctness.wrong_results,
    availability.nodes_down,
    availability.skipped_as_busy,
    slow_links.socket_fallbacks,
    validity.foreign_load,
    validity.noise,
    validity.mismatches,
    bottlenecks.input_bound,
    bottlenecks.ticks_bound,
)


def find(context: FindingContext) -> tuple[Finding, ...]:
    """Sorted by severity, then by node and GPU."""
    order = get_args(Severity)
    found = explained([with_slow_ports(finding, context) for rule in _RULES for finding in rule(context)])
    return tuple(sorted(found, key=lambda f: (order.index(f.severity), natural_sort_key(f.node or ""), f.gpu or 0)))
