"""Findings: pure functions of the state. Each rule is a function in a file here, and a line in `_RULES`."""

from collections.abc import Callable, Iterable
from typing import get_args

from workbench.analysis.findings import bottlenecks as bounds
from workbench.analysis.findings import faults, links, throttling
from workbench.analysis.findings import stragglers as slowness
from workbench.analysis.findings import validity as trust
from workbench.analysis.findings.context import FindingContext
from workbench.analysis.node_names import natural_sort_key
from workbench.analysis.results import Finding, Severity

_RULES: tuple[Callable[[FindingContext], Iterable[Finding]], ...] = (
    faults.absences,
    faults.xids,
    faults.memory_errors,
    throttling.thermal,
    throttling.power,
    throttling.pcie,
    slowness.slow_parts,
    links.slow_links,
    links.socket_fallbacks,
    trust.foreign_load,
    trust.noise,
    trust.mismatches,
    bounds.input_bound,
    bounds.ticks_bound,
)


def find(context: FindingContext) -> tuple[Finding, ...]:
    """The gravest first, then by place."""
    order = get_args(Severity)
    found = [finding for rule in _RULES for finding in rule(context)]
    return tuple(sorted(found, key=lambda f: (order.index(f.severity), natural_sort_key(f.node or ""), f.gpu or 0)))
