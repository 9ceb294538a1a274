"""What could not be read on a node, so that a pass says how much it is worth."""

from collections.abc import Iterator

from workbench.protocol.events import Diagnostics
from workbench.state.nodes import GpuState, NodeState


def unchecked_hardware(node: NodeState, *, wants_gpus: bool = False) -> tuple[str, ...]:
    """Short nouns. What a node does not have, such as NVLink on an L40S, is not listed.

    With `wants_gpus`, as in `health` and `accept`, a pass would be taken for one of the node's GPUs.
    """
    inventory = node.inventory
    if inventory is None:
        return ()
    gaps = [gap for gpu in node.gpus.values() for gap in _of_gpu(gpu)]
    if not node.gpus and inventory.gpu_count:
        gaps.append("GPU readings")
    if wants_gpus and inventory.gpu_count == 0:
        gaps.append("GPUs (none found)")
    if node.has_gap:
        gaps.append("part of the time")
    if inventory.gpus_hidden:
        gaps.append("hidden GPUs")
    if not inventory.kernel_log:
        gaps.append("kernel log")
        if any(alert.code == "xid_unwatched" for alert in node.alerts.values()):
            gaps.append("Xid errors")
    ports = [port.latest for port in node.ports.values()]
    has_unread_ports = inventory.rdma_devices is None or (inventory.rdma_devices and not ports)
    if has_unread_ports or any(port.status == "unknown" for port in ports):
        gaps.append("RDMA ports")
    elif any(port.status == "up" and port.link_downed is None and port.receive_errors is None for port in ports):
        gaps.append("RDMA error counters")
    return tuple(dict.fromkeys(gaps))


def _of_gpu(gpu: GpuState) -> Iterator[str]:
    health, sample = gpu.health, gpu.sample
    if sample is None or sample.status == "stalled" or not health.answered:
        yield "GPU readings"
        return
    if sample.status == "ok":
        if sample.throttle_reasons is None:
            yield "throttling"
        if sample.ecc_uncorrected is None:
            yield "ECC errors"
        if sample.pcie_width is None or gpu.device is None or gpu.device.max_pcie_width is None:
            yield "PCIe link"
        elif not health.links:
            yield "PCIe speed under load"
    diagnostics = gpu.diagnostics or Diagnostics(gpu=sample.gpu)
    if diagnostics.remap_failed is None and diagnostics.retirement_pending is None:
        yield "row remapping"
    if diagnostics.recovery_action is None:
        yield "recovery advice"
    if diagnostics.nvlinks_up is None:
        yield "NVLink"
    elif diagnostics.nvlinks_up and diagnostics.nvlink_errors is None:
        yield "NVLink errors"
    if diagnostics.fabric is None and diagnostics.nvlinks_up:
        yield "NVLink fabric"
