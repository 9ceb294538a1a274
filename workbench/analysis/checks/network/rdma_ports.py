"""RDMA ports that are missing, down or slow. Many are never cabled, so the other ports here and elsewhere decide."""

from collections import Counter

from workbench.analysis.checks.base import Fault, Outcome, unchecked
from workbench.analysis.checks.network.port_census import Ahead, PortCensus
from workbench.analysis.checks.parts import NodePart, PortPart, node_check, port_check
from workbench.analysis.checks.remembered import from_before, how_long_before, remembered
from workbench.analysis.normal import normal
from workbench.analysis.port_classes import DOWN, PortClass, class_of, is_counted, rails_of
from workbench.analysis.results import Severity
from workbench.protocol.events import Port
from workbench.state.nodes import NodeState

CABLE = "Check its cable, its transceivers and its switch port."
_FIND_IT = "Look for the adapter with lspci, and read dmesg."
_DECLARE_IT = "If it is not meant to be, give the node's rdma_ports in --expect."
_RAIL_GBIT = 100  # a slower Ethernet port is for management
_FEWEST_RAILS = 4  # fewer Ethernet ports that are all down are taken for spares
_USUAL_GPUS = 8  # where a dump does not say


@node_check("rdma_adapters", "RDMA ports")
def adapters(node: NodePart) -> Outcome | None:
    listed, built = node.inventory.rdma_devices, node.site.hardware.rdma_ports
    if listed is None or (listed and not node.state.ports):
        return unchecked("sysfs is not mounted, or no port gave a reading.")
    if built.count is not None:
        fast, rate = _as_the_site_says(node.state, built.gbit), f" at {built.gbit:g} Gbit/s" if built.gbit else ""
        what = f"has {fast} of the {built.count} RDMA ports up{rate} that the site expects"
        fault = node.fault("rdma_port", "error", what, f"Read ibstat. {_FIND_IT}") if fast < built.count else None
        return Outcome(fast, normal(site=built.count), "ports").with_faults(fault)
    if missing := _fewer_rails(node) or _without_device(node):
        return missing
    return Outcome(len(listed), None, "adapters") if listed else None


@port_check("port_link", "RDMA ports")
def link(port: PortPart) -> Outcome | None:
    state, latest = port.state, port.state.latest
    if latest.virtual_function and latest.status != "up":
        return None
    if latest.status == "unknown":
        return unchecked("Its state cannot be read.").with_faults(_changed(port))
    if not is_counted(latest):
        return Outcome(latest.link_gbit, None, "Gbit/s")
    fault = _changed(port) or _short(port)
    if fault is None or fault.severity == "info":
        fault = _from_before(port) or fault
    if latest.model == "EFA" and latest.status == "up":
        return unchecked("Its driver always says that it is up.", "state of EFA links").with_faults(fault)
    expected = normal(own=state.fastest_gbit)
    return Outcome(latest.link_gbit if latest.status == "up" else 0, expected, "Gbit/s").with_faults(fault)


def _as_the_site_says(node: NodeState, gbit: float | None) -> int:
    """How many ports are up at that rate. A container may be given nothing but virtual functions."""
    ports = [each.latest for each in node.ports.values() if not each.latest.manages_switches]
    ports = [each for each in ports if not each.virtual_function] or ports
    return sum(each.status == "up" and (each.link_gbit or 0) >= (gbit or 0) for each in ports)


def _fewer_rails(node: NodePart) -> Outcome | None:
    """Ports for storage may be bonded on one node and not on the next, so only rails can be missed."""
    census = node.context.shared(PortCensus)
    if census.is_shared_by_all(node.name):
        return None
    own, others = census.counts[node.name], census.others(node.name)
    ahead: Counter[tuple[PortClass, int]] = Counter()
    for theirs, nodes in others.items():
        if (rails := rails_of(theirs)) and own[rails[0]] < rails[1]:
            on_layer = [count for each, count in theirs if each.layer == rails[0].layer]
            if sum(count for each, count in own.items() if each.layer == rails[0].layer) < sum(on_layer):
                ahead[rails] += nodes
    if 2 * ahead.total() <= others.total():
        return None
    [((rail, count), _)] = ahead.most_common(1)
    ports = " ".join(filter(None, (rail.layer, "ports")))
    what = f"has {own[rail]} of the {count} {ports} of {rail.gbit:g} Gbit/s that most other nodes have"
    return Outcome(own[rail], normal(peers=count), "ports", (node.fault("rdma_port", "error", what, _FIND_IT),))


