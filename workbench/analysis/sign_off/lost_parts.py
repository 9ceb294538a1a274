"""GPUs and ports that a node had in an earlier run and now lacks. Peers do not show that where all lack them."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from workbench.analysis.checks.base import OK, Check, Fault, Part
from workbench.analysis.results import CheckRecord
from workbench.analysis.sign_off.clearing import IDLE, Checked, CheckKey
from workbench.analysis.sign_off.parts import Slot, TrackedNode
from workbench.analysis.verdicts.judging import apply_site_rules, record_of

_CHECK = Check("still_present", "parts of earlier runs", lambda _: ())
PRESENCE: CheckKey = (_CHECK.name, None, None)
_PORT_LINK: CheckKey = ("port_link", None, None)


def presence(
    part: Part, node: TrackedNode, later: Mapping[Slot, Mapping[CheckKey, Checked]], counted: Sequence[Fault]
) -> Iterator[tuple[Slot, Checked]]:
    """A check for each part that is lost, or is back. Where the site's file gives a count, that decides."""
    errors = {fault.code for fault in counted if fault.severity == "error"}
    whole = next(checks for slot, checks in later.items() if slot.subject.kind == "node")
    gpus_known = was_read(whole, "gpu_count") and "gpu_missing" not in errors and part.site.gpu_count is None
    ports_known = "rdma_port" not in errors and part.site.hardware.rdma_ports.count is None
    for slot in node.slots:
        subject, fault, is_back = slot.subject, None, slot in later
        if subject.kind == "gpu" and gpus_known and not is_back:
            what = f"no longer has what was its GPU {subject.gpu}"
            fault = part.fault("gpu_missing", "error", what, "Put a GPU in its place.")
        elif subject.kind == "port":
            link = later.get(slot, {}).get(_PORT_LINK)
            gbit = link.record.observed if link else None
            if link is None and part.node in part.context.nodes and _lists_adapters(part):
                gbit = 0.0
            is_back = gbit is not None and gbit >= slot.gbit
            if gbit is not None and not is_back and ports_known:
                fault = _slower_port(part, slot, gbit)
            slot.gbit = max(slot.gbit, gbit or 0, (link.record.expected or 0) if link and link.is_open else 0)
        if fault:
            fault.part, fault.check = Part(part.context, part.node, subject, part.name), PRESENCE[0]
            apply_site_rules(fault)
        if fault or (is_back and PRESENCE in slot.checks):
            yield slot, Checked(_record(part, slot, fault), (fault,) if fault else (), IDLE)


def was_read(checks: Mapping[CheckKey, Checked], name: str) -> bool:
    return (name, None, None) in checks and checks[name, None, None].record.outcome != "unchecked"


def _lists_adapters(part: Part) -> bool:
    node = part.context.nodes[part.node or ""]
    return bool(node.state.ports) or node.inventory.rdma_devices == ()


def _slower_port(part: Part, slot: Slot, gbit: float) -> Fault:
    state = f"runs at {gbit:g} Gbit/s" if gbit else "is not up"
    what = f"port {slot.subject.name} {state}, where an earlier run expected {slot.gbit:g} Gbit/s"
    return part.fault("rdma_port", "error", what, "Check its adapter, its cable and its switch port.")


def _record(part: Part, slot: Slot, fault: Fault | None) -> CheckRecord:
    record = replace(record_of(_CHECK, part, OK, part.context.whole_span), subject=slot.subject)
    return replace(record, outcome="fault", reason=fault.message, codes=(fault.code,)) if fault else record
