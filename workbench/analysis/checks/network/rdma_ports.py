"""RDMA ports that are down, slow or noisy. Many are never cabled, so a port's peers say whether it should be up."""

from collections import Counter, defaultdict
from typing import NamedTuple

from workbench.analysis.checks.base import Fault, Outcome, unchecked
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.parts import NodePart, PortPart, node_check, port_check
from workbench.analysis.checks.remembered import how_long_before, remembered
from workbench.analysis.normal import normal
from workbench.analysis.results import Severity
from workbench.state.nodes import PORT_ERRORS, NodeState

_CABLE = "Check its cable, its transceivers and its switch port."


class _Kind:
    """The ports of all nodes with the same GPU and CPU models."""

    def __init__(self) -> None:
        self.nodes = 0
        self.having: Counter[str] = Counter()
        self.rates_up: dict[str, Counter[float | None]] = defaultdict(Counter)


class _Peers(NamedTuple):
    """The same port on the other nodes of one kind."""

    nodes: int
    rates_up: Counter[float | None]  # how many are up at each rate

    @property
    def up(self) -> int:
        return self.rates_up.total()


@node_check("rdma_adapters", "RDMA ports")
def adapters(node: NodePart) -> Outcome | None:
    """Adapters may be numbered differently on each node, so one is absent only if the node has fewer."""
    listed, kind = node.inventory.rdma_devices, node.context.shared(_kinds)[_kind_of(node.state)]
    if listed is None or (listed and not node.state.ports):
        return unchecked("sysfs is not mounted, or no port gave a reading.")
    devices = {*listed, *map(_adapter, node.state.ports)}
    usual = sorted(port for port, rates in kind.rates_up.items() if 2 * rates.total() > kind.nodes)
    expected = len(set(map(_adapter, usual)))
    if not (devices or expected):
        return None
    absent = [port for port in usual if _adapter(port) not in devices] if len(devices) < expected else []
    remedy = "Look for its adapter with lspci, and read dmesg."
    faults = (
        node.fault("rdma_port", "error", f"port {port} is missing, and up on most other nodes", remedy)
        for port in absent
    )
    return Outcome(len(devices), normal(peers=expected if kind.nodes > 1 else None), "adapters", tuple(faults))


@port_check("port_link", "RDMA ports")
def link(port: PortPart) -> Outcome:
    state, name = port.state, port.state.latest.port
    kind = port.context.shared(_kinds)[_kind_of(port.node_state)]
    own = Counter([state.fastest_gbit] if "up" in state.conditions else [])
    peers = _Peers(kind.having[name] - 1, kind.rates_up[name] - own)
    fault = _went_down(port) or _is_down(port, peers) or _slow(port, peers)
    if fault is None or fault.severity == "info":
        fault = _from_before(port) or fault
    if state.latest.status == "unknown":
        return unchecked("Its state cannot be read.").with_faults(fault)
    expected = normal(own=state.fastest_gbit, peers=max(filter(None, peers.rates_up), default=None))
    return Outcome(state.latest.link_gbit if state.latest.status == "up" else 0, expected, "Gbit/s").with_faults(fault)


@port_check("port_errors", "RDMA error counters")
def errors(port: PortPart) -> Outcome | None:
    counters = {field: port.state.counters[field] for field in PORT_ERRORS if field in port.state.counters}
    if not port.state.counters:
        return unchecked("The adapter has no such counters.") if port.state.latest.status == "up" else None
    outcome = Outcome(sum(each.total for each in counters.values()), None, "while watched")
    if not (rises := [counter.rises for counter in counters.values() if counter.rises]):
        return outcome
    counts = ", ".join(
        f"{field.replace('_', ' ')}: {each.total:,.0f}" for field, each in counters.items() if each.total
    )
    span = min(each.first for each in rises), max(each.last for each in rises)
    ongoing = any(each.is_rising for each in counters.values())
    what = f"counted new errors ({counts})"
    return outcome.with_faults(port.fault("rdma_port", "warning", what, _CABLE, span, ongoing=ongoing))


def _kind_of(node: NodeState) -> object:
    return (node.inventory.gpu_model, node.inventory.cpu_model) if node.inventory else None


def _kinds(context: CheckContext) -> dict[object, _Kind]:
    kinds: dict[object, _Kind] = defaultdict(_Kind)
    for node in context.state.nodes.values():
        kind = kinds[_kind_of(node)]
        kind.nodes += bool(node.ports or (node.inventory and node.inventory.rdma_devices == ()))
        kind.having.update(node.ports.keys())
        for name, port in node.ports.items():
            if "up" in port.conditions:
                kind.rates_up[name][port.fastest_gbit] += 1
    return kinds


def _went_down(port: PortPart) -> Fault | None:
    is_down = port.state.latest.status == "down"
    if dropped := port.state.conditions.get("dropped"):
        what = "went down, and is still down" if is_down else "went down, and came back"
        return port.fault("rdma_port", "error", what, _CABLE, dropped.span, ongoing=is_down)
    downed = port.state.counters.get("link_downed")
    if downed and downed.rises:
        what = f"flapped: its link went down {'once' if downed.total == 1 else f'{downed.total:.0f} times'}"
        return port.fault("rdma_port", "error", what, _CABLE, downed.rises.span, ongoing=downed.is_rising)
    return None


def _is_down(port: PortPart, peers: _Peers) -> Fault | None:
    latest = port.state.latest
    if latest.status != "down":
        return None
    what = f"is down ({latest.state})" if latest.state else "is down"
    has_link = "LinkUp" in (latest.state or "")
    remedy = "Its cable is connected: check that a subnet manager runs." if has_link else _CABLE
    severity: Severity = "warning"
    if peers.up:
        severity = "error" if 2 * peers.up > peers.nodes else "warning"
        what += f", and up on {peers.up} of {peers.nodes} other nodes"
    elif latest.link_downed and not has_link:
        what += ", and has been up since the node booted"
    elif not has_link:
        if peers.nodes:
            return None
        severity = "info" if any("up" in each.conditions for each in port.node_state.ports.values()) else "warning"
        what, remedy = f"{what}, and may never have been cabled", f"If it should be up: {_CABLE.lower()}"
    return port.fault("rdma_port", severity, what, remedy, (port.state.first.time, latest.time))


def _slow(port: PortPart, peers: _Peers) -> Fault | None:
    state = port.state
    gbit, span = state.latest.link_gbit, (state.first.time, state.latest.time)
    if not gbit:
        return None
    if state.fastest_gbit and gbit < state.fastest_gbit:
        return port.fault("rdma_port", "error", f"fell from {state.fastest_gbit:g} to {gbit:g} Gbit/s", _CABLE, span)
    faster = {rate: count for rate, count in peers.rates_up.items() if rate and rate > gbit}
    if not faster:
        return None
    count = sum(faster.values())
    what = f"runs at {gbit:g} Gbit/s, against {min(faster):g} on {count} of {peers.nodes} other nodes"
    return port.fault("rdma_port", "error" if 2 * count > peers.nodes else "warning", what, _CABLE, span)


def _from_before(port: PortPart) -> Fault | None:
    if (alert := remembered(port.node_state, "port_down", port=port.state.latest.port)) is None:
        return None
    what, span = f"went down {how_long_before(alert)}", (alert.time, alert.time)
    return port.fault("rdma_port", "warning", what, _CABLE, span, action="retest", ongoing=False)


def _adapter(port: str) -> str:
    return port.rpartition(":")[0]
