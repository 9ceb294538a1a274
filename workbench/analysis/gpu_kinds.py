"""What a node's usable GPUs are, with like ones counted together."""

from collections import Counter

from workbench.analysis.results import GpuKind
from workbench.state.nodes import NodeState


def gpu_kinds(node: NodeState) -> tuple[GpuKind, ...]:
    devices = (gpu.device for gpu in node.gpus.values() if gpu.device and gpu.device.usable)
    counts = Counter(
        (
            device.model,
            device.mem_total_bytes,
            device.pci_device_id,
            device.card_pcie_gen,
            device.card_pcie_width,
            "MIG" if device.mig else "vGPU" if device.virtualization == "vgpu" else None,
        )
        for device in devices
    )
    return tuple(GpuKind(count, *kind) for kind, count in counts.most_common())
