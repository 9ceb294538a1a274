"""Findings: pure functions of the state. Each rule is a function in a file here, and a line in `_RULES`."""

from collections.abc import Callable, Iterable
from typing import get_args

from workbench.analysis.findings import bounds, faults, links, slowness, throttling, trust
from workbench.analysis.findings.evidence import Evidence
from workbench.analysis.names import natural
from workbench.analysis.results import Finding, Severity

_RULES: tuple[Callable[[Evidence], Iterable[Finding]], ...] = (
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


def find(evidence: Evidence) -> tuple[Finding, ...]:
    """The gravest first, then by place."""
    order = get_args(Severity)
    found = [finding for rule in _RULES for finding in rule(evidence)]
    return tuple(sorted(found, key=lambda f: (order.index(f.severity), natural(f.node or ""), f.gpu or 0)))
