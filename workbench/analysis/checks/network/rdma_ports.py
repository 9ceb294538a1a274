"""RDMA ports that are down, slow or noisy. Many are never cabled, so a port's peers say whether it should be up."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.analysis.checks.context import FindingContext
from workbench.analysis.checks.remembered import how_long_before, remembered
from workbench.analysis.results import Action, Finding, Severity
from workbench.state.nodes import PORT_ERRORS, NodeState, PortState

_CABLE = "Check its cable, its transceivers and its switch port."


class _Peers(NamedTuple):
    """The same port on the other nodes of one kind."""

    nodes: int
    rates_up: Counter[float | None]  # how many are up at each rate

    @property
    def up(self) -> int:
        return self.rates_up.total()


class _PortFault(NamedTuple):
    severity: Severity
    what: str
    start: float
    end: float
    remedy: str = _CABLE


def rdma_ports(context: FindingContext) -> Iterator[Finding]:
    kinds: dict[object, dict[str, NodeState]] = defaultdict(dict)
    for name, node in sorted(context.state.nodes.items()):
        if node.ports or (node.inventory and node.inventory.kernel_log is not None):  # older agents send no ports
            kinds[(node.inventory.gpu_model, node.inventory.cpu_model) if node.inventory else None][name] = node
    named = set()
    for nodes in kinds.values():
        for name, port, evidence in _judged(nodes):
            if evidence.severity != "info":
                named.add((name, port))
            severity, what, start, end, remedy = evidence
            action: Action | None = None if severity == "info" else "fix"
            yield Finding("rdma_port", severity, f"{name} port {port} {what}.", remedy, start, end, name, action=action)
    for name, alert in remembered(context, "port_down"):
        if (name, alert.port) not in named:
            message = f"{name} port {alert.port} went down {how_long_before(alert)}."
            yield Finding("rdma_port", "warning", message, _CABLE, alert.time, alert.time, name, action="retest")


def _judged(nodes: dict[str, NodeState]) -> Iterator[tuple[str, str, _PortFault]]:
    having = Counter(port for node in nodes.values() for port in node.ports)
    rates_up: dict[str, Counter[float | None]] = defaultdict(Counter)
    for node in nodes.values():
        for port, state in node.ports.items():
            if "up" in state.conditions:
                rates_up[port][state.fastest_gbit] += 1
    usual = sorted(port for port, rates in rates_up.items() if 2 * rates.total() > len(nodes))
    for name, node in nodes.items():
        for port, state in sorted(node.ports.items()):
            own = Counter([state.fastest_gbit] if "up" in state.conditions else [])
            peers = _Peers(having[port] - 1, rates_up[port] - own)
            if evidence := _went_down(state) or _is_down(state, peers, node) or _slow(state, peers) or _errors(state):
                yield name, port, evidence
        yield from ((name, port, evidence) for port, evidence in _absent(node, usual))


def _went_down(port: PortState) -> _PortFault | None:
    if dropped := port.conditions.get("dropped"):
        ending = "and is still down" if port.latest.status == "down" else "and came back"
        return _PortFault("error", f"went down, {ending}", dropped.first, dropped.last)
    downed = port.counters.get("link_downed")
    if downed and downed.rises:
        what = f"flapped: its link went down {'once' if downed.total == 1 else f'{downed.total:.0f} times'}"
        return _PortFault("error", what, downed.rises.first, downed.rises.last)
    return None


def _is_down(port: PortState, peers: _Peers, node: NodeState) -> _PortFault | None:
    latest = port.latest
    if latest.status != "down":
        return None
    down, span = f"is down ({latest.state})" if latest.state else "is down", (port.first_time, latest.time)
    has_link = "LinkUp" in (latest.state or "")
    remedy = "Its cable is connected: check that a subnet manager runs." if has_link else _CABLE
    if peers.up:
        severity: Severity = "error" if 2 * peers.up > peers.nodes else "warning"
        return _PortFault(severity, f"{down}, and up on {peers.up} of {peers.nodes} other nodes", *span, remedy)
    if has_link:
        return _PortFault("warning", down, *span, remedy)
    if latest.link_downed:
        return _PortFault("warning", f"{down}, and has been up since the node booted", *span)
    if not peers.nodes:
        is_only_fabric = not any("up" in each.conditions for each in node.ports.values())
        what = f"{down}, and may never have been cabled"
        return _PortFault("warning" if is_only_fabric else "info", what, *span, f"If it should be up: {_CABLE.lower()}")
    return None


def _slow(port: PortState, peers: _Peers) -> _PortFault | None:
    gbit, span = port.latest.link_gbit, (port.first_time, port.latest.time)
    if not gbit:
        return None
    if port.fastest_gbit and gbit < port.fastest_gbit:
        return _PortFault("error", f"fell from {port.fastest_gbit:g} to {gbit:g} Gbit/s", *span)
    faster = {rate: count for rate, count in peers.rates_up.items() if rate and rate > gbit}
    if not faster:
        return None
    count = sum(faster.values())
    what = f"runs at {gbit:g} Gbit/s, against {min(faster):g} on {count} of {peers.nodes} other nodes"
    return _PortFault("error" if 2 * count > peers.nodes else "warning", what, *span)


def _errors(port: PortState) -> _PortFault | None:
    counters = {field: port.counters[field] for field in PORT_ERRORS if field in port.counters}
    rises = [counter.rises for counter in counters.values() if counter.rises]
    if not rises:
        return None
    counts = ", ".join(
        f"{field.replace('_', ' ')}: {each.total:,.0f}" for field, each in counters.items() if each.total
    )
    start, end = min(each.first for each in rises), max(each.last for each in rises)
    return _PortFault("warning", f"counted new errors ({counts})", start, end)


def _absent(node: NodeState, usual: Sequence[str]) -> Iterator[tuple[str, _PortFault]]:
    """Adapters may be numbered differently on each node, so one is absent only if the node has fewer."""
    inventory = node.inventory
    if inventory is None or inventory.rdma_devices is None:
        return
    devices = {*inventory.rdma_devices, *map(_adapter, node.ports)}
    if len(devices) < len(set(map(_adapter, usual))):
        remedy = "Look for its adapter with lspci, and read dmesg."
        evidence = _PortFault("error", "is missing, and up on most other nodes", inventory.time, inventory.time, remedy)
        yield from ((port, evidence) for port in usual if _adapter(port) not in devices)


def _adapter(port: str) -> str:
    return port.rpartition(":")[0]
