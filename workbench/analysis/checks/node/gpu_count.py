"""Whether a node has all its GPUs, and whether its agent can see and use them."""

from collections import Counter, defaultdict

from workbench.analysis.checks.base import OK, Fault, Outcome, unchecked
from workbench.analysis.checks.context import CheckContext
from workbench.analysis.checks.logged import logged, logged_fault
from workbench.analysis.checks.parts import NodePart, node_check
from workbench.analysis.normal import normal
from workbench.catalog.reference import find_model, model_of
from workbench.protocol.events import Alert, Node
from workbench.protocol.pci import short_address

_NEARLY_ALL = 0.75
_LOOK = "Compare lspci with nvidia-smi, and read dmesg. Power-cycle the node; if that fails, reseat the GPU."


@node_check("gpu_count", "number of GPUs")
def gpu_count(node: NodePart) -> Outcome | None:
    inventory = node.inventory
    count = inventory.gpu_count or 0
    if not count and (cause := _driver_fault(node)):
        fault = _missing(node, f"shows no GPU. {cause.rstrip('.')}", "Repair the driver, and restart the agent.")
        return Outcome(0, normal(own=inventory.pci_gpu_count), "GPUs", (fault,))
    if inventory.gpu_count is None and not inventory.pci_gpu_count:
        return None
    if _may_hide_gpus(inventory):
        return unchecked("Slurm or a container keeps some from its agent.", "hidden GPUs")
    alike = node.context.shared(_counts_by_kind)[inventory.gpu_model, inventory.cpu_model]
    refused = (seen.first for seen in logged(node.state, "gpu_rejected") if seen.ended_by is None)
    on_bus = (inventory.pci_gpu_count or 0) - sum(_is_other_card(node, alert) for alert in refused)
    is_meant = node.site.gpu_count is not None and count >= node.site.gpu_count
    expected = normal(own=max(count, on_bus), peers=None if is_meant else _usual_count(alike, count))
    if expected and count < expected.value:
        where = "on its PCI bus" if expected.source == "self" else "that other nodes of its kind have"
        return Outcome(
            count, expected, "GPUs", (_missing(node, f"has {count} of the {expected.value:g} GPUs {where}"),)
        )
    if not is_meant and (board := _board_gpus(node, count)):
        remedy = f"{_LOOK} If it is built so, give its gpu_count in --expect."
        fault = node.fault("gpu_missing", "warning", f"has {count} GPUs of a board that takes {board}", remedy)
        return Outcome(count, normal(catalogue=board), "GPUs", (fault,))
    return Outcome(count, expected, "GPUs") if count else None


@node_check("refused_cards", "cards that the driver refused")
def refused_cards(node: NodePart) -> Outcome | None:
    """By the kernel log, which still knows of a GPU that has left the bus."""
    if not node.state.logged:
        return OK if node.inventory.kernel_log and node.inventory.gpu_count else None
    devices = (gpu.device for gpu in node.state.gpus.values() if gpu.device)
    listed = {short_address(device.pci_bus_id) for device in devices if device.pci_bus_id}
    faults = []
    for seen in logged(node.state, "gpu_off_bus", "gpu_rejected"):
        if seen.first.pci_bus_id in listed:
            continue
        if seen.first.code == "gpu_rejected" and _is_other_card(node, seen.first):
            remedy = "A display card does no harm. If it is meant for work, install a driver that supports it."
            faults.append(logged_fault(node, seen, "gpu_unsupported", "warning", "fix", remedy))
        else:
            faults.append(logged_fault(node, seen, "gpu_missing", "error", "fix", _LOOK))
    return OK.with_faults(*faults)


@node_check("gpu_access", "GPUs (none found)")
def gpu_access(node: NodePart) -> Outcome | None:
    """In `health` and `accept`, a pass would be taken for one of the node's GPUs."""
    context, inventory, usable = node.context, node.inventory, node.state.usable_gpus or 0
    accepting = context.purpose == "accept" and not context.only_watched
    if inventory.other_accelerators and not inventory.gpu_count:
        names = ", ".join(f"{count} × {vendor}" for vendor, count in Counter(inventory.other_accelerators).items())
        what = f"has accelerators that workbench cannot read or test: {names}"
        remedy = "Check them with their maker's tools: workbench supports only NVIDIA GPUs."
        fault = node.fault("gpu_unsupported", "error" if accepting else "warning", what, remedy, action="retest")
        return unchecked("They are not NVIDIA's.", "accelerators of other makers").with_faults(fault)
    if context.purpose is None:
        return None
    if inventory.gpu_count is None:
        is_a_dump = context.state.run and context.state.run.source == "dump"
        return unchecked("No dump of nvidia-smi was given.", "GPUs") if is_a_dump else None
    if inventory.gpu_count == 0:
        if context.expected and context.expected.gpu_count == 0:
            return None
        return unchecked("It has none.").with_faults(_tested_without_gpu(node) if accepting else None)
    if context.purpose == "health" or usable == inventory.gpu_count:
        return OK if context.purpose == "accept" else None
    outcome = unchecked("CUDA_VISIBLE_DEVICES or Slurm keeps the tests off some.", "GPUs that its agent may not use")
    if usable or not accepting:
        return outcome
    what = "was tested on its CPUs, since its agent may use none of its GPUs"
    return outcome.with_faults(node.not_checked(what, "Run `workbench doctor` on it, and test it again."))


