"""Names the port behind a node's slow network result, from the traffic that its ports counted."""

from workbench.analysis.node_names import join_truncated
from workbench.analysis.stats.norm import peer_norm
from workbench.state.nodes import NodeState

_SLOW_SHARE = 0.85
_UNUSED_SHARE = 0.02  # a port for storage or management carries next to nothing in a test


def slow_ports_sentence(node: NodeState) -> str:
    """To follow a finding's message. It is empty where no port stands out."""
    fastest_gbit = max((port.fastest_gbit or 0 for port in node.ports.values()), default=0)
    peaks = {name: port.peak_bytes_s for name, port in node.ports.items() if port.fastest_gbit == fastest_gbit}
    used = {name: peak for name, peak in peaks.items() if peak > _UNUSED_SHARE * max(peaks.values())}
    usual = peer_norm(used.values()) or 0.0
    slow = [f"{name} carried {peak / usual:.0%}" for name, peak in sorted(used.items()) if peak < _SLOW_SHARE * usual]
    return f" Of its busiest ports' traffic, {join_truncated(slow)}." if slow else ""
