"""The error counters of RDMA ports. They run from the node's boot, and some stop at their top."""

from workbench.analysis.checks.base import Fault, Outcome, unchecked
from workbench.analysis.checks.network.rdma_ports import CABLE
from workbench.analysis.checks.parts import PortPart, port_check
from workbench.protocol.events import Port
from workbench.state.nodes import PORT_ERRORS

_TOPS = {"link_downed": 255, "link_recoveries": 255, "symbol_errors": 65535, "receive_errors": 65535}
_LEAST_RISE = {"receive_drops": 10, "retransmit_timeouts": 10}  # EFA counts a few as it changes paths
_MANY_DROPS = 10
_NONE = Outcome(0, None, "while watched")


@port_check("port_errors", "RDMA error counters")
def errors(port: PortPart) -> Outcome | None:
    latest, counters = port.state.latest, port.state.counters
    if not counters:
        return unchecked("The adapter has no such counters.") if latest.status == "up" else None
    if not any(each.value or each.rises for each in counters.values()):
        return _NONE
    total = sum(counters[field].total for field in PORT_ERRORS if field in counters)
    outcome = Outcome(total, None, "while watched")
    if any(getattr(latest, field) == top for field, top in _TOPS.items()):
        outcome = unchecked(f"Some can count no further. Since boot: {_since_boot(latest)}.")
    return outcome.with_faults(_rising(port) or _many_drops(port))


def _rising(port: PortPart) -> Fault | None:
    counters = ((field, port.state.counters.get(field)) for field in PORT_ERRORS)
    risen = {field: each for field, each in counters if each and each.total >= _LEAST_RISE.get(field, 1)}
    if not (rises := [each.rises for each in risen.values() if each.rises]):
        return None
    counts = ", ".join(f"{field.replace('_', ' ')}: {each.total:,.0f}" for field, each in risen.items())
    span = min(each.first for each in rises), max(each.last for each in rises)
    ongoing = any(each.is_rising for each in risen.values())
    remedy = "See which nodes count them too, and tell the provider." if port.state.latest.model == "EFA" else CABLE
    return port.fault("rdma_port", "warning", f"counted new errors ({counts})", remedy, span, ongoing=ongoing)


def _many_drops(port: PortPart) -> Fault | None:
    """A switch that restarts takes a link down too, but leaves no errors on it."""
    first = min(port.state.first, port.state.latest, key=_drops)  # which is the latest, once they are cleared
    drops = _drops(first)
    has_errors = bool(first.link_recoveries or first.symbol_errors)
    if drops < _MANY_DROPS or first.virtual_function or (drops == _TOPS["link_downed"] and not has_errors):
        return None
    what = f"has gone down {drops:,} times since the node booted ({_since_boot(first)})"
    remedy = f"{CABLE} Then clear its counters with perfquery -R, or reboot."
    return port.fault("rdma_port", "warning" if has_errors else "info", what, remedy, action="retest")


def _drops(port: Port) -> int:
    return port.link_downed or (port.carrier_changes or 0) // 2


def _since_boot(port: Port) -> str:
    counts = ((field, getattr(port, field)) for field in ("link_downed", "carrier_changes", *PORT_ERRORS))
    return ", ".join(f"{field.replace('_', ' ')}: {count:,}" for field, count in counts if count)
