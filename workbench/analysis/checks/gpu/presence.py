"""GPUs that are lost, stalled or missing, and the errors that their driver raised."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from workbench.analysis.checks.context import FindingContext, GpuRecord
from workbench.analysis.checks.remembered import how_long_before, remembered
from workbench.analysis.results import Action, Finding
from workbench.protocol.events import Node
from workbench.protocol.times import spoken_duration
from workbench.protocol.xids import classify
from workbench.state.nodes import NodeState, Xid

_LONG_STALL_S = 10.0
_OPEN_STALL_S = 3.0  # for one that has not ended
_XID_FAILS_FOR_S = 3600.0
_NEARLY_ALL = 0.75
_RESET = "Drain the node, and do as the driver advises."


def absences(context: FindingContext) -> Iterator[Finding]:
    for record in context.gpus():
        if record.health.faults:
            yield from _lost(record)
            yield from _stalled(record)
    for name, alert in remembered(context, "gpu_lost"):
        gpu = context.state.nodes[name].gpus.get(-1 if alert.gpu is None else alert.gpu)
        if gpu is None or "lost" not in gpu.health.faults:
            message = f"{name} GPU {alert.gpu} was lost to the driver {how_long_before(alert)}, and came back."
            remedy = "Read dmesg around that time, and test it under load."
            yield Finding(
                "gpu_lost", "warning", message, remedy, alert.time, alert.time, name, alert.gpu, action="retest"
            )


def missing(context: FindingContext) -> Iterator[Finding]:
    kinds: dict[tuple[str | None, str | None], Counter[int]] = defaultdict(Counter)
    for inventory in context.inventories.values():
        if inventory.gpu_count and not _may_hide_gpus(inventory):
            kinds[inventory.gpu_model, inventory.cpu_model][inventory.gpu_count] += 1
    state = context.state
    for name, inventory in context.inventories.items():
        count, on_bus = inventory.gpu_count or 0, inventory.pci_gpu_count or 0
        remedy = "Compare lspci with nvidia-smi, and read dmesg. Power-cycle the node; if that fails, reseat the GPU."
        if not count and (cause := _driver_fault(state.nodes[name], inventory)):
            message, remedy = f"{name} shows no GPU. {cause}", "Repair the driver, and restart the agent."
        elif _may_hide_gpus(inventory):
            continue
        elif count < on_bus:
            message = f"{name}'s driver lists {count} of the {on_bus} GPUs on its PCI bus."
        elif count and (usual := _usual_count(kinds[inventory.gpu_model, inventory.cpu_model], count)):
            message = f"{name} has {count} of the {usual} GPUs that other nodes of its kind have."
        else:
            continue
        yield Finding("gpu_missing", "error", message, remedy, inventory.time, state.time, name, action="fix")


def xids(context: FindingContext) -> Iterator[Finding]:
    for name, node in sorted(context.state.nodes.items()):
        found = [_xid(name, node, seen) for seen in node.xids.values()]
        yield from found
        explained = {finding.gpu for finding in found if finding.severity == "error"}
        for index, gpu in sorted(node.gpus.items()):
            if index not in explained and (advice := _advice(node, index)):
                stats = gpu.health.diagnoses["recovery"]
                message = f'{name} GPU {index} needs recovery. The driver advises: "{advice}".'
                yield Finding("xid", "error", message, _RESET, stats.first, stats.last, name, index, action="fix")


def _lost(record: GpuRecord) -> Iterator[Finding]:
    if stats := record.health.faults.get("lost"):
        action: Action = "replace"
        if stats.last_number == record.health.samples:
            message = f"{record.name} was lost to the driver, and has not come back."
        else:
            length = spoken_duration(stats.last - stats.first)
            message, action = f"{record.name} was lost to the driver for {length}, and then came back.", "retest"
        remedy = "Look for Xid 79 in dmesg; reseat it and its power cables, or return it."
        yield Finding(
            "gpu_lost", "error", message, remedy, stats.first, stats.last, record.node, record.gpu, action=action
        )


def _stalled(record: GpuRecord) -> Iterator[Finding]:
    """The driver has one lock for all GPUs, and a sampler may restart, so a short wait says nothing about a GPU."""
    health = record.health
    if (stats := health.faults.get("stalled")) is None:
        return
    if stats.last_number == health.samples and (health.stalled_s >= _OPEN_STALL_S or not health.answered):
        ending = f"for {spoken_duration(health.stalled_s)}, and has not come back"
    elif health.longest_stall_s >= _LONG_STALL_S:
        ending = f"for {spoken_duration(health.longest_stall_s)}, and then came back"
    else:
        return
    message = f"{record.name} stopped answering the driver {ending}."
    remedy = "Look in dmesg for an Xid; reset the GPU or reboot the node."
    yield Finding(
        "gpu_stalled", "error", message, remedy, stats.first, stats.last, record.node, record.gpu, action="fix"
    )


def _may_hide_gpus(inventory: Node) -> bool:
    """An agent that does not say so may be in a Slurm job, which sets this variable and hides the other GPUs."""
    if inventory.gpus_hidden is not None:
        return inventory.gpus_hidden
    return any(variable.startswith("CUDA_VISIBLE_DEVICES=") for variable in inventory.env or ())


def _driver_fault(node: NodeState, inventory: Node) -> str | None:
    """A warning counts only with GPUs on the bus that nothing hides: a container may be given none on purpose."""
    if inventory.pci_gpu_count == 0:
        # The kernel module loads only where it finds a GPU, while the library may be on any node of a cluster.
        if inventory.driver and not _may_hide_gpus(inventory):
            return "Its NVIDIA driver is running, but the PCI bus lists none: they may have dropped off it."
        return next((alert.message for alert in node.driver_alerts if alert.code == "driver_mismatch"), None)
    should_see_gpus = inventory.pci_gpu_count and not _may_hide_gpus(inventory)
    for alert in node.driver_alerts:
        if should_see_gpus or alert.level == "error" or alert.code == "driver_starting":
            return alert.message
    if should_see_gpus and inventory.driver is None:
        return f"Its PCI bus lists {inventory.pci_gpu_count}, and no NVIDIA driver is running."
    return None


def _usual_count(nodes_by_count: Counter[int], count: int) -> int | None:
    """A larger number that most nodes have. Seven beside eight is short however many have seven; four may be meant."""
    for larger in sorted((each for each in nodes_by_count if each > count), reverse=True):
        if nodes_by_count[larger] > nodes_by_count[count] or count >= _NEARLY_ALL * larger:
            return larger
    return None


def _xid(name: str, node: NodeState, seen: Xid) -> Finding:
    first, latest = seen.first, seen.latest
    severity, action, remedy = classify(first.xid, fatal=seen.fatal, switch=first.code == "sxid")
    sentences = [f"{name}: {first.message}"]
    if seen.count > 1:
        sentences.append(f"It came {seen.count} times.")
    if latest.age_s is not None and latest.age_s >= 1:
        sentences.append(f"{'The last' if seen.count > 1 else 'That'} was {how_long_before(latest)}.")
    if advice := _advice(node, first.gpu):
        sentences.append(f'The driver advises: "{advice}".')
    elif severity == "error" and (latest.age_s or 0) > _XID_FAILS_FOR_S:
        # Nothing records a reset, so an old error would otherwise fail its node for as long as the log holds it.
        severity, action, remedy = "warning", "retest", "Test it under load, unless it has been reset and tested since."
    return Finding(
        "xid", severity, " ".join(sentences), remedy, first.time, latest.time, name, first.gpu, action=action
    )


def _advice(node: NodeState, index: int | None) -> str | None:
    gpu = None if index is None else node.gpus.get(index)
    advice = gpu.diagnostics.recovery_action if gpu and gpu.diagnostics else None
    return None if advice == "none" else advice
