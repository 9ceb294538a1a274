"""Parts that fall short of what their model is known to reach. It needs no peer, so a uniformly bad fleet fails."""

from collections import defaultdict
from collections.abc import Iterator

from workbench.analysis.checks.base import Fault
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.gpu.pcie import built_share
from workbench.analysis.checks.parts import GpuPart
from workbench.analysis.checks.speed.slow_links import MOST_JITTER
from workbench.analysis.checks.speed.slow_parts import Slowness
from workbench.analysis.measurements import Measurement
from workbench.analysis.peer_groups import MEETS_REFERENCE_SHARE, PeerGroup
from workbench.analysis.results import Severity
from workbench.catalog.reference import ReferenceFigure
from workbench.protocol.events import Device

_Short = tuple[float, Measurement, ReferenceFigure, PeerGroup]


def below_reference(context: CheckContext) -> Iterator[Slowness]:
    """One for each component of a device: its worst."""
    short: dict[tuple[object, ...], list[_Short]] = defaultdict(list)
    for group in context.peer_groups:
        for each, reference in zip(group.measurements, group.references, strict=True):
            if reference and each.component and not each.failed:
                share = each.share_of(reference.value)
                if share < reference.warning_share and _is_short(context, each, share / reference.warning_share, group):
                    short[each.nodes, each.gpu, each.component].append((share, each, reference, group))
    for same in short.values():
        yield _fault(context, *min(same, key=lambda each: each[0])), [each for _, each, _, _ in same]


def _is_short(context: CheckContext, measurement: Measurement, share: float, group: PeerGroup) -> bool:
    """`share` is of the least that would pass. A group of nodes that is far behind its peers has a finding for that."""
    if len(measurement.nodes) > 1:
        return group.peer_norm is None or measurement.share_of(group.peer_norm) >= 1 / MOST_JITTER
    part = context.part(measurement.node, measurement.gpu)
    if measurement.component in ("pcie", "network") and isinstance(part, GpuPart):
        return share < built_share(part)
    return True


def _fault(
    context: CheckContext, share: float, each: Measurement, reference: ReferenceFigure, group: PeerGroup
) -> Fault:
    what = (
        f"reached {each.value:.4g} {each.unit} in {each.title}, {share:.0%} of the reference of {reference.value:.4g}"
    )
    if each.component == "network" and len(context.nodes) == 2 and len(each.nodes) == 1:
        what += ". With only two nodes, either may be at fault"
    is_error = share < reference.error_share
    action, remedy = group.traits.action, group.traits.remedy
    if action == "replace":
        action = "replace" if is_error else "retest"
        remedy = "Check its clocks, power limit and ECC mode; if they are normal, return it."
    if others := each.nodes[1:]:
        what = f"and {len(others)} other node{'s' if len(others) > 1 else ''} together {what}"
        action, remedy = "retest", "Check the switches between them, and NCCL's network: NCCL_DEBUG=INFO names it."
    elif _may_be_built_so(each, group) and not reference.confirmed:
        is_error, action = False, "retest"
        remedy = f"If the machine is built so, declare that normal: give {each.key} in a --reference file."
    part, span = context.part(each.node, each.gpu), context.span(each.jobs)
    severity: Severity = "error" if is_error else "warning"
    fault = part.fault("below_reference", severity, what, remedy, span, action=action, bench=each.bench)
    fault.component, fault.others = each.component, others
    return fault


def _may_be_built_so(measurement: Measurement, group: PeerGroup) -> bool:
    """All its peers share the shortfall, in a guest or on a PCIe link whose path to the CPU is hidden."""
    devices = group.analysis.hardware.node(measurement.node).devices
    device = devices.get(measurement.gpu or 0) or Device(gpu=0)
    is_guest = device.virtualization in ("passthrough", "vgpu")
    is_hidden = measurement.component == "pcie" and device.virtualization is not None and device.path_pcie_gen is None
    is_shared = group.peer_norm is None or measurement.share_of(group.peer_norm) >= MEETS_REFERENCE_SHARE
    # A guest's own arithmetic and memory are the card's, whatever the host is.
    return is_shared and (is_hidden or (is_guest and group.traits.action != "replace"))