def _without_device(node: NodePart) -> Outcome | None:
    on_bus = node.inventory.pci_adapters
    if not on_bus:
        return None
    ports = (each.latest for each in node.state.ports.values() if not each.latest.virtual_function)
    addresses = {each.port.rpartition(":")[0]: each.pci_bus_id for each in ports}
    if len(addresses) >= len(on_bus):
        return None
    what = f"has RDMA devices for {len(addresses)} of the {len(on_bus)} adapters on its PCI bus"
    if None not in addresses.values():
        what += f", and none for {', '.join(each for each in on_bus if each not in addresses.values())}"
    fault = node.fault("rdma_port", "warning", what, "Read dmesg for the adapter's driver and firmware.")
    return Outcome(len(addresses), normal(own=len(on_bus)), "adapters", (fault,))


def _changed(port: PortPart) -> Fault | None:
    """While it was watched."""
    state = port.state
    is_down = state.latest.status == "down"
    if dropped := state.conditions.get("dropped"):
        what = "went down, and is still down" if is_down else "went down, and came back"
        return port.fault("rdma_port", "error", what, CABLE, dropped.span, ongoing=is_down)
    for field, changes_a_drop in (("link_downed", 1), ("carrier_changes", 2)):
        counter = state.counters.get(field)
        if counter and counter.rises and (drops := counter.total // changes_a_drop):
            what = f"flapped: its link went down {'once' if drops == 1 else f'{drops:.0f} times'}"
            return port.fault("rdma_port", "error", what, CABLE, counter.rises.span, ongoing=counter.is_rising)
    gbit = state.latest.link_gbit
    if gbit and state.fastest_gbit and gbit < state.fastest_gbit:
        what, span = f"fell from {state.fastest_gbit:g} to {gbit:g} Gbit/s", (state.first.time, state.latest.time)
        return port.fault("rdma_port", "error", what, CABLE, span)
    return None


def _short(port: PortPart) -> Fault | None:
    """Down or slow from the first reading on."""
    latest, built = port.state.latest, port.site.hardware.rdma_ports
    if built.count is not None and _as_the_site_says(port.node_state, built.gbit) >= built.count:
        return None
    census, own = port.context.shared(PortCensus), class_of(latest)
    if own.gbit and not built.gbit and census.is_uniform(port.node or ""):
        return None
    what, remedy = f"runs at {own.gbit:g} Gbit/s", CABLE
    if own.gbit == DOWN:
        what = f"is down ({latest.state})" if latest.state else "is down"
        remedy = "Its cable is connected: check that a subnet manager runs." if _has_link(latest) else CABLE
    if (ahead := census.ahead(port.node or "", own)).nodes:
        found = _against_peers(port, census, ahead)
    else:
        found = _slow_alone(port, census) if own.gbit else _down_alone(port, census)
    if found is None:
        return None
    severity, evidence = found
    remedy += "" if severity == "error" else f" {_DECLARE_IT}"
    return port.fault("rdma_port", severity, f"{what}, {evidence}", remedy, (port.state.first.time, latest.time))


def _against_peers(port: PortPart, census: PortCensus, ahead: Ahead) -> tuple[Severity, str] | None:
    latest, node = port.state.latest, port.node or ""
    own = class_of(latest)
    alike = [each for each in census.ports(node) if class_of(each) == own]
    if len(alike) > ahead.ports:
        alike.sort(key=lambda each: (_has_been_up(each), census.is_faster_elsewhere(each)), reverse=True)
    if latest not in alike[: ahead.ports]:
        return None
    where = f"{ahead.nodes} of {ahead.of} other nodes"
    evidence = f"against {ahead.gbit:g} on {where}" if own.gbit else f"while {where} have more ports up"
    return "error" if ahead.are_most or (own.gbit == DOWN and _has_been_up(latest)) else "warning", evidence


def _slow_alone(port: PortPart, census: PortCensus) -> tuple[Severity, str] | None:
    """A slower port beside a whole set of rails is for storage."""
    latest, node, built = port.state.latest, port.node or "", port.site.hardware.rdma_ports
    own, counts, gpus = class_of(latest), census.counts[node], _gpus(port.node_state)
    rails = rails_of(counts.items())
    if built.gbit and built.count is None and rails and rails[0] == own:
        return ("error", f"where the site expects {built.gbit:g}") if own.gbit < built.gbit else None
    fastest = max(each for each in counts if each.layer == own.layer)
    if (
        own.gbit >= min(fastest.gbit, built.gbit or fastest.gbit)
        or counts[fastest] + counts[own._replace(gbit=DOWN)] >= gpus
    ):
        return None
    models = {each.model for each in census.ports(node) if class_of(each) == fastest}
    completes_them = _is_whole(counts[fastest] + counts[own], gpus) and (rails is None or rails[0].layer == own.layer)
    if latest.model not in models or (_is_whole(counts[fastest], gpus) and not completes_them):
        return None
    severity: Severity = "error" if _has_been_up(latest) or built.gbit else "warning"
    return severity, f"against {fastest.gbit:g} on {counts[fastest]} of the node's other ports"


def _down_alone(port: PortPart, census: PortCensus) -> tuple[Severity, str] | None:
    latest, node = port.state.latest, port.node or ""
    counts, gpus, is_lone = census.counts[node], _gpus(port.node_state), not census.others(node)
    if _has_link(latest):
        return "warning", "though it has a link"
    if _has_been_up(latest):
        return "warning" if _is_spare(port, census) else "error", "and has been up since the node booted"
    if _is_spare(port, census):
        return ("info", "and may never have been cabled") if is_lone and latest.link_layer != "Ethernet" else None
    fastest = max((each for each in counts if each.layer == latest.link_layer), key=lambda each: each.gbit)
    if latest.link_layer == "Ethernet" and fastest.gbit < _RAIL_GBIT:
        # Many onboard ports can do RoCE, and are never used for it.
        may_be_rails = counts[class_of(latest)] >= max(gpus, _FEWEST_RAILS) or not any(each.gbit for each in counts)
        return ("warning", "and no fast port of the node is up") if is_lone and may_be_rails else None
    if fastest.gbit == DOWN:
        return "warning", f"as is every {latest.link_layer or 'RDMA'} port of the node"
    if _is_whole(counts[fastest], gpus) and not is_lone:
        return None
    return "warning", f"and the node has {counts[fastest]} ports of {fastest.gbit:g} Gbit/s up"


def _is_spare(port: PortPart, census: PortCensus) -> bool:
    """The node has all of its rails without it."""
    latest, node = port.state.latest, port.node or ""
    gpus, rails = _gpus(port.node_state), rails_of(census.counts[node].items())
    if rails is None:
        return False
    rail, count = rails
    if rail.layer != latest.link_layer:
        on_its_layer = any(each.gbit for each in census.counts[node] if each.layer == latest.link_layer)
        return latest.link_layer == "Ethernet" or (on_its_layer and _is_whole(count, gpus))
    up = [each for each in census.ports(node) if class_of(each) == rail]
    is_second_port = any(_card(each) == _card(latest) for each in up)
    is_other_model = all(each.model != latest.model for each in up)
    has_no_rails = rail.layer == "Ethernet" and (count == 1 or rail.gbit < _RAIL_GBIT)
    if has_no_rails and count < gpus:
        return census.counts[node][class_of(latest)] < max(gpus, _FEWEST_RAILS)
    return count >= gpus or (_is_whole(count, gpus) and (is_second_port or is_other_model))


def _from_before(port: PortPart) -> Fault | None:
    latest = port.state.latest
    if (alert := remembered(port.node_state, "port_down", port=latest.port)) is None:
        return None
    what = f"went down {how_long_before(alert)}"
    if (latest.link_downed or 0) > 1:
        what += f", and {latest.link_downed} times since the node booted"
    return from_before(port.fault("rdma_port", "warning", what, CABLE, action="retest"), alert)


def _gpus(node: NodeState) -> int:
    inventory = node.inventory
    if inventory is None or inventory.gpu_count is None:
        return _USUAL_GPUS
    return max(inventory.gpu_count, inventory.pci_gpu_count or 0)


def _is_whole(rails: int, gpus: int) -> bool:
    """Whether a machine would be built so: each GPU has a rail, or each rail as many GPUs."""
    return rails >= gpus or gpus % rails == 0


def _card(port: Port) -> str:
    return port.pci_bus_id.rpartition(".")[0] if port.pci_bus_id else port.port.rpartition(":")[0]


def _has_link(port: Port) -> bool:
    return "LinkUp" in (port.state or "")


def _has_been_up(port: Port) -> bool:
    """A port's driver reports the lack of a carrier once as it starts."""
    return bool(port.link_downed) or (port.carrier_changes or 0) > 2
