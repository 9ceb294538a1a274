"""The PCIe errors and links of the devices around the GPUs."""

from collections.abc import Iterator

from workbench.analysis.checks.base import OK, Fault, Outcome, Part, unchecked
from workbench.analysis.checks.host.host_parts import host_check, named_part, rising_errors, was_not_read
from workbench.analysis.checks.parts import NodePart
from workbench.analysis.normal import normal
from workbench.analysis.results import Severity
from workbench.protocol.events import HostPart
from workbench.protocol.pci import link_gb_s
from workbench.state.host_parts import HostPartState

RESEAT = "Reseat the device, its riser and its cables. If that does not cure it, report it with lspci -vv."
_DEVICES = ("gpu", "adapter", "drive", "bridge")


@host_check("pcie_errors", "PCIe errors")
def errors(node: NodePart) -> Iterator[tuple[Part, Outcome]]:
    if not node.state.parts:
        yield from was_not_read(node)
    if (bus := node.state.parts.get("bus PCIe")) is None:
        return
    if bus.latest.errors_fatal is None:
        yield node, unchecked("The kernel does not count them, as in a guest, or where the firmware keeps them.")
        return
    yield node, Outcome(bus.latest.errors_corrected, None, "corrected")
    for state in node.state.parts.values():
        if state.conditions.keys() & {"fatal", "uncorrected", "rising"} and state.latest.role in _DEVICES:
            part = named_part(node, state.latest.role, state.latest.part)
            yield part, OK.with_faults(_uncorrected(part, state), rising_errors(part, state, "pcie_errors", RESEAT))


@host_check("device_links", "PCIe links of adapters and drives")
def links(node: NodePart) -> Iterator[tuple[Part, Outcome]]:
    devices = [each.latest for each in node.state.parts.values() if each.latest.role in _DEVICES[1:]]
    linked = [each for each in devices if each.pcie_width]
    if not linked:
        if devices:
            yield node, unchecked("They report no link, as in a guest.")
        return
    yield node, Outcome(len(linked), None, "links")
    for device in linked:
        is_full = device.pcie_width == device.card_pcie_width and device.pcie_gen in (None, device.card_pcie_gen)
        if not is_full and (outcome := _link(node, device, linked)):
            yield outcome.faults[0].part, outcome


def _uncorrected(part: Part, state: HostPartState) -> Fault | None:
    """Devices count errors that are not fatal while they are probed, so only a new one is a fault."""
    latest = state.latest
    if fatal := state.conditions.get("fatal"):
        what = f"has had fatal PCIe errors: {latest.errors_fatal:,} since boot"
        what = what if latest.errors_fatal else "had fatal PCIe errors, until the node booted"
        remedy, ongoing = f"Reboot the node. {RESEAT}", fatal.held_at(state.readings)
        return part.fault("pcie_errors", "error", what, remedy, fatal.span, ongoing=ongoing)
    if rises := state.uncorrected.rises:
        what = f"had uncorrected PCIe errors: {state.uncorrected.total:,.0f} while watched"
        return part.fault("pcie_errors", "warning", what, RESEAT, rises.span, ongoing=state.uncorrected.is_rising)
    return None


def _link(node: NodePart, device: HostPart, devices: list[HostPart]) -> Outcome | None:
    alike = [each for each in devices if (each.role, each.model) == (device.role, device.model) and each is not device]
    generation, width = device.pcie_gen or 0, device.pcie_width or 0
    better = [each for each in alike if (each.pcie_width or 0) > width or (each.pcie_gen or 0) > generation > 0]
    seen = f"Gen{generation} ×{width}" if generation else f"×{width}"
    severity: Severity = "warning"
    if device.max_pcie_gen and device.max_pcie_width:
        if width < device.max_pcie_width or 0 < generation < device.max_pcie_gen:
            evidence = f"where it and its slot allow Gen{device.max_pcie_gen} ×{device.max_pcie_width}"
            # A backplane may give each drive two lanes of a port that has four.
            severity = "info" if device.role == "drive" and alike and not better else "warning"
        elif better and generation and 8 * link_gb_s(generation, width) < (gbit := _port_gbit(node, device)):
            evidence = f"which is too slow for its port of {gbit:g} Gbit/s, and slower than that of like adapters"
        else:
            return None
    elif better:
        evidence = f"against Gen{better[0].pcie_gen} ×{better[0].pcie_width} on like devices"
    elif width < (device.card_pcie_width or 0) and device.role == "adapter":
        evidence = f"where it can do ×{device.card_pcie_width}"
        severity = "warning" if generation and 8 * link_gb_s(generation, width) < _port_gbit(node, device) else "info"
    else:
        return None
    part = named_part(node, device.role, device.part)
    fault = part.fault("pcie_degraded", severity, f"has a PCIe link of {seen}, {evidence}", RESEAT)
    return Outcome(width, normal(own=device.max_pcie_width or device.card_pcie_width), "lanes", (fault,))


def _port_gbit(node: NodePart, adapter: HostPart) -> float:
    ports = (each for name, each in node.state.ports.items() if name.rpartition(":")[0] == adapter.part)
    return max((each.fastest_gbit or 0 for each in ports), default=0)