def _tested_without_gpu(node: NodePart) -> Fault | None:
    if node.context.shared(_any_gpu) and not _driver_fault(node):
        remedy = "Look for its GPUs with lspci, and check their power. If it should have none, test it apart."
        return _missing(node, "shows no GPU, unlike other nodes, and was tested on its CPUs", remedy)
    if node.inventory.cpu_slots_given or (node.inventory.cpu_slots or 0) > 1:
        return None
    remedy = "Look for its GPUs with lspci. If it should have none, give --cpu-slots, or gpu_count: 0 in --expect."
    return node.not_checked("shows no GPU, so only its CPUs were tested", remedy)


def _is_other_card(node: NodePart, refusal: Alert) -> bool:
    """The driver also says that it does not support a GPU that has failed, which is then one of a known kind."""
    ids = {gpu.device.pci_device_id for gpu in node.state.gpus.values() if gpu.device}
    return refusal.pci_device_id is None or not (
        refusal.pci_device_id in ids or find_model(None, refusal.pci_device_id)
    )


def _board_gpus(node: NodePart, count: int) -> int | None:
    """If it has too few for its board. A guest may be given a half, a quarter or one of them."""
    device = next((gpu.device for gpu in node.state.gpus.values()), None)
    model = model_of(device)
    if not (device and model and model.board_gpus) or not 0 < count < model.board_gpus:
        return None
    has_switches = bool(node.inventory.nvswitch_count) and device.virtualization == "none" and model.form == "baseboard"
    return model.board_gpus if model.board_gpus % count or has_switches else None


def _missing(node: NodePart, what: str, remedy: str = _LOOK) -> Fault:
    return node.fault("gpu_missing", "error", what, remedy, (node.inventory.time, node.context.state.time))


def _any_gpu(context: CheckContext) -> bool:
    return any(node.inventory.gpu_count for node in context.nodes.values())


def _counts_by_kind(context: CheckContext) -> dict[tuple[str | None, str | None], Counter[int]]:
    kinds: dict[tuple[str | None, str | None], Counter[int]] = defaultdict(Counter)
    for inventory in (node.inventory for node in context.nodes.values()):
        if inventory.gpu_count and not _may_hide_gpus(inventory):
            kinds[inventory.gpu_model, inventory.cpu_model][inventory.gpu_count] += 1
    return kinds


def _usual_count(nodes_by_count: Counter[int], count: int) -> int | None:
    """A larger number that most nodes have. Seven beside eight is short however many have seven; four may be meant."""
    for larger in sorted((each for each in nodes_by_count if each > count > 0), reverse=True):
        if nodes_by_count[larger] > nodes_by_count[count] or count >= _NEARLY_ALL * larger:
            return larger
    return None


def _may_hide_gpus(inventory: Node) -> bool:
    """A recording that does not say so may be from a Slurm job, which sets this variable and hides the other GPUs."""
    if inventory.gpus_hidden is not None:
        return inventory.gpus_hidden
    return any(variable.startswith("CUDA_VISIBLE_DEVICES=") for variable in inventory.env or ())


def _driver_fault(node: NodePart) -> str | None:
    """A warning counts only with GPUs on the bus that nothing hides: a container may be given none on purpose."""
    inventory, alerts = node.inventory, node.state.driver_alerts
    if inventory.pci_gpu_count == 0:
        # The kernel module loads only where it finds a GPU, while the library may be on any node of a cluster.
        if inventory.driver and not _may_hide_gpus(inventory):
            return "Its NVIDIA driver is running, but the PCI bus lists none: they may have dropped off it."
        return next((alert.message for alert in alerts if alert.code == "driver_mismatch"), None)
    should_see_gpus = inventory.pci_gpu_count and not _may_hide_gpus(inventory)
    for alert in alerts:
        if should_see_gpus or alert.level == "error" or alert.code == "driver_starting":
            return alert.message
    if should_see_gpus and inventory.driver is None:
        return f"Its PCI bus lists {inventory.pci_gpu_count}, and no NVIDIA driver is running."
    return None
