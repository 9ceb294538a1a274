"""Findings: pure functions of the state. Each rule is a function in a file here, and a line in `_RULES`."""

from collections.abc import Callable, Iterable
from typing import get_args

from workbench.analysis.findings import (
    availability,
    below_reference,
    bottlenecks,
    correctness,
    faults,
    links,
    memory_faults,
    nvlink,
    outside_jobs,
    pcie,
    rdma_ports,
    stragglers,
    throttling,
    validity,
)
from workbench.analysis.findings.causes import explained
from workbench.analysis.findings.context import FindingContext
from workbench.analysis.findings.slow_ports import with_slow_ports
from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.results import Finding, Severity

_RULES: tuple[Callable[[FindingContext], Iterable[Finding]], ...] = (
    faults.absences,
    faults.missing,
    faults.xids,
    memory_faults.ecc,
    memory_faults.row_remap,
    throttling.thermal,
    throttling.power,
    pcie.degraded,
    nvlink.nvlink,
    rdma_ports.rdma_ports,
    outside_jobs.stragglers,
    outside_jobs.busy,
    stragglers.slow_parts,
    links.slow_links,
    below_reference.below_reference,
    correctness.wrong_results,
    availability.nodes_down,
    availability.skipped_as_busy,
    links.socket_fallbacks,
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
