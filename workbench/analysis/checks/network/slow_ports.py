"""Names the port behind a node's slow network result, from the traffic that its ports counted."""

import statistics

from msgspec.structs import replace

from workbench.analysis.checks.context import FindingContext
from workbench.analysis.node_names import join_truncated
from workbench.analysis.results import Finding
from workbench.state.nodes import NodeState

_SLOW_SHARE = 0.85
_UNUSED_SHARE = 0.02  # a port for storage or management carries next to nothing in a test


def with_slow_ports(finding: Finding, context: FindingContext) -> Finding:
    node = context.state.nodes.get(finding.node or "")
    if finding.part != "network" or finding.others or node is None or not (ports := _slow_ports(node)):
        return finding
    return replace(finding, message=f"{finding.message} Of its busiest ports' traffic, {join_truncated(ports)}.")


def _slow_ports(node: NodeState) -> list[str]:
    fastest_gbit = max((port.fastest_gbit or 0 for port in node.ports.values()), default=0)
    peaks = {name: port.peak_bytes_s for name, port in node.ports.items() if port.fastest_gbit == fastest_gbit}
    used = {name: peak for name, peak in peaks.items() if peak > _UNUSED_SHARE * max(peaks.values())}
    if not used:
        return []
    usual = statistics.median_high(used.values())
    return [f"{name} carried {peak / usual:.0%}" for name, peak in sorted(used.items()) if peak < _SLOW_SHARE * usual]
